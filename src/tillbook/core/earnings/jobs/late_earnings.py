"""Pay creators for calls that were billed on credit, once that debt is repaid."""

import asyncio

from tillbook.core.earnings.operations import Accrue
from tillbook.core.earnings.queries import EarningQueries
from tillbook.engine import Engine


async def accrue_repaid_calls(engine: Engine, queries: EarningQueries) -> None:
    after = ""
    while accounts := await queries.accounts_with_repaid_charges(after):
        for account in accounts:
            while repaid := await queries.repaid_charges(account):
                await asyncio.gather(*(engine.submit(Accrue(account=account.id, charge_id=call.id)) for call in repaid))
        after = accounts[-1].id
