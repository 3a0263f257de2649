"""Comparing the ledger with the rails' own records."""
