"""What is stored about one rail, across all accounts."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime

from msgspec import Struct

from tillbook.creators.records import PAYOUTS, Payout
from tillbook.db.records import id_stem
from tillbook.db.table import Table
from tillbook.engine.queries import PAGE, Queries
from tillbook.payments.records.payments import PAYMENTS, TOP_UPS, Payment, TopUp
from tillbook.reviews.records import REVIEWS, Review, ReviewKind, review_id


class _Mark(Struct):
    read_until: datetime


class _Birth(Struct):
    created_at: datetime


_MARKS, _BIRTHS = Table("rail_marks", _Mark, "read_until"), Table("price_books", _Birth, "created_at")


class RailQueries(Queries):
    async def read_until(self, rail: str) -> datetime:
        """How far the rail's history has been taken in. At first, that is when the ledger was made."""
        for mark in await self._select(_MARKS, "where rail = $1", rail):
            return mark.read_until
        [birth] = await self._select(_BIRTHS, "order by number limit 1")
        return birth.created_at

    async def mark_read(self, rail: str, until: datetime) -> None:
        upsert = "insert into rail_marks values ($1, $2) on conflict (rail) do update set read_until = $2"
        await self._database.execute(upsert, rail, until)

    async def find_payment(self, id: str) -> Payment | None:
        return next(iter(await self._select(PAYMENTS, "where id = $1", id)), None)

    async def find_top_up(self, id: str | None) -> TopUp | None:
        """The id is as a rail gave it, and so may be any text."""
        found = await self._select(TOP_UPS, "where id = $1", id) if id and id.isidentifier() else []
        return next(iter(found), None)

    async def find_payout(self, id: str) -> Payout | None:
        return next(iter(await self._select(PAYOUTS, "where id = $1", id)), None)

    async def find_item(self, kind: ReviewKind, about: str, version: str | None = None) -> Review | None:
        """Whether open or closed."""
        return next(iter(await self._select(REVIEWS, "where id = $1", review_id(kind, about, version))), None)

    async def find_account(self, is_it: Callable[[str], bool]) -> str | None:
        """This reads every account's id, so it is for what is rare."""
        sql, after = f"select id from accounts where id > $1 order by id limit {PAGE}", ""
        while ids := [str(id) for (id,) in await self._database.rows(sql, after)]:
            if found := next(filter(is_it, ids), None):
                return found
            after = ids[-1]
        return None

    async def payments_since(self, rail: str, since: datetime) -> AsyncIterator[Payment]:
        clause, after = f"where rail = $1 and (created_at, id) > ($2, $3) order by created_at, id limit {PAGE}", ""
        while page := await self._select(PAYMENTS, clause, rail, since, after):
            for payment in page:
                yield payment
            since, after = page[-1].created_at, page[-1].id

    async def top_ups_since(self, rail: str, since: datetime) -> AsyncIterator[TopUp]:
        clause, after = f"where rail = $1 and id > $2 order by id limit {PAGE}", f"top_{id_stem(since)}"
        while page := await self._select(TOP_UPS, clause, rail, after):
            for top_up in page:
                yield top_up
            after = page[-1].id
