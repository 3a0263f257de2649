"""Limits on what calls may spend."""
