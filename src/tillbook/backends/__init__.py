"""Where a ledger's operations go: to a database from this process, or to a server."""
