"""Pass reversals on to the credit that owners took from their earnings, where the engine has not done so at once."""

import asyncio

from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.earnings.records import AT_REST
from tillbook.engine import PAGE, Services

_OWNERS = f"select distinct account from setbacks where not is_booked {{}} limit {PAGE}"
_WITH_CREDIT = "and exists (select 1 from accounts where id = setbacks.account and has_earned_credit)"
_MAY_BE_RESTORED = "from earned_credits where was_reversed and clawed_back > 0"
_IS_RESTORED = "from earned_credits where was_reversed and clawed_back = 0"
_RECHECK = """
    insert into setbacks (account, id, is_booked) select distinct account, '{}', false {}
    on conflict (account, id) do update set is_booked = false
"""


class Setbacks:
    def __init__(self, services: Services) -> None:
        self._database, self._engine = services.database, services.engine

    async def clear_the_way(self) -> None:
        """Book the setbacks that keep money from being sent."""
        await self._book(_OWNERS.format(_WITH_CREDIT))

    async def sweep(self) -> None:
        """Give a setback to each owner whose credit new earnings may restore, because new earnings store none.

        When all setbacks are booked, credit that is whole again counts as a recovery again.
        """
        for id, credits in (("recheck", _MAY_BE_RESTORED), (AT_REST, _IS_RESTORED)):
            if await self._database.rows(f"select 1 {credits} limit 1"):
                await self._database.execute(_RECHECK.format(id, credits))
            await self._book(_OWNERS.format(""))
        if await self._database.rows("select 1 from setbacks limit 1"):
            await self._database.execute("delete from setbacks where is_booked")

    async def _book(self, query: str) -> None:
        while owners := await self._database.rows(query):
            await asyncio.gather(*(self._engine.submit(CatchUp(account=owner)) for (owner,) in owners))
