"""Post-paid accounts with a past."""

from datetime import timedelta

from tillbook import usd


def invoiced(ledger, clock, account, dollars=10, *, name=None, email=None, **invoicing):
    """Create an account that made a call last month, and return its invoice."""
    now = clock.now
    clock.now = now.replace(day=1) - timedelta(days=10)
    month = f"{clock.now:%Y-%m}"
    ledger.create_account(account, credit_limit="unlimited", name=name, email=email)
    ledger.set_invoicing(account, **invoicing)
    ledger.record(account, amount=usd(dollars))
    clock.now = now
    return ledger.invoice(account, month)
