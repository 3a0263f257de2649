"""Monthly invoices for post-paid accounts, their payment, and writing debt off."""
