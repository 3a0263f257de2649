"""The ledger's records as text for other programs, a line at a time."""
