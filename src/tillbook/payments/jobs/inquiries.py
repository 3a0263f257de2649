"""Asking a rail whether it made a payout, a refund or a refill. What it has is booked, and nothing is ever sent."""

from collections.abc import Awaitable
from datetime import datetime

from msgspec.structs import replace

from tillbook.core.outbox.records import Message
from tillbook.creators.records import Payout
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.records.errands import RailAnswer
from tillbook.payments.records.facts import Failed
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp


async def about_errand(router: FactRouter, row: Message) -> RailAnswer | None:
    """`None` if no money hangs on the answer."""
    about, now = row.body["about"], router.clock()
    if about.startswith("top_"):
        top_up = await router.queries.top_up(about)
        is_open = top_up.kind == "refill" and not top_up.is_finished
        return await _finding(now, _has_refill(router, top_up)) if is_open else None
    if about.startswith("ref_"):
        payment = await router.queries.payment_of_grant(row.account, row.body["grant"])
        refund = payment.own_refund(about)
        return await _finding(now, has_refund(router, payment, refund)) if refund.state == "requested" else None
    return await about_payout(router, await router.queries.payout(about))


async def about_payout(router: FactRouter, payout: Payout) -> RailAnswer | None:
    is_open = payout.state in ("pending", "stalled")
    return await _finding(router.clock(), has_payout(router, payout)) if is_open else None


async def has_payout(router: FactRouter, payout: Payout) -> bool:
    now = router.clock()
    if seen := await router.rails.for_payouts().find(payout):
        await router.see_payout(seen, now)
    return seen is not None


async def has_refund(router: FactRouter, payment: Payment, refund: PaymentRefund) -> bool:
    if made := await router.rails.named(payment.rail).find_refund(payment, refund):
        await router.observe(payment.rail, replace(made, own_id=refund.own_id))
    return made is not None


async def _has_refill(router: FactRouter, top_up: TopUp) -> bool:
    now = router.clock()
    told = await router.rails.named(top_up.rail).check(replace(top_up, expires_at=now), now)  # Expired: it only looks.
    charges = [fact for fact in told if not isinstance(fact, Failed)]
    for fact in charges:
        await router.observe(top_up.rail, fact)
    return bool(charges)


async def _finding(now: datetime, asking: Awaitable[bool]) -> RailAnswer:
    try:
        return RailAnswer(now, await asking)
    except (Outage, Refusal, Unavailable, InvalidRequest) as error:  # The last: the rail is no longer set up.
        return RailAnswer(now, None, str(error))
