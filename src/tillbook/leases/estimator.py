"""The ledger's own estimate for the calls of one lease, without going through the rate card for each."""

from datetime import datetime

from msgspec.structs import replace

from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.rules.hold_size import Bounds, Credit, Size, size_for_forwarding
from tillbook.leases.records import Lease
from tillbook.money.amounts import divide_up
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.cards import MILLION, Rate, RateCard, Schedule
from tillbook.pricing.estimate import Demand, Estimate, estimate

_SHAPES_KEPT = 64


class Estimator:
    def __init__(self, lease: Lease) -> None:
        self._lease, card = lease, lease.card
        self._shapes: dict[object, tuple[Estimate, int]] = {}
        """The estimate for no prompt, and what a million tokens add to it."""
        self._flat_up_to = -1
        """Up to this prompt, an estimate rises in a straight line."""
        if card:
            schedules = (*card.standard, *card.variants)
            rates = [rate for schedule in schedules for rate in schedule.rates.values()]
            # Without its tiers, a rate that starts at nothing could make the model seem free.
            tiers = [start if rate.base else -1 for rate in rates for start, _ in rate.tiers]
            if not any(schedule.daily for schedule in schedules):
                self._flat_up_to = min([card.context_window or MILLION, *tiers])
            self._prices = self._book_of(card)
            self._flat = self._book_of(replace(card, standard=_flat(card.standard), variants=_flat(card.variants)))

    def amount(self, demand: Demand, max_output_tokens: int, at: datetime) -> int:
        prompt = demand.input_tokens or 0
        has_more = demand.tool_calls or demand.besides or demand.fees or demand.context_window
        if has_more or prompt > self._flat_up_to or len(self._shapes) >= _SHAPES_KEPT:
            return self._estimate(self._prices, demand, at).amount(max_output_tokens)
        shape = demand.service_tier, demand.region, demand.without, demand.choices, at.day
        if shape not in self._shapes:
            empty, full = (
                self._estimate(self._flat, replace(demand, input_tokens=tokens, measured_in_bytes=False), at)
                for tokens in (0, MILLION)
            )
            self._shapes[shape] = empty, full.fixed - empty.fixed
        empty, input_rate = self._shapes[shape]
        return empty.amount(max_output_tokens) + divide_up(prompt * input_rate, MILLION)

    def forwarded(self, demand: Demand, how: Forwarding, at: datetime) -> Size:
        """A lease cannot set credit aside for a ceiling, so a call with no limit holds the model's longest answer."""
        bounds = Bounds([self._estimate(self._prices, demand, at)], demand)
        holds_all = self._lease.is_capped or not how.slice_tokens
        return size_for_forwarding(bounds, self._prices.settings, how, Credit(), is_capped=holds_all)

    def _estimate(self, prices: PriceBook, demand: Demand, at: datetime) -> Estimate:
        hold = self._lease.hold
        return estimate(prices, hold.markup_bps, hold.model or "", demand, at, hold.payees)

    def _book_of(self, card: RateCard) -> PriceBook:
        lease, hold = self._lease, self._lease.hold
        settings = Settings(
            floor=lease.floor,
            default_max_output_tokens=lease.default_max_output_tokens,
            chose_usual_output=lease.chose_usual_output,
            models={hold.model or "": card},
        )
        return PriceBook(hold.price_book, hold.placed_at, "", settings, {})


def _flat(schedules: tuple[Schedule, ...]) -> tuple[Schedule, ...]:
    return tuple(replace(one, rates={unit: Rate(rate.base) for unit, rate in one.rates.items()}) for one in schedules)
