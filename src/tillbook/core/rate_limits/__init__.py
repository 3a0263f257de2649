"""Limits on requests and tokens a minute, and on concurrent calls."""
