"""Finding review items, and the records that say how much money each is about."""

import json
from datetime import datetime
from typing import NamedTuple

from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.db.conditions import Conditions
from tillbook.db.parameters import places
from tillbook.engine.queries import UNSETTLED
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.records.payments import PAYMENTS, TOP_UPS, Payment, TopUp
from tillbook.reviews.records import REVIEWS, Review, ReviewKind, ReviewState

SUMMED_CALLS = 10_000
"""A mark may be on every call, so no more of its calls than this are added up."""

_NEXT_COMBINATION = """
    select min(cast(unpriced as text)) from charges where unpriced is not null and cast(unpriced as text) > $1
"""
_IN_STATE = {None: "true", "open": "resolution is null", "closed": "resolution is not null"}


class ReviewFilter(NamedTuple):
    state: ReviewState | None = "open"
    kind: ReviewKind | None = None
    account: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class ReviewQueries(PaymentQueries):
    async def matching(
        self, wanted: ReviewFilter, after: str | None, limit: int, *, newest_first: bool = False
    ) -> list[Review]:
        later, order = ("<", "desc") if newest_first else (">", "asc")
        where = Conditions()
        where.add(_IN_STATE.get(wanted.state, "true"))
        where.add("resolution = {}", None if wanted.state in _IN_STATE else wanted.state)
        where.add("kind = {}", wanted.kind and wanted.kind.value)
        where.add("account = {}", wanted.account or None)
        where.add("created_at >= {}", wanted.since)
        where.add("created_at < {}", wanted.until)
        where.add(f"(created_at, id) {later} (select created_at, id from reviews where id = {{}})", after or None)
        clause = f"where {where} order by created_at {order}, id {order} limit {where.parameters.place(limit)}"
        return await self._with_marked_calls(await self._select(REVIEWS, clause, *where.parameters))

    async def open_by_kind(self) -> dict[str, int]:
        sql = "select kind, count(*) from reviews where resolution is null group by kind order by kind"
        return {str(kind): count for kind, count in await self._database.rows(sql)}

    async def marked_calls(self, mark: str, after: str | None, limit: int) -> list[Charge]:
        has_mark, combinations = await self._has_mark(mark, 3)
        clause = f"where {has_mark} and id || '' > $1 order by id || '' limit $2"
        return await self._select(CHARGES, clause, after or "", limit, *combinations)

    async def billed_with_mark(self, mark: str) -> tuple[int, int]:
        """Return how many calls with a mark were added up, and what they were billed."""
        has_mark, combinations = await self._has_mark(mark, 1)
        calls = f"select amount - refunded as billed from charges where {has_mark} limit {SUMMED_CALLS}"
        sql = f"select count(*), cast(coalesce(sum(billed), 0) as bigint) from ({calls}) as calls"
        [(count, billed)] = await self._database.rows(sql, *combinations)
        return count, billed

    async def held_by_unsettled(self, review_id: str) -> tuple[int, int]:
        """Return what the unsettled calls of an incident had held, and the sum of their last heartbeats."""
        sums = ", ".join(f"cast(coalesce(sum({name}), 0) as bigint)" for name in ("amount", "amount_so_far"))
        [(held, so_far)] = await self._database.rows(f"select {sums} from holds where {UNSETTLED}", review_id)
        return held, so_far

    async def payment_with(self, account: str, reversal: str) -> Payment | None:
        """Find the payment that has a refund or a dispute with this id."""
        reversals = "cast(refunds as text) || cast(disputes as text)"
        clause = f"where account = $1 and replace({reversals}, $2, '') <> {reversals} limit 1"
        return next(iter(await self._select(PAYMENTS, clause, account, json.dumps(reversal, ensure_ascii=False))), None)

    async def top_ups_in_review(self, account: str) -> list[TopUp]:
        return await self._select(TOP_UPS, "where account = $1 and state = 'review' order by id desc limit 5", account)

    async def combinations_of_marks(self) -> list[str]:
        """Return each combination as it is stored. This reads one index entry for each, however many calls have it."""
        found = [""]
        while marks := (await self._database.rows(_NEXT_COMBINATION, found[-1]))[0][0]:
            found.append(marks)
        return found[1:]

    async def _has_mark(self, mark: str, first: int) -> tuple[str, list[str]]:
        """Return the condition for having a mark, and its parameters, numbered from `first`."""
        stored = [marks for marks in await self.combinations_of_marks() if mark in json.loads(marks)]
        return f"unpriced is not null and cast(unpriced as text) in ({places(len(stored), first)})", stored
