"""Setting wrong counters right. One snapshot finds the accounts, and each is then counted again under its lock."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from operator import sub
from typing import Any, cast

from msgspec import Struct

from tillbook.core.budgets.records import period_of, window_of
from tillbook.core.calls.records.rollups import FIGURES, MONTH_COSTS
from tillbook.core.calls.rollups.layout import add_to_rollups
from tillbook.core.journal.records import ROW_COUNTS
from tillbook.db.citus import facts, layout
from tillbook.db.database import Database
from tillbook.db.records import EPOCH, MICROSECOND, SERVICE, as_time
from tillbook.db.urls import sqlite_path
from tillbook.statements.month_end import running_totals
from tillbook.upkeep import journal_sql, rollup_sql
from tillbook.upkeep.audit import Audit, cluster_checks
from tillbook.upkeep.audit.checks import OF_CHARGES
from tillbook.upkeep.counters import COUNTERS, EVERY_ACCOUNT, WRONG, Counter, tally_parts
from tillbook.upkeep.direct import (
    Row,
    Transaction,
    migrate,
    postgres_snapshot,
    postgres_transaction,
    sqlite_ledger,
    sqlite_transaction,
)

_ONE_ACCOUNT = "= $1"
_SERVICE_LOCK = int.from_bytes(b"recount")
_TURN_FOR_OTHERS = 0.005

_ADD_TO_TALLY = """
    insert into tallies (series, period, subject, account, shard, spent, held, notified, refused_at, leased)
    values ($1, $2, $3, $4, 0, $5, $6, 0, 0, $7) on conflict (series, period, subject, account, shard)
    do update set spent = tallies.spent + excluded.spent, held = tallies.held + excluded.held,
        leased = tallies.leased + excluded.leased
"""
_ADD_TO_COUNTS = f"insert into row_counts ({ROW_COUNTS.postgres.sql}) values ($1, $2, $3) {ROW_COUNTS.on_conflict}"
_ADD_TO_COSTS = f"""
    insert into month_costs ({MONTH_COSTS.postgres.sql}) values ($1, $2, $3, $4, $5) {MONTH_COSTS.on_conflict}
"""
_ROLLUP_TYPES = ("text", "text", "bigint", "bigint", "text", "boolean", *("bigint" for _ in FIGURES))
_ADD_TO_ROLLUP = add_to_rollups(
    "select " + ", ".join(f"cast(${number} as {sql_type})" for number, sql_type in enumerate(_ROLLUP_TYPES, 1))
)


class Change(Struct, frozen=True):
    account: str | None
    """The account's id, or `None` for the whole service."""
    counter: str
    item: str | int | None
    """The grant, charge, payment or tally that the counter belongs to."""
    before: Any
    after: Any


async def rebuild(
    url: str, changed: Callable[[Change], None], progress: Callable[[float], None], *, dry_run: bool = False
) -> Audit | None:
    """Mend the counters, and report each change once committed. A dry run rolls each back, and ends with no audit."""
    await migrate(url)
    first_wrong: dict[str, int] = {}
    async with _snapshot(url) as view:
        for position, wrong in enumerate(WRONG.values()):
            async for account, *_ in view.stream(wrong):
                first_wrong.setdefault(account, position)
            progress(position / len(COUNTERS) / 2)
        for owner in (None, SERVICE):
            for account, *_ in await _wrong_tallies(view, owner):
                first_wrong.setdefault(account, len(COUNTERS))
    # The service's tallies come last, since they add up every account's charges.
    for done, account in enumerate(sorted(first_wrong, key=lambda id: (id == SERVICE, id)), 1):
        async with _locked(url, account, commit=not dry_run) as transaction:
            changes = [
                c for counter in COUNTERS[first_wrong[account] :] for c in await _mend(transaction, account, counter)
            ]
            async with _steady(url, transaction, account) as view:
                wrong_tallies = await _wrong_tallies(view, account)
            changes += await _mend_tallies(transaction, account, wrong_tallies)
            await transaction.rows("update accounts set version = 0 where id = $1", account)
        for change in changes:
            changed(change)
        progress(0.5 + done / len(first_wrong) / 4)
        await asyncio.sleep(_TURN_FOR_OTHERS)
    async with _snapshot(url) as view:
        # Where a charge is damaged, the rollups may be all that is left of its true cost.
        wrong_rollups = rollup_sql.wrong_rollups(is_cluster=await view.is_on_citus())
        is_wrong = await _finds(view, wrong_rollups, rollup_sql.WRONG_COSTS)
        must_mend = is_wrong and not await _finds(view, *OF_CHARGES.values())
    if must_mend:
        async with _locked(url, SERVICE, commit=not dry_run) as transaction:
            changes = await _mend_rollups(url, transaction)
        for change in changes:
            changed(change)
    await _mend_what_reports_start_from(url, changed, commit=not dry_run)
    await _mend_what_a_cluster_copies(url, changed, commit=not dry_run)
    if dry_run:
        return None
    async with _snapshot(url) as view:
        return await view.audit()


