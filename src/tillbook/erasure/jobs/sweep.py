"""Carrying an erasure through its stages. Every step is small and safe to repeat, and notes how far it has come."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from operator import attrgetter

from msgspec import Struct

from tillbook.core.budgets.records import BUDGETS
from tillbook.core.calls.rollups.summing import sum_up
from tillbook.db.columns import to_json
from tillbook.db.migrations import Query
from tillbook.db.table import Table
from tillbook.engine import Services
from tillbook.erasure.columns import SWEPT, SWEPT_TWICE
from tillbook.erasure.jobs.rows import Cursor, Rewriter
from tillbook.erasure.operations.steps import DropEmptyTallies, EndErasure, RenameCalls
from tillbook.erasure.records import ERASURES, WHOLE_ACCOUNT, Erasure
from tillbook.reconcile.jobs.erased import rename_erased
from tillbook.upkeep.audit.checkpoint import note_changed_calls

CALLS_PER_STEP = 100
_BEFORE_ANY_CALL = "0001-01-01T00:00Z"
_ABANDONED_AFTER = timedelta(minutes=1)

Stage = Callable[[Cursor], Awaitable[Cursor | None]]


class _Call(Struct):
    id: str
    user: str | None
    occurred_at: datetime


_CALLS = Table("charges", _Call, "id")


class Sweep:
    def __init__(self, services: Services, erasure: Erasure) -> None:
        self._services, self._database, self._erasure = services, services.database, erasure
        self._names = erasure.names
        self._calls_left: list[_Call] = []
        self._page_end = erasure.begun_at

    async def run(self) -> None:
        erasure, stages = self._erasure, self._stages()
        names = list(stages)
        first, cursor = (names.index(erasure.stage), erasure.cursor) if erasure.stage in stages else (0, ())
        for name in names[first:]:
            while after := await stages[name](cursor):
                await self._note(name, cursor := after)
            cursor = ()
        await self._database.shred()
        await self._services.engine.submit(EndErasure(account=erasure.account, subject=erasure.subject))

    def _stages(self) -> dict[str, Stage]:
        is_whole = self._erasure.subject == WHOLE_ACCOUNT
        pages = {s.table: Rewriter(self._database, self._erasure, s).page for s in SWEPT if is_whole or s.is_for_users}
        return {
            **{f"{table}, first": pages[table] for table in SWEPT_TWICE},
            "charges": self._charges,
            **pages,
            "findings without a charge": lambda after: rename_erased(self._database),
            "tallies": self._tallies,
            "tallies of deleted budgets": self._orphaned_tallies,
            "rollups": self._rollups,
        }

    async def _note(self, stage: str, cursor: Cursor) -> None:
        sql = """update erasures set stage = $3, cursor = $4, worked_at = $5
            where account = $1 and subject = $2 and ended_at is null"""
        key = self._erasure.account, self._erasure.subject
        await self._database.execute(sql, *key, stage, to_json(cursor), self._services.now())

    async def _charges(self, after: Cursor) -> Cursor | None:
        """Rename some calls. The cursor has the time after which their page begins, and the last id that is done."""
        account, subject = self._erasure.account, self._erasure.subject
        if not after:  # This waits for any batch that read a hold before it was renamed.
            await self._services.engine.submit(RenameCalls(account=account, subject=subject, charge_ids=()))
        since, done = after or (_BEFORE_ANY_CALL, "")
        if not self._calls_left:
            if not (page := await self._page_of_calls(datetime.fromisoformat(since))):
                return None
            self._page_end = max(call.occurred_at for call in page)
            self._calls_left = [call for call in page if call.id > done and self._names.covers(call.user)]
        calls, self._calls_left = self._calls_left[:CALLS_PER_STEP], self._calls_left[CALLS_PER_STEP:]
        if ids := tuple(call.id for call in calls):
            await self._services.engine.submit(RenameCalls(account=account, subject=subject, charge_ids=ids))
            await note_changed_calls(self._database, (call.occurred_at for call in calls))
        return (since, ids[-1]) if self._calls_left else (self._page_end.isoformat(), "")

    async def _page_of_calls(self, since: datetime) -> list[_Call]:
        """Read the next calls, and all others of the last one's moment, since no index orders those."""
        later, given = "where account = $1 and occurred_at > $2", (self._erasure.account, since)
        calls = await self._database.select(_CALLS, f"{later} order by occurred_at limit {CALLS_PER_STEP}", *given)
        if len(calls) == CALLS_PER_STEP:
            calls = await self._database.select(_CALLS, f"{later} and occurred_at <= $3", *given, calls[-1].occurred_at)
        return sorted(calls, key=attrgetter("id"))

    async def _tallies(self, after: Cursor) -> Cursor | None:
        """Drop the empty tallies of the budgets that count each user or run apart."""
        owner, (series, period, subject) = self._erasure.account, after or ("", "0", "")
        clause = "where account = $1 and per in ('user', 'run') and series >= $2 order by series limit 1"
        if not (budgets := await self._database.select(BUDGETS, clause, owner, series)):
            return None
        if budgets[0].series != series:
            series, period, subject = budgets[0].series, "-1", ""
        sql = f"""select period, subject, sum(spent) = 0 and sum(held) = 0 from tallies
            where account = $1 and series = $2 and (period, subject) > ($3, $4)
            group by period, subject order by period, subject limit {CALLS_PER_STEP}"""
        if not (rows := await self._database.rows(sql, owner, series, int(period), subject)):
            return f"{series} ", "0", ""
        for start in {start for start, _, is_empty in rows if is_empty}:
            empty = tuple(subject for at, subject, is_empty in rows if is_empty and at == start)
            await self._services.engine.submit(
                DropEmptyTallies(account=owner, series=series, period=start, subjects=empty)
            )
        return series, str(rows[-1][0]), rows[-1][1]

    async def _orphaned_tallies(self, after: Cursor) -> Cursor | None:
        """Drop what deleted budgets have counted, one series at a time. The purge would, but only within the hour."""
        owner = self._erasure.account
        whose = "account = $1" if self._database.cluster else "$1 <> ''"  # Citus reads only the account's shard.
        later = f"select distinct series from tallies where {whose} and series > $2 order by series"
        if not (page := await self._database.rows(f"{later} limit {CALLS_PER_STEP}", owner, after[0] if after else "")):
            return None
        sql = """delete from tallies where account = $1 and series >= $2 and series <= $3
            and not exists (select 1 from budgets where account || '' = $1 and series = tallies.series)"""
        await self._database.execute(sql, owner, page[0][0], page[-1][0])
        return (page[-1][0],)

    async def _rollups(self, after: Cursor) -> None:
        """Sum the renamed calls, which empties their old labels' rows. A scope may be named after a user too."""
        await sum_up(self._database, self._services.now(), self._services.zone())
        await self._database.take_turn("coverage", _drop_empty_scopes)


async def _drop_empty_scopes(query: Query) -> bool:
    await query("""delete from coverage where scope > 'user:' and scope < 'user;' and since = goal
        and not exists (select 1 from rollups where scope = coverage.scope)""")
    return False


async def finish_abandoned(services: Services) -> None:
    """Finish the erasures whose process has died."""
    clause = "where ended_at is null and worked_at < $1 order by begun_at"
    for erasure in await services.database.select(ERASURES, clause, services.now() - _ABANDONED_AFTER):
        await Sweep(services, erasure).run()
