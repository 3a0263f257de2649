"""PayPal: the customer approves an order, and we capture it. A payment's id is that of its capture."""

from tillbook.rails.paypal.client import Settings
from tillbook.rails.paypal.rail import PayPal

__all__ = ["PayPal", "Settings"]
