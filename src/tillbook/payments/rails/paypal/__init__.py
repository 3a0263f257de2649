"""PayPal: the customer approves an order, and we capture it. A payment's id is that of its capture."""
