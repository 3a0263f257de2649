"""What the jobs of billing read, and the turns that they take."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from tillbook.core.outbox.records import OUTBOX, Message
from tillbook.errors import Outage
from tillbook.plans.billing.rules.wakeups import id_prefix
from tillbook.plans.queries import PlanQueries
from tillbook.plans.records.plans import Terms

_TURN_LASTS = timedelta(minutes=2)
_WORK_MAY_LAST = 90
_WAITS_FOR_A_TURN = (0.05, 0.1, 0.2, 0.5, 1, 1, 2, 2, 3)


class BillingQueries(PlanQueries):
    async def has_collections(self) -> bool:
        return bool(await self._database.rows("select 1 from subscriptions where collection is not null limit 1"))

    async def waiting_rows(self, account: str) -> list[Message]:
        clause = "where id > $1 and id < $2 and account = $3 and state = 'pending' and lease is null"
        return await self._select(OUTBOX, clause, id_prefix(account), f"{id_prefix(account)}~", account)

    async def to_move(self, rail: str, terms: Terms) -> Sequence[str]:
        """Return the rail's subscribers to older versions of a plan, and those who may change to one, soonest first."""
        sql = """select account from subscriptions
                 where ((plan = $1 and version < $2) or next_terms is not null) and rail = $3 order by period_end"""
        [rows] = await self._database.snapshot([sql], terms.plan, terms.version, rail)
        return [account for (account,) in rows]

    @asynccontextmanager
    async def turn(self, account: str, clock: Callable[[], datetime]) -> AsyncIterator[None]:
        """Be the only one, in any process, who deals with the rail for an account. A crashed worker's turn runs out."""
        holder = secrets.token_hex(12)
        take = """insert into billing_turns (account, holder, ends_at) values ($1, $2, $3) on conflict (account)
                  do update set holder = $2, ends_at = $3 where billing_turns.ends_at <= $4"""
        waits = iter(_WAITS_FOR_A_TURN)
        while not await self._database.execute(take, account, holder, clock() + _TURN_LASTS, clock()):
            if (wait := next(waits, None)) is None:
                raise Outage("Another change to this subscription is under way.")
            await asyncio.sleep(wait)
        try:
            async with asyncio.timeout(_WORK_MAY_LAST):
                yield
        except TimeoutError:
            raise Outage("The rail is too slow.") from None
        finally:
            await self._database.execute(
                "delete from billing_turns where account = $1 and holder = $2", account, holder
            )
