"""Raising and closing the items that a person should look at."""
