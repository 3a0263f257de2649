"""The job that keeps the rollups. It works in short transactions, and sums are exact after each of them."""

import asyncio
import sys
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import partial

from tillbook.core.calls.records.rollups import FIGURES
from tillbook.core.calls.rollups.layout import (
    COLUMNS,
    IS_ZERO,
    MONTH,
    OWNERS,
    QUARTER,
    RECENT,
    add_to_rollups,
    rollups_of,
    start_of,
    summed_calls,
)
from tillbook.db.database import Database, Rejected
from tillbook.db.migrations import Query
from tillbook.db.parameters import Parameters
from tillbook.db.records import EPOCH, MICROSECOND, as_time, id_stem
from tillbook.errors import Unavailable

BUSY = 5000
"""The calls in a month from which an account, a key or a user gets rollups of its own."""
CALLS_AT_ONCE = 2000
"""The rows in a step. A step takes up to ten times as many if they fall into few rollups."""

_BEGINNING, _END = datetime(1, 1, 2, tzinfo=UTC), datetime.max.replace(tzinfo=UTC) - MICROSECOND
"""Python's very last moment would be stored as PostgreSQL's infinity."""
_ROLLUPS_OF_A_ROW = 4
"""A row whose account no other has changes that account's month and its three rankings."""
_TURN_FOR_OTHERS = 0.002
_NEGLECTED_AFTER = timedelta(minutes=1)
_STEPS_FOR_NEGLECTED = 5
"""These steps sum more calls than a script can make before its own job starts."""
# Without the limits, Citus would bring both tables to the coordinator.
_HAS_WORK = f"""
    select 1 where exists (select 1 from unsummed limit 1) or exists (select 1 from coverage where since <> goal)
        or not exists (select 1 from coverage where scope = '{min(RECENT)}' and goal = $1)
            and exists (select 1 from charges limit 1)
"""
_LABELS = f"{', '.join(COLUMNS.values())}, byok"
# Rows that fall into the same rollups are added up once, before each of those rollups sorts them again.
_OLDEST_TOGETHER = f"""
    select min(occurred_at) as occurred_at, min(second) as second, min(month_start) as month_start, {_LABELS},
        {", ".join(f"cast(sum({figure}) as bigint) as {figure}" for figure in FIGURES)}
    from unsummed where id <= $1
    group by {_LABELS}, {start_of(QUARTER)}, case when occurred_at < (select max(since) from coverage) then second end
"""
_AIM = "insert into coverage (scope, since, goal) values {} on conflict (scope) do update set goal = excluded.goal"
_DROP_EMPTY_SCOPE = """
    delete from coverage where scope = $1 and since = goal and not exists (select 1 from rollups where scope = $1)
"""


