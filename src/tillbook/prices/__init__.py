"""Changing the prices in force, and correcting calls that were billed at bad ones."""
