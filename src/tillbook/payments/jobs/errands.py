"""Running errands. Each reads how its subject stands first, so a crash at any step only means another try."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from tillbook.core.outbox.jobs.deliveries import Deliveries, Destination
from tillbook.core.outbox.queries import Outbox
from tillbook.core.outbox.records import Message, rail_destination
from tillbook.creators.records import Payout
from tillbook.engine.services import Services
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.inquiries import has_payout, has_refund
from tillbook.payments.operations.sending import SendPayout, SendRefund
from tillbook.payments.rails.rail import rejected
from tillbook.payments.rails.registry import Rails
from tillbook.payments.records.errands import IN_FLIGHT
from tillbook.payments.restores.guard import RestoreGuard
from tillbook.payments.rules import errands
from tillbook.payments.rules.errands import may_be_in_flight

PAYOUTS_WATCHED_FOR = timedelta(days=14)
"""A payout that is paid can still fail. After this, only a webhook tells us."""

_SOONEST, _LATEST = timedelta(minutes=1), timedelta(hours=1)
_UNTIL_CAUGHT_UP = timedelta(seconds=15)


class Errands:
    """The destinations of the outbox that are rails. Refills have queues of their own, so that nothing delays them."""

    def __init__(self, services: Services) -> None:
        rails, run = services[Rails], partial(_run, services[FactRouter], services[RestoreGuard])
        self.deliveries = Deliveries(services.engine, Outbox(services.database), services.clock)
        self.to_rails = {rail: Destination(rail_destination(rail), (), run) for rail in rails.names}
        queues = [errands.for_refills(name) for name, rail in rails.incoming.items() if rail.saves_cards]
        self.for_refills = [Destination(rail_destination(queue), (), run) for queue in queues]

    async def run_now(self, rail: str, about: str) -> None:
        """Run one errand for a caller who is waiting. If that fails, the job tries again."""
        if to := self.to_rails.get(rail):
            await self.deliveries.deliver_one(to, errands.row_id(about))


async def _run(router: FactRouter, guard: RestoreGuard, row: Message) -> datetime | None:
    """Answers with when to come back, if at all."""
    about = row.body["about"]
    try:
        if not await guard.clears(row):
            wait: timedelta | None = _UNTIL_CAUGHT_UP
        elif about.startswith("ref_"):
            wait = await _send_refund(router, row)
        else:
            wait = await (_follow_top_up if about.startswith("top_") else _follow_payout)(router, about)
    except Unavailable as error:
        raise Outage(str(error)) from None
    return router.clock() + wait if wait else None


async def _follow_top_up(router: FactRouter, id: str) -> timedelta | None:
    top_up = await router.queries.top_up(id)
    if top_up.is_finished or (await router.check(top_up)).is_finished:
        return None
    return router.rails.named(top_up.rail).checked_every or _ever_more_rarely(router.clock() - top_up.created_at)


async def _send_refund(router: FactRouter, row: Message) -> timedelta | None:
    id, grant, now = row.body["about"], row.body["grant"], router.clock()
    payment = await router.queries.payment_of_grant(row.account, grant)
    if (refund := payment.own_refund(id)).state != "requested":
        return None
    rail = router.rails.named(payment.rail)
    if now - row.created_at > rail.remembers_refunds_for:
        cause = f"{payment.rail} may have forgotten an earlier attempt, so it is not sent again."
    elif await router.engine.submit(SendRefund(account=row.account, id=id, grant=grant)):
        made = await rail.refund(payment, refund)
        if made.state != "rejected" or not (refund.sent_at or row.error):
            await router.observe(payment.rail, replace(made, own_id=id))
            return None
        cause = f"{payment.rail} turns it down now, which says nothing of an earlier attempt."
    else:
        cause = "Its payment has been charged back or refunded otherwise, so it is not sent."
    try:
        if await has_refund(router, payment, refund):
            return None
    except Refusal as refusal:
        raise Refusal(f"{cause} {refusal}") from None
    if may_be_in_flight(refund.sent_at, now):
        return IN_FLIGHT
    await router.observe(payment.rail, rejected(payment, refund))
    return None


async def _follow_payout(router: FactRouter, id: str) -> timedelta | None:
    payout, now = await router.queries.payout(id), router.clock()
    if payout.state == "canceled":
        return None
    if not await has_payout(router, payout):
        await _send_payout(router, payout, now)
    # As stored, for the rules may have set that answer aside.
    state, age = (await router.queries.payout(id)).state, now - payout.created_at
    is_over = state == "canceled" or (state == "paid" and age > PAYOUTS_WATCHED_FOR)
    return None if is_over else _ever_more_rarely(age)


async def _send_payout(router: FactRouter, payout: Payout, looked_at: datetime) -> None:
    if payout.reference:
        raise Refusal(f"Routable does not have the payable {payout.reference}, which it had accepted.")
    check = SendPayout(account=payout.account, id=payout.id, looked_at=looked_at, last_sent_at=payout.sent_at)
    if cleared := await router.engine.submit(check):
        seen = await router.rails.for_payouts().send(cleared)
        if not seen.reference and may_be_in_flight(payout.sent_at, looked_at):
            raise Refusal(f"{seen.reason} An earlier attempt may still get through.")
        await router.see_payout(seen, cleared.sent_at or looked_at)


def _ever_more_rarely(age: timedelta) -> timedelta:
    return max(_SOONEST, min(age / 4, _LATEST))
