"""Copying a ledger to PostgreSQL or Citus: one snapshot, streamed into one transaction."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import asyncpg
from msgspec import Struct

from tillbook.core.journal.records import CHARGE_ID
from tillbook.db.citus import layout
from tillbook.db.database import Progress
from tillbook.db.migrations import VERSION_TABLE, pending
from tillbook.db.postgres.schema import find_ledger
from tillbook.db.records import EPOCH, MICROSECOND
from tillbook.errors import IncompatibleDatabase, InvalidRequest
from tillbook.payments.restores.queries import TABLE_OID, RestoreQueries
from tillbook.upkeep.audit import Audit
from tillbook.upkeep.direct import (
    Row,
    Transaction,
    migrate,
    opened,
    postgres_snapshot,
    postgres_transaction,
    sqlite_ledger,
)

_ROWS_AT_ONCE = 1000
_SHARE_OF_COPYING = 0.7
"""The part of the progress bar that copying fills. The audit fills the rest."""

_NOT_COPIED = (VERSION_TABLE, "writers", layout.SERVICE_RECEIPTS, *layout.DERIVED)
_SOURCE_COLUMNS = f"""
    select t.name, c.name from sqlite_master as t, pragma_table_xinfo(t.name) as c
    where t.type = 'table' and t.name not glob 'sqlite_*' and t.name <> '{VERSION_TABLE}'
        and c.name <> '{CHARGE_ID.stored_in}'
"""
_IS_A_LEDGERS_COLUMN = f"""relkind = 'r' and attnum > 0 and not attisdropped
    and relnamespace = (select relnamespace from pg_class where oid = '{VERSION_TABLE}'::regclass)"""
# Not `information_schema`: the driver would look its types up, which takes many seconds on Citus.
_TARGET_COLUMNS = f"""
    select relname, attname, typname
    from pg_class as c join pg_attribute on attrelid = c.oid join pg_type as t on t.oid = atttypid
    where {_IS_A_LEDGERS_COLUMN}
"""
_POSTGRES_COLUMNS = f"""
    select relname, attname from pg_class as c join pg_attribute on attrelid = c.oid
    where {_IS_A_LEDGERS_COLUMN} and relname not in ({", ".join(map(repr, _NOT_COPIED))})
"""
_FROM_SQLITE: dict[str, Callable[[int], object]] = {"bool": bool, "timestamptz": lambda us: EPOCH + us * MICROSECOND}


class Copied(Struct, frozen=True):
    rows: dict[str, int]
    """The number of rows copied, by table."""
    left_out: list[str]
    """Tables of the source that are not Tillbook's."""
    source_changed: bool
    """True if the source was written to after the snapshot. The target lacks those writes."""
    audit: Audit


async def copy_to_postgres(path: Path, url: str, progress: Progress) -> Copied:
    """Move a SQLite ledger. It is upgraded first."""
    with sqlite_ledger(path) as source:
        await migrate(str(path))
        await migrate(url)
        async with postgres_transaction(url) as target:
            source.execute("begin")
            tables, left_out = _match(source.execute(_SOURCE_COLUMNS).fetchall(), await target.fetch(_TARGET_COLUMNS))
            version = source.execute("pragma data_version").fetchall()
            await _claim(target, tables)
            counts = {table: source.execute(f'select count(*) from "{table}"').fetchone()[0] for table in tables}
            advance = _advancing(progress, counts)
            for table, types in tables.items():
                rows = _converted(source, table, types, advance)
                await target.copy_records_to_table(table, columns=list(types), records=rows)
            audit = await _finish(Transaction(source), target, tables)
            await target.execute("commit")
        source.rollback()
        return Copied(counts, left_out, source.execute("pragma data_version").fetchall() != version, audit)


async def move_between_postgres(source_url: str, url: str, progress: Progress) -> Copied:
    """Move a PostgreSQL ledger. It is upgraded first."""
    await _format_of(source_url)  # Or a mistyped source would be made into a ledger.
    async with opened(source_url) as database:
        script = await RestoreQueries(database).moving(datetime.now(UTC))
    return await copy_between_postgres(source_url, url, script, progress)


async def copy_between_postgres(source_url: str, url: str, script: str, progress: Progress) -> Copied:
    """Copy one snapshot, and run a script on the copy before anyone can see it. The source is only read."""
    if pending("postgres", await _format_of(source_url)):
        raise IncompatibleDatabase("The source has an older format. Restore a dump of it, upgrade that, and copy it.")
    await migrate(url)
    async with postgres_transaction(url) as target:
        async with postgres_snapshot(source_url) as source:
            tables, left_out = _match(await source.fetch(_POSTGRES_COLUMNS), await target.fetch(_TARGET_COLUMNS))
            await _claim(target, tables)
            parts = {table: table for table in tables}
            if await layout.is_sharded(source):
                parts[layout.SERVICE_RECEIPTS] = "receipts"
            versions, counts = await _versions(source, parts), dict.fromkeys(tables, 0)
            for part, (rows, _) in versions.items():
                counts[parts[part]] += rows
            advance = _advancing(progress, counts)
            await source.execute("set local datestyle = iso")
            for part, table in parts.items():
                await _pipe(source, part, target, table, list(tables[table]), advance)
            await target.execute(script)
            audit = await _finish(Transaction(source), target, tables)
        await target.execute("commit")
    async with postgres_transaction(source_url) as source:
        return Copied(counts, left_out, await _versions(source, parts) != versions, audit)


