"""Subscriptions at Stripe Billing."""
