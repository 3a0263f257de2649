"""Auditing, backing up, copying and rebuilding a ledger."""
