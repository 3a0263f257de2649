"""Helpers that the scheduled jobs of every domain share."""
