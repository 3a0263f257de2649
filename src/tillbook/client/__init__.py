"""`Ledger` and `AsyncLedger`."""
