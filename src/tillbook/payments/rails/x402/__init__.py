"""x402, version 2: the customer signs a USDC transfer on the top-up's own page, and a facilitator carries it out."""
