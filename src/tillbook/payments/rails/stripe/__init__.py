"""Stripe: Checkout by card or ACH, saved cards and their refills, refunds and disputes."""
