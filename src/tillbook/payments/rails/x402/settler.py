"""Settling an authorization, one request at a time across all processes.

A facilitator reports success only to the request that moved the money. So a settle is claimed in the top-up's
`reference` before it is sent, and runs to its end whatever becomes of its caller.
"""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.outside import FACILITATOR, TIMEOUTS
from tillbook.payments.rails.rail import Observe
from tillbook.payments.rails.x402.protocol import Facilitator, Payment, Settlement
from tillbook.payments.records.facts import Authorized, Fact, Failed, Noted
from tillbook.payments.records.payments import TopUp

_STORING_SECONDS = 20
_CLAIMED_FOR = timedelta(seconds=TIMEOUTS[FACILITATOR] + _STORING_SECONDS + 30)
"""A claim lasts longer than a settle can take, so it runs out only if its process has died."""

Outcome = tuple[TopUp, Settlement | None]
"""The settlement is `None` if another request has the claim."""


class Progress(Payment, rename="camel", omit_defaults=True):
    """A top-up's `reference`: its payment, and how far settling it has come."""

    claimed_until: datetime | None = None
    transaction: str | None = None
    """The first transaction that the facilitator has named."""

    @classmethod
    def of(cls, top_up: TopUp) -> "Progress":
        return msgspec.json.decode(top_up.reference or "", type=cls)

    def is_claimed(self, now: datetime) -> bool:
        return self.claimed_until is not None and now < self.claimed_until

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class Settler:
    def __init__(self, facilitator: Facilitator) -> None:
        self._facilitator = facilitator
        self._under_way: set[asyncio.Task[Outcome]] = set()

    async def start(self, top_up: TopUp, payment: Payment, now: datetime, observe: Observe) -> Outcome:
        """Bind a payment to its top-up, and then settle it. Its signature alone names no top-up."""
        claimed = Progress(payment.x402_version, payment.payload, payment.accepted, now + _CLAIMED_FOR)
        claim = Authorized(top_up=top_up.id, payment_id=payment.id, reference=claimed.encode())
        return await self._to_the_end(claim, observe)

    async def repeat(self, top_up: TopUp, now: datetime, observe: Observe) -> Outcome:
        """Settle a top-up that has no claim, or whose claim has run out."""
        claimed = replace(Progress.of(top_up), claimed_until=now + _CLAIMED_FOR)
        claim = Noted(top_up=top_up.id, replaces=top_up.reference, reference=claimed.encode())
        return await self._to_the_end(claim, observe)

    async def finish(self) -> None:
        await asyncio.gather(*self._under_way, return_exceptions=True)

    async def _to_the_end(self, claim: Authorized | Noted, observe: Observe) -> Outcome:
        self._under_way.add(task := asyncio.create_task(self._settle(claim, observe)))
        task.add_done_callback(self._under_way.discard)
        return await asyncio.shield(task)

    async def _settle(self, claim: Authorized | Noted, observe: Observe) -> Outcome:
        top_up = await observe(claim)
        if top_up.replayed or top_up.state != "pending":
            return top_up, None
        progress = replace(Progress.of(top_up), claimed_until=None)
        try:
            settlement = await self._facilitator.settle(progress)
        except (Outage, Refusal):
            await observe(Noted(top_up=top_up.id, replaces=claim.reference, reference=progress.encode()))
            raise
        if settlement.success:
            paid = progress.paid(top_up.id, int(progress.payload.authorization.value))
            return await _insist(paid, observe), settlement
        # Only the first refusal is definite, since a later one may follow a settle that went through.
        if isinstance(claim, Authorized) and settlement.sent_nothing:
            return await observe(Failed(top_up=top_up.id, reason=str(settlement.error_reason))), settlement
        progress.transaction = progress.transaction or settlement.transaction or None
        return await observe(Noted(top_up=top_up.id, replaces=claim.reference, reference=progress.encode())), settlement


async def _insist(fact: Fact, observe: Observe) -> TopUp:
    """Store a success, waiting out a short outage of the database, because the facilitator reports it only once."""
    for _ in range(_STORING_SECONDS):
        with suppress(Unavailable):
            return await observe(fact)
        await asyncio.sleep(1)
    return await observe(fact)
