"""`/proxy/{provider}/…`: every call is held, forwarded and billed."""
