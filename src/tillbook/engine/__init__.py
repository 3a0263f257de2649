"""Declaring operations, and running commands in batches."""
