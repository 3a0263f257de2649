"""The steps before and after a payment is credited by hand."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tillbook.core.reviews.operations import MendReview
from tillbook.db.database import Database
from tillbook.engine import Engine, Services
from tillbook.errors import Outage, Refusal
from tillbook.money.currencies import USD
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.hand_credits import HandCredits
from tillbook.payments.jobs.inbox import Inbox
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails
from tillbook.payments.records.payments import MANUAL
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
    """Check the credit with its rail first. Afterwards, book the refunds and disputes that waited for the payment."""
    await services[HandCredits].check(payment_id, rail, amount, currency, local)
    yield
    await services[Inbox].empty_for(payment_id)
    await close_credited_payments(services.database, services.engine)
    # The payment's earlier refunds may have been skipped as those of another sale, so the rail is asked for them.
    payment = await PaymentQueries(services.database).find_payment(payment_id)
    rails = services[Rails]
    if payment and (came_by := rails.by_payment_id(payment_id) if rail == MANUAL else rails.incoming.get(payment.rail)):
        with suppress(Outage, Refusal):  # The credit stands, and repeating the request asks again.
            await services[FactRouter].observe_all(came_by.name, await came_by.reversals_of(payment))


async def close_credited_payments(database: Database, engine: Engine) -> None:
    """Close the review items about payments that have since been credited.

    An item about one of a payment's reversals has another id, and stays open.
    """
    for id, account, kind, payment_id, actor in await database.rows(_CREDITED_PAYMENTS):
        if id == review_id(ReviewKind(kind), payment_id, None):
            await engine.submit(MendReview(account=account, review_id=id, actor=actor))
