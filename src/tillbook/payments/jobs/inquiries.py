"""Asking a rail whether it made a payout, a refund or a refill. What it has is booked, and nothing is ever sent."""

from collections.abc import Awaitable
from datetime import datetime

from msgspec.structs import replace

from tillbook.core.outbox.records import Message
from tillbook.creators.records import Payout
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.payments.jobs.cashier import Cashier
from tillbook.payments.records.facts import Failed
from tillbook.payments.records.findings import Finding
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp


async def about_errand(cashier: Cashier, row: Message) -> Finding | None:
    """`None` if no money hangs on the answer."""
    about, now = row.body["about"], cashier.clock()
    if about.startswith("top_"):
        top_up = await cashier.queries.top_up(about)
        is_open = top_up.kind == "refill" and not top_up.is_finished
        return await _finding(now, _has_refill(cashier, top_up)) if is_open else None
    if about.startswith("ref_"):
        payment = await cashier.queries.payment_of_grant(row.account, row.body["grant"])
        refund = payment.own_refund(about)
        return await _finding(now, has_refund(cashier, payment, refund)) if refund.state == "requested" else None
    return await about_payout(cashier, await cashier.queries.payout(about))


async def about_payout(cashier: Cashier, payout: Payout) -> Finding | None:
    is_open = payout.state in ("pending", "stalled")
    return await _finding(cashier.clock(), has_payout(cashier, payout)) if is_open else None


async def has_payout(cashier: Cashier, payout: Payout) -> bool:
    now = cashier.clock()
    if seen := await cashier.rails.for_payouts().find(payout):
        await cashier.see_payout(seen, now)
    return seen is not None


async def has_refund(cashier: Cashier, payment: Payment, refund: PaymentRefund) -> bool:
    if made := await cashier.rails.named(payment.rail).find_refund(payment, refund):
        await cashier.observe(payment.rail, replace(made, own_id=refund.own_id))
    return made is not None


async def _has_refill(cashier: Cashier, top_up: TopUp) -> bool:
    now = cashier.clock()
    told = await cashier.rails.named(top_up.rail).check(replace(top_up, expires_at=now), now)  # Expired: it only looks.
    charges = [fact for fact in told if not isinstance(fact, Failed)]
    for fact in charges:
        await cashier.observe(top_up.rail, fact)
    return bool(charges)


async def _finding(now: datetime, asking: Awaitable[bool]) -> Finding:
    try:
        return Finding(now, await asking)
    except (Outage, Refusal, Unavailable, InvalidRequest) as error:  # The last: the rail is no longer set up.
        return Finding(now, None, str(error))
