"""Stripe: Checkout by card or ACH, saved cards and their refills, refunds and disputes."""

from tillbook.payments.rails.stripe.client import Settings
from tillbook.payments.rails.stripe.rail import Stripe

__all__ = ["Settings", "Stripe"]
