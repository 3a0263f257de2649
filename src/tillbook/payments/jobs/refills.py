"""Start a refill for each account that is marked as low."""

import asyncio

from tillbook.payments.jobs.cashier import Cashier
from tillbook.payments.operations.refills import StartRefill


async def start_refills(cashier: Cashier) -> None:
    if low := await cashier.queries.accounts_to_refill(cashier.clock()):
        offer = await cashier.rails.for_cards(None).offer()
        await asyncio.gather(*(cashier.engine.submit(StartRefill(account=account.id, offer=offer)) for account in low))
