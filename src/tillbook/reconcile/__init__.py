"""Comparing the ledger with what AI providers report."""
