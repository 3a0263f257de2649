"""`Ledger`, `AsyncLedger` and the metered call."""
