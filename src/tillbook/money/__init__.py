"""Amounts: parsing, formatting and rounding."""