class Pace:
    """How many rows the next step takes. The job keeps this from one run to the next."""

    def __init__(self) -> None:
        self.rows = CALLS_AT_ONCE

    def note(self, rows: int, rollups: int) -> None:
        self.rows = CALLS_AT_ONCE * min(max(1, _ROLLUPS_OF_A_ROW * rows // (rollups + 1)), 10)


async def sum_up(
    database: Database, now: datetime, zone: tzinfo, most_steps: int = sys.maxsize, pace: Pace | None = None
) -> None:
    """Add what is unsummed to the rollups, and bring each scope to the moment from which it should cover calls."""
    today = datetime.combine(now.astimezone(zone).date(), time(), zone)
    goals = {scope: (today - timedelta(days=days - 1)).astimezone(UTC) for scope, days in RECENT.items()}
    if await database.rows(_HAS_WORK, goals[min(RECENT)]):
        # The goals are set only once, so processes with different clocks or zones cannot keep each other working.
        step = partial(_first_step, {"service": _BEGINNING} | goals, pace := pace or Pace())
        for _ in range(most_steps):
            if not await database.take_turn("coverage", step):
                break
            step = partial(_step, pace)
            await asyncio.sleep(_TURN_FOR_OTHERS)


async def sum_neglected(database: Database, now: datetime, zone: tzinfo) -> None:
    """Do a few steps if nobody runs the job, as where every process is a short script. A failure loses nothing."""
    many_old = f"select 1 from unsummed where id < $1 limit 1 offset {CALLS_AT_ONCE - 1}"
    with suppress(Unavailable, Rejected):
        if await database.rows(many_old, f"sum_{id_stem(now - _NEGLECTED_AFTER)}"):
            await sum_up(database, now, zone, _STEPS_FOR_NEGLECTED)


async def sum_own(database: Database, now: datetime, zone: tzinfo, rows: int) -> None:
    """Sum as many rows as a process with no job has added, if they are many, as after an import."""
    with suppress(Unavailable, Rejected):
        if rows >= CALLS_AT_ONCE:
            await sum_up(database, now, zone, rows // CALLS_AT_ONCE + 1)


async def _first_step(goals: dict[str, datetime], pace: Pace, query: Query) -> bool:
    await _aim(query, goals, "coverage.goal <> excluded.goal")
    return await _step(pace, query)


async def _step(pace: Pace, query: Query) -> bool:
    """Do a part of the work, and say whether there may be more."""
    oldest = "select id from unsummed order by id limit $1"
    [(count, last)] = await query(f"select count(*), max(id) from ({oldest}) as oldest", most := pace.rows)
    if count:
        rollups = await _add(query, rollups_of(_OLDEST_TOGETHER), last)
        await query("delete from unsummed where id <= $1", last)
        if count >= CALLS_AT_ONCE:
            pace.note(count, rollups)
    return count == most or await _move_a_scope(query)


async def _move_a_scope(query: Query) -> bool:
    """Move one scope's start some calls nearer to its goal. A new scope starts at the end of time, with no calls."""
    most_read_first = "order by scope = 'service' desc, substr(scope, 1, 7) = 'recent:' desc, scope"
    found = await query(f"select scope, since, goal from coverage where since <> goal {most_read_first} limit 1")
    if not found:
        return False
    [(scope, *times)] = found
    since, goal = map(as_time, times)
    kind, _, value = scope.partition(":")
    own, owner = (f"and {COLUMNS[kind]} = $3", [value]) if kind in OWNERS else ("", [])
    shrinks = since < goal
    nearest_first = f"order by occurred_at {'' if shrinks else 'desc'} limit 1 offset {CALLS_AT_ONCE}"
    on_the_way = f"select occurred_at from charges where occurred_at > $1 and occurred_at < $2 {own} {nearest_first}"
    [(reached,)] = await query(on_the_way, *sorted((since, goal)), *owner) or [(goal,)]
    reached = _whole_second(as_time(reached), up=shrinks)

    calls = summed_calls(f"occurred_at >= $1 and occurred_at < $2 {own}", negated=shrinks)
    covered = f"(select cast(${3 + len(owner)} as text) as scope, $1 as since)"
    await _add(query, rollups_of(calls, covered, [kind]), *sorted((since, reached)), *owner, scope)
    await query("update coverage set since = $1 where scope = $2", reached, scope)
    return True


def _whole_second(at: datetime, *, up: bool) -> datetime:
    return at + (-at.microsecond % 10**6 if up else -at.microsecond) * MICROSECOND


async def _add(query: Query, sums: str, *parameters: object) -> int:
    """Add sums to the rollups, and return how many there were.

    Give scopes to owners that have become busy, and keep no label that no call has.
    """
    rows = await query(f"{add_to_rollups(sums)} returning scope, label, span, start, value, calls", *parameters)
    busy: dict[str, datetime] = {}
    emptied = set()
    for scope, label, span, start, value, calls in rows:
        if span == MONTH and calls >= BUSY and value:
            month = EPOCH + timedelta(seconds=start)
            busy[f"{label}:{value}"] = min(month, busy.get(f"{label}:{value}", month))
        elif not calls:
            emptied.add((scope, label, span, start))
    if busy:
        await _aim(query, busy, "coverage.goal > excluded.goal")
    for part in emptied:
        await query(
            f"delete from rollups where scope = $1 and label = $2 and span = $3 and start = $4 and {IS_ZERO}", *part
        )
    for scope in {scope for scope, *_ in emptied if scope.partition(":")[0] in OWNERS}:
        await query(_DROP_EMPTY_SCOPE, scope)
    return len(rows)


async def _aim(query: Query, goals: dict[str, datetime], replaces_if: str) -> None:
    """Set the moment from which each scope should cover calls. `replaces_if` says when an earlier goal yields."""
    given = Parameters([_END])
    rows = ", ".join(f"({given.place(scope)}, $1, {given.place(goal)})" for scope, goal in goals.items())
    await query(f"{_AIM.format(rows)} where {replaces_if}", *given)
