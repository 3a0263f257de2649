"""Running errands. Each reads how its subject stands first, so a crash at any step only means another try."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from tillbook.errors import Outage, Unavailable
from tillbook.jobs.cashier import Cashier
from tillbook.jobs.deliveries import Destination
from tillbook.rules import errands
from tillbook.rules.outbox_records import Message

PAYOUTS_WATCHED_FOR = timedelta(days=14)
"""A payout that is paid can still fail. After this, only a webhook tells us."""

_SOONEST, _LATEST = timedelta(minutes=1), timedelta(hours=1)


def destinations(cashier: Cashier) -> list[Destination]:
    return [Destination(errands.destination(rail), (), partial(_run, cashier)) for rail in cashier.rails.names]


async def _run(cashier: Cashier, row: Message) -> datetime | None:
    """Answers with when to come back, if at all."""
    about = row.body["about"]
    try:
        if about.startswith("ref_"):
            await _send_refund(cashier, row)
            return None
        wait = await (_follow_top_up if about.startswith("top_") else _follow_payout)(cashier, about)
    except Unavailable as error:
        raise Outage(str(error)) from None
    return cashier.clock() + wait if wait else None


async def _follow_top_up(cashier: Cashier, id: str) -> timedelta | None:
    top_up = await cashier.queries.top_up(id)
    if top_up.is_finished or (await cashier.check(top_up)).is_finished:
        return None
    return cashier.rails.named(top_up.rail).checked_every or _ever_more_rarely(cashier.clock() - top_up.created_at)


async def _send_refund(cashier: Cashier, row: Message) -> None:
    payment = await cashier.queries.payment_of_grant(row.account, row.body["grant"])
    [refund] = [refund for refund in payment.refunds if refund.own_id == row.body["about"]]
    if refund.state == "requested":
        made = await cashier.rails.named(payment.rail).refund(payment, refund)
        await cashier.observe(payment.rail, replace(made, own_id=refund.own_id))


async def _follow_payout(cashier: Cashier, id: str) -> timedelta | None:
    payout, now = await cashier.queries.payout(id), cashier.clock()
    if payout.state == "canceled":
        return None
    await cashier.see_payout(await cashier.rails.for_payouts().send(payout), now)
    # As stored, for the rules may have set that answer aside.
    state, age = (await cashier.queries.payout(id)).state, now - payout.created_at
    is_over = state == "canceled" or (state == "paid" and age > PAYOUTS_WATCHED_FOR)
    return None if is_over else _ever_more_rarely(age)


def _ever_more_rarely(age: timedelta) -> timedelta:
    return max(_SOONEST, min(age / 4, _LATEST))
