"""A lease is credit that one gateway divides among its calls, without asking the ledger about each."""
