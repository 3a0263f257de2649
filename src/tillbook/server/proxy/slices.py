"""A stream whose hold covers a slice of its output, and grows as the answer does."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tillbook.errors import TillbookError
from tillbook.ledger.embedded import Embedded
from tillbook.ledger.exchange import Exchange
from tillbook.pricing.book import PriceBook
from tillbook.pricing.estimate import estimate
from tillbook.providers.calls import ProviderCall
from tillbook.server.proxy.refusals import Stopped


class SlicedExchange(Exchange[bytes]):
    def __init__(
        self, ledger: Embedded, call: ProviderCall, terms: Mapping[str, Any], heartbeat: float, prices: PriceBook
    ) -> None:
        super().__init__(ledger, call, terms, heartbeat)
        self._prices = prices
        self._whole = prices.settings.default_max_output_tokens if call.own_limit is None else call.own_limit
        self._slice = self._covered = min(self._whole, ledger.config.proxy.slice_tokens or self._whole)
        self._reserve.demand = replace(self._reserve.demand, max_output_tokens=self._slice)

    async def keep_covered(self) -> None:
        """Grow the hold before the answer outruns it, or raise the reason why it cannot."""
        if self._covered >= self.limit or self.held_back:
            return
        generated = self._stream.reading(0).counts.get("output_tokens", 0) / self.call.choices
        if generated < self._covered - self._slice / 4:
            return
        self._covered = min(self.limit, max(self._covered, int(generated)) + self._slice)
        hold = self.hold
        most = estimate(
            self._prices, hold.markup_bps, hold.model or "", self._reserve.demand, hold.placed_at, hold.payees
        )
        try:
            code = (await self._heartbeat_now(grow_to=most.amount(self._covered))).grow_refused
        except TillbookError as failure:
            code = failure.code
        if code:
            raise Stopped(code)

    def _limit(self) -> int:
        """If not even one slice was affordable, the hold is the limit."""
        held = super()._limit()
        self._covered = held
        return held if held < self._slice else self._whole
