"""Finding the account that one of Routable's payables concerns."""

from contextlib import suppress

from msgspec.structs import replace

from tillbook.db.records import SERVICE
from tillbook.errors import NotFound
from tillbook.payments.operations.facts import Observe
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.records.facts import PayoutSeen


async def place(queries: PaymentQueries, fact: PayoutSeen) -> Observe | None:
    """`None` if it is surely not this ledger's."""
    with suppress(NotFound):
        payout = await (queries.payout(fact.payout) if fact.payout else queries.payout_by_payable(str(fact.reference)))
        return Observe(account=payout.account, rail="routable", fact=replace(fact, payout=payout.id))
    if not fact.payout or fact.is_ours is False:
        return None
    owner = await queries.account_of_payee(fact.payee) if fact.payee else None
    return Observe(account=owner or SERVICE, rail="routable", fact=fact)