async def _mend_what_reports_start_from(url: str, changed: Callable[[Change], None], *, commit: bool) -> None:
    """Mend the counts of rows, and drop wrong subtotals and running totals, which the next report makes again."""
    async with _snapshot(url) as view:
        wrong = f"{journal_sql.WRONG_SUBTOTALS} union all {journal_sql.STRAY_SUBTOTALS}"
        accounts = sorted({account async for account, _ in view.stream(wrong)})
        mends = [(account, "subtotals", "delete from subtotals where account = $1", [account]) for account in accounts]
        are_counts_wrong = await _finds(view, journal_sql.WRONG_COUNTS)
        totals = running_totals.Check(cast(Database, view))
        if totals.problems(await view.snapshot(totals.queries)):
            mends.append((SERVICE, "running_totals", running_totals.DROP, []))
    if are_counts_wrong:
        async with _locked(url, SERVICE, commit=commit) as transaction:
            async with _steady(url, transaction, SERVICE) as view:
                missing = await view.rows(journal_sql.MISSING_COUNTS)
            await transaction.execute_many(_ADD_TO_COUNTS, missing)
        changed(Change(None, "row_counts", "", "wrong", "counted again"))
    for account, table, sql, parameters in mends:
        async with _locked(url, account, commit=commit) as transaction:
            await transaction.rows(sql, *parameters)
        changed(Change(account or None, table, "", "wrong", "counted again"))


async def _mend_what_a_cluster_copies(url: str, changed: Callable[[Change], None], *, commit: bool) -> None:
    async with _snapshot(url) as view:
        if not await cluster_checks.is_cluster(cast(Database, view)):
            return
        checks = cluster_checks.OF_RECORDS.items()
        wrong = [
            table
            for table in ("account_hashes", facts.TABLE)
            if await _finds(view, *(sql for message, sql in checks if f"the table {table}" in message))
        ]
    if wrong:
        async with postgres_transaction(url) as connection:
            await layout.fill(connection)
            await connection.execute("commit" if commit else "rollback")
    for table in wrong:
        changed(Change(None, table, "", "wrong", "counted again"))


async def _finds(view: Transaction, *checks: str) -> bool:
    return any([await view.rows(f"{check} limit 1") for check in checks])


async def _mend(transaction: Transaction, account: str, counter: Counter) -> list[Change]:
    table, column, key, wrong = counter
    row = f"account = $2 and {key} = $3" if key else "id = $2"
    changes = []
    for _, item, before, after in await transaction.rows(wrong.format(chosen=_ONE_ACCOUNT), account):
        which = (account, item) if key else (account,)
        if await transaction.rows(f"update {table} set {column} = $1 where {row} returning 1", after, *which):
            if column == "due_at":
                before, after = as_time(before), as_time(after)
            changes.append(Change(account, f"{table}.{column}", item if key else None, before, after))
    return changes


