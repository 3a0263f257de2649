"""One lease in the process that has it: how much of it is free, and which calls have the rest."""

import time
from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.estimate import estimate
from tillbook.rules.commands import Reserve
from tillbook.rules.lease_commands import Lease
from tillbook.rules.records import Hold, id_stem

MARGIN = 0.9
"""Of a lease's time, the part in which it admits. The rest allows for a clock that runs slow."""


class Allotment:
    def __init__(self, lease: Lease, asked_at: datetime, asked_tick: float) -> None:
        """Its time runs from before it was asked for, so no slow answer or skewed clock can lengthen it."""
        self.hold = hold = lease.hold
        self.free = hold.amount
        self.lowest = hold.amount
        """The least that was free: how much of it was needed."""
        self.lasts = MARGIN * (lease.expires_at - hold.placed_at).total_seconds()
        self.is_ended = False
        self.under_way: set[str] = set()
        self._asked_at, self._asked_tick = asked_at, asked_tick
        self._default_limit = lease.default_max_output_tokens
        models = {hold.model: lease.card} if hold.model and lease.card else {}
        self._prices = PriceBook(hold.price_book, hold.placed_at, "", Settings(floor=lease.floor, models=models), {})
        self._suffix, self._issued = hold.id[-14:], 0

    def age(self, now: datetime) -> float:
        """By whichever clock has gone further: the wall's can be set back, and the other stops while asleep."""
        return max(time.monotonic() - self._asked_tick, (now - self._asked_at).total_seconds())

    def admit(self, reserve: Reserve, age: float) -> Hold | None:
        """The hold that the ledger would have placed, if it fits."""
        lease, amount, limit = self.hold, reserve.amount, reserve.demand.max_output_tokens
        if self.is_ended or age >= self.lasts:
            return None
        at = lease.placed_at + timedelta(seconds=age)
        if amount is None:
            limit = self._default_limit if limit is None else limit
            most = estimate(self._prices, lease.markup_bps, lease.model or "", reserve.demand, at, lease.payees)
            amount = most.amount(limit)
        if amount > self.free:
            return None
        self.take(amount)
        self._issued += 1
        self.under_way.add(id := f"hold_{id_stem(at)}{self._suffix}{self._issued:x}")
        return replace(
            lease,
            id=id,
            amount=amount,
            service_tier=reserve.demand.service_tier,
            max_output_tokens=limit,
            ttl=reserve.ttl,
            placed_at=at,
            expires_at=at + timedelta(seconds=reserve.ttl),
            request_id=reserve.request_id,
            description=reserve.description,
            metadata=reserve.metadata,
        )

    def take(self, amount: int) -> None:
        self.free -= amount
        self.lowest = min(self.lowest, self.free)
