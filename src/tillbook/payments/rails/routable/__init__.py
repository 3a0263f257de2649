"""Paying creators by ACH through Routable."""
