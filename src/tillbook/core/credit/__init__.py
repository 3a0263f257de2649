"""Grants, debt, allowances and expiry."""
