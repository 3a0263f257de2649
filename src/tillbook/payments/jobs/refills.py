"""Start a refill for each account that is marked as low."""

import asyncio

from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.operations.refills import StartRefill


async def start_refills(router: FactRouter) -> None:
    if low := await router.queries.accounts_to_refill(router.clock()):
        offer = await router.rails.for_cards(None).offer()
        await asyncio.gather(*(router.engine.submit(StartRefill(account=account.id, offer=offer)) for account in low))
