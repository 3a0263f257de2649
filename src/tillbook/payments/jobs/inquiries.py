"""Asking a rail whether it made a payout, a refund or a refill. What it has is booked, and nothing is ever sent."""

from msgspec.structs import replace

from tillbook.core.outbox.records import Message
from tillbook.creators.records import Payout
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.records.errands import OwnRefund, RailAnswer, Subject
from tillbook.payments.records.facts import Failed
from tillbook.payments.rules.errands import may_move_money


class Inquiries(PaymentService):
    async def about_errand(self, errand: Message) -> RailAnswer | None:
        return await self.about(await self._queries.subject_of(errand))

    async def about(self, subject: Subject) -> RailAnswer | None:
        """Return the rail's answer, or `None` without asking if no money depends on it."""
        if not may_move_money(subject):
            return None
        now = self._clock()
        try:
            return RailAnswer(now, await self.rail_has(subject))
        except (Outage, Refusal, Unavailable, InvalidRequest) as error:  # A rail that is not set up is invalid.
            return RailAnswer(now, None, str(error))

    async def rail_has(self, subject: Subject) -> bool:
        router, now = self._services[FactRouter], self._clock()
        if isinstance(subject, Payout):
            if seen := await self._rails.for_payouts().find(subject):
                await router.see_payout(seen, now)
            return seen is not None
        if isinstance(subject, OwnRefund):
            payment, refund = subject
            if made := await self._rails.named(payment.rail).find_refund(payment, refund):
                await router.observe(payment.rail, replace(made, own_id=refund.own_id))
            return made is not None
        # A rail only looks for a refill that has expired, and does not charge the card.
        told = await self._rails.named(subject.rail).check(replace(subject, expires_at=now), now)
        charges = [fact for fact in told if not isinstance(fact, Failed)]
        await router.observe_all(subject.rail, charges)
        return bool(charges)
