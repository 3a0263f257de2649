"""Credit that one gateway divides among its calls without asking the ledger."""
