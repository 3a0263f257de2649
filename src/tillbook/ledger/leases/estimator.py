"""The ledger's own estimate for the calls of one lease, without going through the rate card for each."""

from datetime import datetime

from msgspec.structs import replace

from tillbook.money.amounts import divide_up
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.cards import MILLION, Rate, RateCard, Schedule
from tillbook.pricing.estimate import Demand, Estimate, estimate
from tillbook.rules.lease_commands import Lease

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
        if demand.tool_calls or prompt > self._flat_up_to or len(self._shapes) >= _SHAPES_KEPT:
            return self._estimate(self._prices, demand, at).amount(max_output_tokens)
        shape = demand.service_tier, demand.without, demand.choices, at.day
        if shape not in self._shapes:
            empty, full = (
                self._estimate(self._flat, replace(demand, input_tokens=tokens, measured_in_bytes=False), at)
                for tokens in (0, MILLION)
            )
            self._shapes[shape] = empty, full.fixed - empty.fixed
        empty, input_rate = self._shapes[shape]
        return empty.amount(max_output_tokens) + divide_up(prompt * input_rate, MILLION)

    def _estimate(self, prices: PriceBook, demand: Demand, at: datetime) -> Estimate:
        hold = self._lease.hold
        return estimate(prices, hold.markup_bps, hold.model or "", demand, at, hold.payees)

    def _book_of(self, card: RateCard) -> PriceBook:
        hold = self._lease.hold
        settings = Settings(floor=self._lease.floor, models={hold.model or "": card})
        return PriceBook(hold.price_book, hold.placed_at, "", settings, {})


def _flat(schedules: tuple[Schedule, ...]) -> tuple[Schedule, ...]:
    return tuple(replace(one, rates={unit: Rate(rate.base) for unit, rate in one.rates.items()}) for one in schedules)