async def _mend_rollups(url: str, transaction: Transaction) -> list[Change]:
    if not isinstance(transaction.connection, sqlite3.Connection):
        await transaction.rows("lock table coverage in exclusive mode")
    async with _steady(url, transaction, SERVICE) as view:
        missing_rollups = rollup_sql.missing_rollups(is_cluster=await view.is_on_citus())
        rollups, costs = await view.snapshot([missing_rollups, rollup_sql.MISSING_COSTS])
    await transaction.execute_many(_ADD_TO_ROLLUP, [row[1:] for row in rollups])
    await transaction.execute_many(_ADD_TO_COSTS, sorted(costs))  # In the order of batches, so as not to deadlock.
    accounts, months = {row[0] for row in rollups}, {row[0] for row in costs}
    return [
        *(Change(account, "rollups", None, "wrong", "counted again") for account in sorted(accounts, key=str)),
        *(Change(None, "month_costs", month, "wrong", "counted again") for month in sorted(months)),
    ]


async def _mend_tallies(transaction: Transaction, account: str, wrong: list[Row]) -> list[Change]:
    changes = []
    for _, budget, series, period, subject, stored, right in wrong:
        await transaction.rows(_ADD_TO_TALLY, series, period, subject, account, *map(sub, right, stored))
        item = f"{budget}{subject and ' for '}{subject} from {EPOCH + period * 10**6 * MICROSECOND:%Y-%m-%d %H:%MZ}"
        for column, before, after in zip(("spent", "held", "leased"), stored, right, strict=True):
            if before != after:
                changes.append(Change(account or None, f"tallies.{column}", item, before, after))
    return changes


async def _wrong_tallies(transaction: Transaction, owner: str | None) -> list[Row]:
    """Return (account, budget, series, period, subject, stored sums, right sums), for one owner or every account."""
    is_sqlite = isinstance(transaction.connection, sqlite3.Connection)
    sql = tally_parts(_ONE_ACCOUNT if owner else EVERY_ACCOUNT, owner == SERVICE, is_sqlite)
    wrong: list[Row] = []
    # The windows of one subject of one budget at a time, so that memory does not grow with the ledger.
    windows: dict[Row, tuple[list[int], list[int]]] = {}
    current = None

    def compare() -> None:
        wrong.extend((*key, stored, right) for key, (stored, right) in sorted(windows.items()) if stored != right)
        windows.clear()

    async for row in transaction.stream(sql, *([owner] if owner else [])):
        account, budget, series, subject, window, timezone, quarter, period, *figures = row
        if current != (series, subject):
            compare()
            current = series, subject
        if is_counted := period is None:
            period = period_of(window_of(window, timezone, quarter)[0])
        sums = windows.setdefault((account, budget, series, period, subject), ([0, 0, 0], [0, 0, 0]))[is_counted]
        for position, figure in enumerate(figures):
            sums[position] += figure
    compare()
    return wrong


@asynccontextmanager
async def _snapshot(url: str) -> AsyncIterator[Transaction]:
    if path := sqlite_path(url):
        with sqlite_ledger(path) as file:
            file.execute("begin")
            yield Transaction(file)
    else:
        async with postgres_snapshot(url) as connection:
            yield Transaction(connection)


@asynccontextmanager
async def _steady(url: str, transaction: Transaction, account: str) -> AsyncIterator[Transaction]:
    """Give a view in which each query sees one moment. On Citus, one that reads several shards needs a snapshot."""
    if account == SERVICE and await transaction.is_on_citus():
        async with _snapshot(url) as view:
            yield view
    else:
        yield transaction


@asynccontextmanager
async def _locked(url: str, account: str, *, commit: bool) -> AsyncIterator[Transaction]:
    end = "commit" if commit else "rollback"
    if path := sqlite_path(url):
        with sqlite_transaction(path) as file:
            yield Transaction(file)
            file.execute(end)
    else:
        async with postgres_transaction(url) as connection:
            if account == SERVICE:
                # Traffic moves calls and tallies alike, so their difference stands. Only another rebuild must wait.
                await connection.execute(f"select pg_advisory_xact_lock({_SERVICE_LOCK})")
            else:
                await connection.execute("select from accounts where id = $1 for no key update", account)
            yield Transaction(connection)
            await connection.execute(end)
