"""Commands on local disk, one file each, for as long as their ledger has not taken them."""
