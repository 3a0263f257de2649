"""The ledger's own estimate, made in a gateway on the terms of one lease."""

from datetime import datetime

from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.rules.hold_size import Bounds, Credit, Size, size_for_forwarding
from tillbook.leases.records import Lease
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.estimate import Demand, Estimate, estimate


class Estimator:
    def __init__(self, lease: Lease) -> None:
        self._hold, self._is_capped, card = lease.hold, lease.is_capped, lease.card
        settings = Settings(
            floor=lease.floor,
            default_max_output_tokens=lease.default_max_output_tokens,
            chose_usual_output=lease.chose_usual_output,
            models={lease.hold.model or "": card} if card else {},
        )
        self._prices = PriceBook(lease.hold.price_book, lease.hold.placed_at, "", settings, {})

    def amount(self, demand: Demand, max_output_tokens: int, at: datetime) -> int:
        return self._estimate(demand, at).amount(max_output_tokens)

    def forwarded(self, demand: Demand, how: Forwarding, at: datetime) -> Size:
        """Size a proxied call. A lease has no ceilings, so a call with no limit holds the model's longest answer."""
        bounds, holds_all = Bounds([self._estimate(demand, at)], demand), self._is_capped or not how.slice_tokens
        return size_for_forwarding(bounds, self._prices.settings, how, Credit(), is_capped=holds_all)

    def _estimate(self, demand: Demand, at: datetime) -> Estimate:
        return estimate(self._prices, self._hold.markup_bps, self._hold.model or "", demand, at, self._hold.payees)
