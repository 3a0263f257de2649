"""PayPal: the customer approves an order, and we capture it. A payment's id is that of its capture."""

from tillbook.payments.rails.paypal.client import Settings
from tillbook.payments.rails.paypal.rail import PayPal

__all__ = ["PayPal", "Settings"]
