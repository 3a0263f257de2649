"""What surrounds the crediting of a payment by hand."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tillbook.core.reviews.operations import MendReview
from tillbook.db.database import Database
from tillbook.engine.queue import Engine
from tillbook.engine.services import Services
from tillbook.errors import Outage, Refusal
from tillbook.money.currencies import USD
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.hand_credits import HandCredits
from tillbook.payments.jobs.inbox import Inbox
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails
from tillbook.reviews.records import ReviewKind, review_id

_CREDITED_PAYMENTS = f"""
    select r.id, r.account, r.kind, r.about, e.actor
    from reviews as r join payments as p on p.id = r.about
        join entries as e on e.account = p.account and e.sequence = p."grant"
    where r.resolution is null and (
        (r.kind = '{ReviewKind.UNMATCHED_PAYMENT}' and r.proposal is not null)
        or (r.kind = '{ReviewKind.PAYMENT_IN_DOUBT}' and p.created_at >= r.created_at))
"""


@asynccontextmanager
async def crediting_by_hand(
    services: Services, payment_id: str, rail: str, amount: int | None, currency: str = USD, local: int | None = None
) -> AsyncIterator[None]:
    """Check the credit against the rail's word first. Afterwards, book what has waited for this payment."""
    await services[HandCredits].check(payment_id, rail, amount, currency, local)
    yield
    await services[Inbox].empty_for(payment_id)
    await close_credited_payments(services.database, services.engine)
    # The payment's earlier refunds may have been skipped as those of another sale, so the rail is asked for them.
    payment = await PaymentQueries(services.database).find_payment(payment_id)
    if payment and (came_by := services[Rails].incoming.get(payment.rail)):
        with suppress(Outage, Refusal):  # The credit stands, and repeating the request asks again.
            await services[FactRouter].observe_all(payment.rail, await came_by.reversals_of(payment))


async def close_credited_payments(database: Database, engine: Engine) -> None:
    """Crediting a payment does not answer a doubt about one of its reversals. Such an item has another id."""
    for id, account, kind, payment_id, actor in await database.rows(_CREDITED_PAYMENTS):
        if id == review_id(ReviewKind(kind), payment_id, None):
            await engine.submit(MendReview(account=account, review_id=id, actor=actor))
