"""Holding and billing a call around the caller's own code."""
