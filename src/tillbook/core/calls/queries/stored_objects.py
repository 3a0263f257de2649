"""The records of stored objects. No counter depends on them, so they change without their account's lock."""

from datetime import datetime, timedelta
from typing import Any

from tillbook.core.calls.records.stored_objects import STORED_OBJECTS, Kind, StoredObject
from tillbook.db.columns import to_json
from tillbook.db.database import Database
from tillbook.db.parameters import Parameters

TURN = timedelta(minutes=15)
"""The time for which one process alone may bill an object."""

_ONE = "provider = $1 and id = $2 and account = $3"
_OWN = "account = $1 and provider = $2 and kind is not null and (expires_at is null or expires_at > $3)"


class Objects:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def note(self, *objects: StoredObject) -> None:
        if objects:
            await self._database.insert(STORED_OBJECTS, *objects)

    async def find(self, provider: str, id: str) -> list[StoredObject]:
        """Return the records under an id, of any account, whether or not the object is still there."""
        return await self._database.select(STORED_OBJECTS, "where provider = $1 and id = $2", provider, id)

    async def of_account(self, account: str, provider: str, id: str) -> list[StoredObject]:
        """Return one account's record under an id, if it has one. Unlike `find`, this needs one worker only."""
        return await self._database.select(STORED_OBJECTS, f"where {_ONE}", provider, id, account)

    async def change(self, one: StoredObject, **columns: Any) -> None:
        given = Parameters(_key(one))
        values = {name: to_json(value) if name == "facts" and value else value for name, value in columns.items()}
        sets = ", ".join(f"{name} = {given.place(value)}" for name, value in values.items())
        await self._database.execute(f"update stored_objects set {sets} where {_ONE}", *given)

    async def look_by(self, one: StoredObject, at: datetime) -> None:
        """Have the job check the object by this time. An earlier time stays, or steady changes would put it off."""
        sql = f"update stored_objects set due_at = $4 where {_ONE} and (due_at is null or due_at > $4)"
        await self._database.execute(sql, *_key(one), at)

    async def grow(self, one: StoredObject, bytes: int) -> None:
        sql = f"update stored_objects set bytes = coalesce(bytes, 0) + $4 where {_ONE}"
        await self._database.execute(sql, *_key(one), bytes)

    async def drop(self, one: StoredObject) -> None:
        await self._database.execute(f"delete from stored_objects where {_ONE}", *_key(one))

    async def totals(self, account: str, provider: str, now: datetime, kind: Kind) -> tuple[int, int]:
        """Return the number of an account's objects of a kind, and their bytes, with those that are on their way."""
        sums = "count(*), cast(coalesce(sum(bytes), 0) as bigint)"
        sql = f"select {sums} from stored_objects where {_OWN} and kind in ($4, 'upload') and $4 in (kind, purpose)"
        [(number, bytes)] = await self._database.rows(sql, account, provider, now, kind)
        return number, bytes

    async def page(
        self,
        of: tuple[str, str, Kind],
        now: datetime,
        after: StoredObject | None,
        limit: int,
        *,
        oldest_first: bool,
        purpose: str | None,
    ) -> list[StoredObject]:
        """Return a page of the objects of one account, provider and kind."""
        account, provider, kind = of
        clause, given = f"where {_OWN} and kind = $4", Parameters([account, provider, now, kind, limit])
        beyond, order = (">", "asc") if oldest_first else ("<", "desc")
        if after:
            clause += f" and (created_at, id) {beyond} ({given.place(after.created_at)}, {given.place(after.id)})"
        if purpose:
            clause += f" and purpose = {given.place(purpose)}"
        clause += f" order by created_at {order}, id {order} limit $5"
        return await self._database.select(STORED_OBJECTS, clause, *given)

    async def measure_stores_soon(self, account: str, provider: str, now: datetime, at: datetime) -> None:
        sql = f"update stored_objects set due_at = $4 where {_OWN} and kind = 'vector_store' and due_at > $4"
        await self._database.execute(sql, account, provider, now, at)

    async def due(self, provider: str, now: datetime, limit: int) -> list[StoredObject]:
        clause = """where due_at <= $2 and provider || '' = $1 and (busy_until is null or busy_until <= $2)
            order by due_at limit $3"""
        return await self._database.select(STORED_OBJECTS, clause, provider, now, limit)

    async def waiting(self, since: datetime) -> list[tuple[Any, ...]]:
        """Return each account and provider with objects that have been due since a time, and the earliest time."""
        sql = "select account, provider, min(due_at) from stored_objects where due_at <= $1 group by 2, 1"
        return await self._database.rows(sql, since)

    async def take_turn(self, one: StoredObject, now: datetime) -> StoredObject | None:
        """Return the object as it stands, unless another process has its turn or nothing is left to do."""
        sql = f"""update stored_objects set busy_until = $5, due_at = $5
            where {_ONE} and due_at is not null and (busy_until is null or busy_until <= $4)"""
        if not await self._database.execute(sql, *_key(one), now, now + TURN):
            return None
        return next(iter(await self.of_account(one.account, one.provider, one.id)), None)

    async def end_turn(self, one: StoredObject, due_at: datetime | None) -> None:
        """Free the object, and set its next check. If a request has asked for a check meanwhile, that time stays."""
        sql = f"""update stored_objects set due_at = case when due_at = $4 then $5 else due_at end, busy_until = null
            where {_ONE} and busy_until = $4"""
        await self._database.execute(sql, *_key(one), one.busy_until, due_at)


def _key(one: StoredObject) -> tuple[str, str, str]:
    return one.provider, one.id, one.account
