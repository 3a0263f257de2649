"""Admitting calls from leases, and getting leases back. Their money rules are in `rules/leases.py`."""
