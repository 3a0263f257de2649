"""The gateway's side of leases. The ledger's is in `rules/leases.py`."""
