"""Subscriptions whose payments a rail collects."""
