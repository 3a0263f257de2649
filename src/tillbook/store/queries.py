"""Reading records. Lists come a page at a time, each page starting after the last one's final record."""

from datetime import datetime

from tillbook.errors import NotFound
from tillbook.rules.apply import no_account
from tillbook.rules.records import AccountState, Charge, Entry, Grant, Hold, Review, charge_id_of
from tillbook.store import tables
from tillbook.store.database import Database

PAGE = 500


class Queries:
    def __init__(self, database: Database) -> None:
        self._select = database.select

    async def account(self, id: str) -> AccountState:
        for account in await self._select(tables.ACCOUNTS, "where id = $1", id):
            return account
        raise no_account(id)

    async def hold(self, id: str) -> Hold:
        for hold in await self._select(tables.HOLDS, "where id = $1", id):
            return hold
        raise NotFound(f"There is no hold {id!r}.")

    async def charge(self, id: str) -> Charge:
        for charge in await self._select(tables.CHARGES, "where id = $1", charge_id_of(id)):
            return charge
        raise NotFound(f"There is no charge {id!r}.")

    async def review(self, id: str) -> Review:
        for review in await self._select(tables.REVIEWS, "where id = $1", id):
            return review
        raise NotFound(f"There is no review item {id!r}.")

    async def live_grants(self, account: str) -> list[Grant]:
        return await self._select(tables.GRANTS, "where account = $1 and live", account)

    async def accounts(self, after: AccountState | None) -> list[AccountState]:
        return await self._select(tables.ACCOUNTS, f"where id > $1 order by id limit {PAGE}", _id(after))

    async def due_accounts(self, now: datetime) -> list[AccountState]:
        return await self._select(tables.ACCOUNTS, f"where due_at <= $1 order by due_at limit {PAGE}", now)

    async def entries(self, account: str, after: Entry | None) -> list[Entry]:
        clause = f"where account = $1 and sequence > $2 order by sequence limit {PAGE}"
        return await self._select(tables.ENTRIES, clause, account, after.sequence if after else 0)

    async def open_holds(self, account: str, after: Hold | None) -> list[Hold]:
        clause = f"where account = $1 and state = 'open' and id || '' > $2 order by id || '' limit {PAGE}"
        return await self._select(tables.HOLDS, clause, account, _id(after))

    async def charges(self, account: str, request_id: str | None, after: Charge | None) -> list[Charge]:
        if request_id is None:
            clause = f"where account = $1 and id > $2 order by id limit {PAGE}"
            return await self._select(tables.CHARGES, clause, account, _id(after))
        clause = f"where account || '' = $1 and id || '' > $2 and request_id = $3 order by id || '' limit {PAGE}"
        return await self._select(tables.CHARGES, clause, account, _id(after), request_id)

    async def reviews(self, resolved_too: bool, after: Review | None) -> list[Review]:
        clause = f"where id > $1 {'' if resolved_too else 'and resolution is null'} order by id limit {PAGE}"
        return await self._select(tables.REVIEWS, clause, _id(after))


def _id(record: AccountState | Hold | Charge | Review | None) -> str:
    return record.id if record else ""
