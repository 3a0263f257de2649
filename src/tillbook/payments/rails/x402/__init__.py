"""x402, version 2: the customer signs a USDC transfer on the top-up's own page, and a facilitator carries it out."""

from tillbook.payments.rails.x402.rail import X402
from tillbook.payments.rails.x402.settings import Settings

__all__ = ["X402", "Settings"]