async def _format_of(url: str) -> int:
    async with postgres_transaction(url) as source:
        if not await find_ledger(source):
            raise IncompatibleDatabase("The source is not a Tillbook ledger.")
        version: int = await source.fetchval(f"select max(version) from {VERSION_TABLE}")
        return version


async def _versions(source: asyncpg.Connection, tables: Collection[str]) -> dict[str, Row]:
    """Count each table's rows, and add up the ids of the transactions that wrote them. Any write changes that."""
    sql = 'select count(*), sum(cast(cast(xmin as text) as bigint)) from "{}"'
    return {table: tuple((await source.fetch(sql.format(table)))[0]) for table in tables}


async def _pipe(
    source: asyncpg.Connection,
    part: str,
    target: asyncpg.Connection,
    table: str,
    columns: list[str],
    advance: Callable[[int], None],
) -> None:
    """Pass rows on as text. A cursor would first gather a whole table on a Citus coordinator."""
    chunks: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def read() -> None:
        await source.copy_from_table(part, columns=columns, output=chunks.put)
        await chunks.put(b"")

    async def received() -> AsyncIterator[bytes]:
        while chunk := await chunks.get():
            yield chunk
            advance(chunk.count(b"\n"))

    try:
        async with asyncio.TaskGroup() as both:
            both.create_task(read())
            both.create_task(target.copy_to_table(table, columns=columns, source=received()))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def _advancing(progress: Progress, counts: dict[str, int]) -> Callable[[int], None]:
    done, total = 0, sum(counts.values())

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        progress(_SHARE_OF_COPYING * done / total)

    return advance


async def _claim(target: asyncpg.Connection, tables: Collection[str]) -> None:
    """Lock the target's tables, which must be empty. Looking first spares a live ledger the lock."""
    for is_locked in (False, True):
        if is_locked:
            await target.execute(f"lock table {_quoted(tables)} in exclusive mode")
        for table in tables:
            if await target.fetchval(f'select exists (select 1 from "{table}")'):
                raise InvalidRequest(
                    f"The target is not empty: its table {table} has rows. Nothing was copied. "
                    "Give a new database or schema, on which no other command has been run."
                )


async def _finish(source: Transaction, target: asyncpg.Connection, tables: Collection[str]) -> Audit:
    """Make the copy ready to be committed, and prove it by the audit."""
    if await layout.is_sharded(target):
        await layout.fill(target)
    await target.execute(f"update restore_watch set table_oid = {TABLE_OID}")  # So that a dump is noticed.
    # Citus cannot analyze what every node has in the transaction that filled it. Those tables are small.
    await target.execute(f"analyze {_quoted([table for table in tables if table not in layout.EVERYWHERE])}")
    audit = await Transaction(target).audit()
    # A fault that the source has too must not keep a ledger from ever moving.
    if not audit.ok and (new := set(audit.problems) - set((await source.audit()).problems)):
        raise IncompatibleDatabase(f"The copy failed its audit, so nothing was kept. {min(new)}")
    return audit


def _quoted(names: Collection[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _match(source: list[Any], target: list[Any]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Return the target's column types for each table that both databases have, and the source's other tables."""
    types = {(table, column): sql_type for table, column, sql_type in target}
    left_out = {table for table, _ in source} - {table for table, _ in types}
    tables: dict[str, dict[str, str]] = {}
    for table, column in source:
        if (table, column) in types:
            tables.setdefault(table, {})[column] = types[table, column]
        elif table not in left_out:
            raise IncompatibleDatabase(f"The target's table {table} has no column {column}. Nothing was copied.")
    return tables, sorted(left_out)


def _converted(
    source: sqlite3.Connection, table: str, types: dict[str, str], advance: Callable[[int], None]
) -> Iterator[list[Any]]:
    conversions = [(i, _FROM_SQLITE[name]) for i, name in enumerate(types.values()) if name in _FROM_SQLITE]
    cursor = source.execute(f'select {_quoted(types)} from "{table}"')
    while rows := cursor.fetchmany(_ROWS_AT_ONCE):
        for row in map(list, rows):
            for i, convert in conversions:
                if row[i] is not None:
                    row[i] = convert(row[i])
            yield row
        advance(len(rows))
