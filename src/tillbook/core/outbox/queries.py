"""Working through the outbox. A worker claims rows, and can report their outcome only while the claim is its own."""

import secrets
from datetime import datetime, timedelta
from typing import NamedTuple

from tillbook.core.outbox.records import OUTBOX, EventType, Message, rail_destination
from tillbook.core.outbox.rules import new_event
from tillbook.db.database import Database
from tillbook.db.records import SERVICE, as_time
from tillbook.engine import PAGE, Queries

CLAIM_LASTS = timedelta(seconds=60)

_DUE = "destination = $1 and state = 'pending' and due_at <= $2"
_OURS = "id = $1 and state = 'pending' and coalesce(lease, '') = $2"


class Backlog(NamedTuple):
    destination: str
    state: str
    rows: int
    failing: int
    """The rows whose last try failed."""
    waiting_since: datetime


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def due(self, destination: str, now: datetime, after: str = "") -> list[Message]:
        """Return due rows without claiming them, for work that is harmless to do twice."""
        clause = f"where {_DUE} and id > $3 order by id limit {PAGE}"
        return await self._database.select(OUTBOX, clause, destination, now, after)

    async def claim(self, destination: str, now: datetime, count: int) -> list[Message]:
        oldest = f"where {_DUE} order by due_at, id limit {count}"
        if not await self._database.select(OUTBOX, oldest, destination, now):
            return []
        return await self._claim_where(f"id in (select id from outbox {oldest})", destination, now)

    async def claim_one(self, destination: str, now: datetime, id: str) -> list[Message]:
        return await self._claim_where("id = $5", destination, now, id)

    async def has_died_of(self, destination: str, error: str) -> bool:
        clause = "where destination = $1 and state = 'dead' and error = $2 limit 1"
        return bool(await self._database.select(OUTBOX, clause, destination, error))

    async def add(self, row: Message) -> None:
        await self._database.insert(OUTBOX, row)

    async def alert(self, now: datetime, type: EventType, message: str, *, once: str) -> None:
        """Raise an event of the whole service. This takes no batch, so it needs no worker of a cluster."""
        await self.add(new_event(SERVICE, now, type, message, once=once))

    async def renew(self, row: Message, now: datetime) -> None:
        await self._database.execute(
            f"update outbox set due_at = $3 where {_OURS}", row.id, row.lease, now + CLAIM_LASTS
        )

    async def finish(self, row: Message, now: datetime) -> None:
        sql = f"update outbox set state = 'done', lease = null, error = null, due_at = $3 where {_OURS}"
        await self._database.execute(sql, row.id, row.lease or "", now)

    async def postpone(self, row: Message, until: datetime, attempts: int, error: str | None) -> None:
        sql = f"update outbox set lease = null, due_at = $3, attempts = $4, error = $5 where {_OURS}"
        await self._database.execute(sql, row.id, row.lease or "", until, attempts, error)

    async def park(self, destination: str, until: datetime) -> None:
        await self._database.execute(
            f"update outbox set due_at = $2 where {_DUE} and lease is null", destination, until
        )

    async def backlog(self) -> list[Backlog]:
        """Count the rows that wait.

        A rail's row is pending while its checkout is open, so it waits only once it is due.
        """
        since = f"case when destination like '{rail_destination('%')}' then due_at else created_at end"
        sums = f"select destination, state, count(*), count(error), min({since}) from outbox"
        database, sql = self._database, f"{sums} where state <> 'done' group by 1, 2"
        # A cluster's snapshot needs every worker, and rows pile up just when one is down.
        rows = await database.rows(sql) if database.cluster else (await database.snapshot([sql]))[0]
        return [Backlog(to, state, count, failing, as_time(oldest)) for to, state, count, failing, oldest in rows]

    async def _claim_where(self, which: str, destination: str, now: datetime, *parameters: object) -> list[Message]:
        await Queries(self._database).check_format()  # What is sent cannot be taken back, and could not be booked.
        lease = secrets.token_hex(12)
        claim = f"update outbox set lease = $3, due_at = $4 where {_DUE} and {which}"
        await self._database.execute(claim, destination, now, lease, now + CLAIM_LASTS, *parameters)
        return await self._database.select(
            OUTBOX, f"where {_DUE} and lease = $3", destination, now + CLAIM_LASTS, lease
        )
