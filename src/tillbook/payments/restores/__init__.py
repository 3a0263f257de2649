"""Surviving a restore: noticing it, catching up with the rails, and sending no money until then."""
