"""Reconciliation: first call by call, and then the totals, which are left with what the calls do not explain."""
