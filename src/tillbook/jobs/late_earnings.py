"""Pay creators for calls that were billed on credit, once that debt is repaid."""

import asyncio

from tillbook.rules.earning_commands import Accrue
from tillbook.store.engine import Engine
from tillbook.store.payment_queries import PaymentQueries


async def accrue_repaid_calls(engine: Engine, queries: PaymentQueries) -> None:
    while repaid := await queries.repaid_charges():
        await asyncio.gather(*(engine.submit(Accrue(account=call.account, charge_id=call.id)) for call in repaid))
