"""Closing review items whose cause was mended where no rule could see them, and raising those whose cause came back."""

import json
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta

from tillbook.core.calls.operations.notices import NoteMarkAgain
from tillbook.core.calls.records.calls import WITHDRAWN
from tillbook.core.reviews.operations import MendReview
from tillbook.db.database import Database
from tillbook.db.records import TILLBOOK
from tillbook.engine.queries import PAGE, Queries
from tillbook.engine.queue import Engine
from tillbook.payments.jobs.crediting import close_credited_payments
from tillbook.reviews.records import MAYBE_UNBILLED, REVIEWS, Review, ReviewKind, review_id

QUIET_AFTER_A_DISMISSAL = timedelta(days=30)

_BILLED_CALLS = f"""
    select r.id, r.account from reviews as r join charges as c on c.id = r.charge_id
    where r.resolution is null and r.kind in ({", ".join(f"'{kind}'" for kind in MAYBE_UNBILLED)})
        and c.digest <> {WITHDRAWN}
"""
_HAS_A_RECORDED_ID = f"""
    where resolution is null and kind = '{ReviewKind.SETTLE_AFTER_RELEASE}'
        and exists (select 1 from charges where provider_request_id = reviews.about and held is null)
"""
_RECORDED_RESPONSE = """
    select 1 from charges where account || '' = $1 and provider_request_id = $2 and digest = $3 and held is null limit 1
"""
# This reads one index entry for each combination of marks, however many charges have it.
_COMBINATIONS_OF_MARKS = """
    with recursive found (marks) as (
        select min(cast(unpriced as text)) from charges where unpriced is not null
        union all select (select min(cast(unpriced as text)) from charges
                          where unpriced is not null and cast(unpriced as text) > marks)
        from found where marks is not null
    ) select marks from found where marks is not null
"""
_MARKED_CHARGE = "select account, id from charges where unpriced is not null and cast(unpriced as text) = $1"
_LATER_CALLS = """
    select 1 from rollups where account = '' and grain = 'day' and period > $1 and not byok and calls > 0
        and substr(model, 1, length($2)) = $2 limit 1
"""


class ReviewUpkeep:
    def __init__(self, database: Database, engine: Engine, clock: Callable[[], datetime]) -> None:
        self._database, self._engine, self._clock = database, engine, clock

    async def sweep(self) -> None:
        await close_credited_payments(self._database, self._engine)
        await self._close_billed_calls()
        await self._close_recorded_calls()
        await self._close_past_trouble()
        await self._close_settled_incidents()
        for mark, (items, combinations) in (await self._marks()).items():
            last = items[-1]
            if last.resolution == "mended":
                await self._raise_again(mark, len(items), combinations, None)
            elif last.resolution is None and not combinations and await self._is_booked(last):
                await self._mend(last.account, last.id)

    async def remind(self) -> None:
        """Ask again about a mark that was dismissed some time ago, if calls have got it since."""
        for mark, (items, combinations) in (await self._marks()).items():
            if (closed_at := items[-1].resolved_at) and closed_at + QUIET_AFTER_A_DISMISSAL <= self._clock():
                await self._raise_again(mark, len(items), combinations, closed_at)

    async def _close_billed_calls(self) -> None:
        """Close the items whose call a later settle has billed.

        A settle loads no items, so it cannot close them itself.
        """
        for id, account in await self._database.rows(_BILLED_CALLS):
            await self._mend(account, id)

    async def _close_recorded_calls(self) -> None:
        """Close the items of refused settles whose response `record` then billed, under another charge's id.."""
        for item in await self._database.select(REVIEWS, _HAS_A_RECORDED_ID):
            assert item.unbooked
            if await self._database.rows(_RECORDED_RESPONSE, item.account, item.about, item.unbooked.digest):
                await self._mend(item.account, item.id)

    async def _close_past_trouble(self) -> None:
        """Close a provider's trouble once it has served a call on a later day.

        Lasting trouble raises an item each day.
        """
        clause = f"where resolution is null and kind = '{ReviewKind.PROVIDER_TROUBLE}'"
        for item in await self._database.select(REVIEWS, clause):
            if await self._database.rows(_LATER_CALLS, f"{item.created_at:%F}", f"{item.about}/"):
                await self._mend(item.account, item.id)

    async def _close_settled_incidents(self) -> None:
        """Close the `expired_calls` items with nothing left unsettled.

        Spools settle those calls after a long outage.
        """
        for item in await Queries(self._database).reviews(False, "", PAGE, ReviewKind.EXPIRED_CALLS):
            if not item.marked_calls:
                await self._mend(item.account, item.id)

    async def _mend(self, account: str, id: str) -> None:
        await self._engine.submit(MendReview(account=account, review_id=id, actor=TILLBOOK))

    async def _marks(self) -> dict[str, tuple[list[Review], list[str]]]:
        """Return each mark's items, oldest first, and the stored combinations that have the mark.."""
        items: defaultdict[str, list[Review]] = defaultdict(list)
        clause = f"where kind = '{ReviewKind.UNPRICED_USAGE}' and about is not null"
        for item in await self._database.select(REVIEWS, clause):
            items[str(item.about)].append(item)
        combinations: defaultdict[str, list[str]] = defaultdict(list)
        for (stored,) in await self._database.rows(_COMBINATIONS_OF_MARKS) if items else ():
            for mark in json.loads(stored):
                combinations[mark].append(stored)
        for mark, raised in items.items():
            by_id = {item.id: item for item in raised}
            raised[:] = [by_id[review_id(ReviewKind.UNPRICED_USAGE, mark, n or None)] for n in range(len(raised))]
        return {mark: (raised, combinations[mark]) for mark, raised in items.items()}

    async def _is_booked(self, item: Review) -> bool:
        """Return True if the item's call has a charge.

        A call whose settle still waits has an item, but no charge yet.
        """
        return bool(await self._database.rows("select 1 from charges where id = $1", item.charge_id))

    async def _raise_again(self, mark: str, earlier: int, combinations: list[str], since: datetime | None) -> None:
        sql, times = (f"{_MARKED_CHARGE} and booked_at > $2", [since]) if since else (_MARKED_CHARGE, [])
        for combination in combinations:
            for account, id in (await self._database.snapshot([f"{sql} limit 1"], combination, *times))[0]:
                await self._engine.submit(NoteMarkAgain(account=account, charge_id=id, mark=mark, earlier=earlier))
                return
