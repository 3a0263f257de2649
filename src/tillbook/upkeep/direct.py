"""Long transactions on a connection of their own. They block the event loop, so servers must not use them."""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any, cast

import asyncpg

from tillbook.db.citus import layout
from tillbook.db.citus.steps import routed
from tillbook.db.citus.views import Views
from tillbook.db.connect import database_at
from tillbook.db.database import PATIENCE, Database
from tillbook.db.migrations import VERSION_TABLE
from tillbook.db.postgres.database import whole
from tillbook.db.postgres.failures import FAILURES, reported
from tillbook.db.postgres.pool import Seat
from tillbook.db.postgres.url import PostgresUrl
from tillbook.db.sqlite.database import for_sqlite
from tillbook.db.sqlite.thread import SqliteThread
from tillbook.errors import IncompatibleDatabase, Unavailable
from tillbook.upkeep.audit import Audit, audit
from tillbook.upkeep.model_names import mend_data

Row = tuple[Any, ...]

# Stale statistics must not turn a join of two large tables into a nested loop.
_SETTINGS = f"""
    set local jit = off; set local enable_nestloop = off; set local lock_timeout = '{PATIENCE}s';
    set local cursor_tuple_fraction = 1;
"""


class Transaction:
    """A transaction on either database. Its SQL is written once, with `$1` for parameters."""

    def __init__(self, connection: sqlite3.Connection | asyncpg.Connection) -> None:
        self.connection = connection
        self.has_row_locks = not isinstance(connection, sqlite3.Connection)

    async def stream(self, sql: str, *parameters: object) -> AsyncIterator[Row]:
        """Yield a query's rows. The caller must read them to the end before it starts another query."""
        if isinstance(self.connection, sqlite3.Connection):
            for row in self.connection.execute(for_sqlite(sql), parameters):
                yield row
        else:
            # The driver's own cursor would leave a prepared statement behind on a pooler's connection.
            await self.connection.execute(f"declare streamed no scroll cursor for {sql}", *parameters)
            while records := await self.connection.fetch("fetch 1000 from streamed"):
                for record in records:
                    yield whole(record)
            await self.connection.execute("close streamed")

    async def rows(self, sql: str, *parameters: object) -> list[Row]:
        if isinstance(self.connection, sqlite3.Connection):
            return [row async for row in self.stream(sql, *parameters)]
        return list(map(whole, await self.connection.fetch(routed(sql), *parameters)))

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if isinstance(self.connection, sqlite3.Connection):
            self.connection.executemany(for_sqlite(sql), rows)
        elif rows:
            await self.connection.executemany(sql, rows)

    async def is_on_citus(self) -> bool:
        return not isinstance(self.connection, sqlite3.Connection) and await _is_on_citus(self.connection)

    async def snapshot(self, queries: Sequence[str], *parameters: object, **_: object) -> list[list[Row]]:
        return [await self.rows(sql, *parameters) for sql in queries]

    async def audit(self) -> Audit:
        """Audit what this transaction sees, committed or not. An audit needs no more of a database than this."""
        return await audit(cast(Database, self))


@contextmanager
def sqlite_ledger(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a connection that can only read."""
    try:
        uri = f"{path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=PATIENCE, isolation_level=None)) as connection:
            if not connection.execute("select 1 from sqlite_master where name = ?", [VERSION_TABLE]).fetchall():
                raise IncompatibleDatabase(f"{path} is not a Tillbook ledger.")
            connection.executescript("pragma synchronous = full; pragma fullfsync = on; pragma query_only = on")
            yield connection
    except sqlite3.DatabaseError as error:
        raise Unavailable(f"SQLite failed while working on {path}: {error}.") from error


@contextmanager
def sqlite_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a transaction that keeps the turn to write until it closes. Whatever is not committed is rolled back."""
    writer = SqliteThread(path)
    try:
        with writer.turn_to_write(), sqlite_ledger(path) as connection:
            connection.executescript("pragma query_only = off; begin immediate")
            yield connection
    finally:
        writer.disconnect()


@asynccontextmanager
async def postgres_transaction(url: str) -> AsyncIterator[asyncpg.Connection]:
    """Open a transaction. Whatever is not committed is rolled back."""
    async with _connected(url) as (connection, settings):
        await connection.transaction(isolation="read_committed").start()
        if await layout.has_workers(connection):
            await layout.use_one_connection_a_worker(connection)
            await connection.execute("set local citus.propagate_set_commands = 'local'")
        await connection.execute(settings)
        yield connection


@asynccontextmanager
async def postgres_snapshot(url: str) -> AsyncIterator[asyncpg.Connection]:
    """Open a transaction that sees one moment, on all nodes."""
    async with _connected(url) as (connection, settings):
        if await _is_on_citus(connection):
            views = Views(PostgresUrl(url))
            try:
                async with views.snapshot(connection, settings):
                    yield connection
            finally:
                await views.close()
        else:
            await connection.transaction(isolation="repeatable_read", readonly=True).start()
            await connection.execute(settings)
            yield connection


@asynccontextmanager
async def _connected(url: str) -> AsyncIterator[tuple[asyncpg.Connection, str]]:
    """Give a connection, and the settings for its transaction."""
    seat = Seat(PostgresUrl(url), {})
    try:
        connection = await seat.connect()
        yield connection, _SETTINGS + ("set local synchronous_commit = on" if seat.commits_lazily else "")
    except FAILURES as error:
        raise reported(error) from error
    finally:
        seat.drop()


@asynccontextmanager
async def opened(url: str) -> AsyncIterator[Database]:
    """Open a database in the newest format, without storing a price book as a ledger would."""
    database = database_at(url)
    try:
        await database.migrate(mend_data)
        yield database
    finally:
        await database.close()


async def migrate(url: str) -> None:
    async with opened(url):
        pass


async def _is_on_citus(connection: asyncpg.Connection) -> bool:
    return await layout.is_sharded(connection) and await layout.has_workers(connection)
