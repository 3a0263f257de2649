"""PostgreSQL: any number of processes on one database, each account locked by its row."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

import asyncpg

from tillbook.db import migrations
from tillbook.db.citus import facts, layout, locks, steps, views
from tillbook.db.citus.cluster import Cluster
from tillbook.db.citus.reach import owners_in
from tillbook.db.database import PATIENCE, Assumptions, BatchWork, Progress, counted
from tillbook.db.lanes import LONG_QUERY_CONNECTIONS, PAGE_CONNECTIONS, in_slices, serves_calls, share_of
from tillbook.db.postgres import batches, sql
from tillbook.db.postgres.failures import FAILURES, SILENCE, reported
from tillbook.db.postgres.pool import Pool, Seat
from tillbook.db.postgres.schema import cannot_create, check_new_ledger_is_meant, find_ledger
from tillbook.db.postgres.url import PostgresUrl
from tillbook.db.table import Changes, Record, Table
from tillbook.errors import InvalidRequest

T = TypeVar("T")

_MIGRATION_LOCK = int.from_bytes(b"tillbook")
# Stale statistics must not turn a join of two large tables into a nested loop.
_SNAPSHOT_SETTINGS = "set local jit = off; set local enable_nestloop = off"
_FOR_A_MIGRATION = """
    select set_config(name, '0', true) from pg_settings
    where name in ('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout');
    do $$ begin perform set_config('client_connection_check_interval', '1s', true);
    exception when invalid_parameter_value then null; end $$
"""
"""A role's time limits would end a long migration every time. The check frees the tables soon after its process is
killed, on the systems that have it."""
_BEFORE_A_FACT_CHANGES = sql.TURN_SETTINGS + locks.TO_SPAN_NODES

log = logging.getLogger("tillbook")


class Postgres:
    dialect: migrations.Dialect = "postgres"
    has_row_locks = True

    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self.cluster: Cluster | None = None
        self._views: views.Views | None = None
        self._main = Pool(url, 2, **sql.BATCH_SETTINGS, lock_timeout=f"{PATIENCE / 3}s")
        # Waiters give up their seat now and then, so that a few stuck accounts cannot keep all of them.
        self._side = Pool(url, 4, **sql.BATCH_SETTINGS, lock_timeout="0.25s")
        self._unlocked = Pool(url, 1, **sql.BATCH_SETTINGS, lock_timeout=f"{PATIENCE / 3}s")
        self._calls = Pool(url, 2)
        self._pages = Pool(url, PAGE_CONNECTIONS)
        self._long_queries = Pool(url, LONG_QUERY_CONNECTIONS)

    @property
    def _reads(self) -> Pool:
        return self._calls if serves_calls() else self._pages

    async def migrate(self, mend_data: migrations.MendData) -> None:
        async def migrate(connection: asyncpg.Connection) -> None:
            if migrations.pending("postgres", version := await _version(connection, await find_ledger(connection))):
                migrations.announce(version)
                await _upgrade(connection, mend_data)
            if not self.cluster and await layout.is_sharded(connection):
                if await layout.has_workers(connection):
                    await layout.check_node(connection)
                    self._views = views.Views(self._url)
                if await layout.unplaced(connection):
                    await _distribute_again(connection)
                self.cluster = Cluster(self._url, self.rows, await layout.has_citus(connection))

        await self._run(self._reads, migrate, (), None)
        if self.cluster:
            await self.cluster.read_placements()

    async def transact(self, batch: BatchWork, *, wait: bool) -> None:
        pool = self._side if wait else self._main if batch.takes_locks else self._unlocked
        await pool.run(batches.transact, batch, wait)

    async def write_if(self, assumed: Assumptions, changes: Changes) -> bool:
        return await self._main.run(batches.write_if, assumed, changes)

    async def select(self, table: Table[Record], clause: str, *parameters: object) -> list[Record]:
        query = f"select {table.postgres.sql} from {table.name} {clause}"
        rows = await self._fetch(query, parameters)
        return await in_slices(partial(table.postgres.decode, table.record), rows)

    async def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        rows = await self._fetch(sql, parameters)
        return await in_slices(whole, rows)

    def _routed(self, sql: str) -> str:
        return steps.routed(sql) if self.cluster else sql

    async def insert(self, table: Table[Record], *records: Record) -> bool:
        statement, parameters = sql.insert(table, records)
        return bool(await self.execute(statement, *parameters))

    async def execute(self, sql: str, *parameters: object) -> int:
        sql = self._routed(sql)

        async def execute(connection: asyncpg.Connection) -> str:
            if not (self.cluster and facts.may_be_changed_by(sql)):
                return await connection.execute(sql, *parameters)
            async with connection.transaction(isolation="read_committed"):
                await connection.execute(_BEFORE_A_FACT_CHANGES)
                status = await connection.execute(sql, *parameters)
                await facts.refresh(connection)
                return status

        return int((await self._run(self._reads, execute, self._owners(sql, parameters))).split()[-1])

    async def snapshot(
        self, queries: Sequence[str], *parameters: object, progress: Progress | None = None, account: str | None = None
    ) -> list[list[tuple[Any, ...]]]:
        async def read(connection: asyncpg.Connection) -> list[list[asyncpg.Record]]:
            if self._views:
                view = self._views.snapshot(connection, _SNAPSHOT_SETTINGS, account, views.lock_for(queries, account))
            else:
                view = _one_view(connection, _SNAPSHOT_SETTINGS, is_read_only=True)
            async with view:
                return [
                    await connection.fetch(self._routed(query), *parameters) for query in counted(queries, progress)
                ]

        owners = None if account is None else [account]
        answers = await views.despite_moves(partial(self._run, self._long_queries, read, owners, None))
        return [await in_slices(whole, rows) for rows in answers]

    async def take_turn(self, table: str, work: Callable[[migrations.Query], Coroutine[Any, Any, bool]]) -> bool:
        async def run(connection: asyncpg.Connection) -> bool:
            if self._views:
                turn = self._views.turn(connection, sql.TURN_SETTINGS, table)
            else:  # The view is taken by the first query, and so after the lock.
                turn = _one_view(connection, f"{sql.TURN_SETTINGS} lock table {table} in exclusive mode")
            async with turn:
                return await work(connection.fetch)

        return await views.despite_moves(partial(self._run, self._pages, run, None))

    async def time(self) -> datetime:
        now: datetime = (await self.rows("select clock_timestamp()"))[0][0]
        return now

    async def check_writable(self) -> None:
        await self.execute("delete from trial_writes where false")

    async def tidy(self) -> None:
        await self.execute("delete from writers where used_at < now() - interval '1 day'")

    async def shred(self) -> None:
        """Leave it to autovacuum. Only `vacuum full` does more, and that locks each table."""

    async def close(self) -> None:
        for pool in (self._main, self._side, self._unlocked, self._calls, self._pages, self._long_queries):
            await pool.close()
        if self.cluster:
            await self.cluster.close()
        if self._views:
            await self._views.close()

    def _owners(self, sql: str, parameters: Sequence[object]) -> Sequence[str] | None:
        return owners_in(sql, parameters) if self.cluster else ()

    def _fetch(self, sql: str, parameters: Sequence[object]) -> Awaitable[list[asyncpg.Record]]:
        owners = self._owners(sql, parameters)
        return self._run(self._reads, lambda connection: connection.fetch(self._routed(sql), *parameters), owners)

    async def _run(
        self,
        pool: Pool,
        work: Callable[[asyncpg.Connection], Awaitable[T]],
        owners: Sequence[str] | None,
        seconds: float | None = SILENCE,
    ) -> T:
        """Run work that is safe to repeat. A connection may have died while idle, so the work gets two tries.

        On a cluster, the work needs the workers of `owners`, or all workers.
        """

        async def try_twice(seat: Seat) -> T:
            try:
                return await work(await seat.connect())
            except FAILURES:
                seat.drop()
                return await work(await seat.connect())

        try:
            async with asyncio.timeout(seconds) as limit:
                with self.cluster.reading(limit, owners) if self.cluster else nullcontext():
                    async with share_of(pool, pool.size):
                        return await pool.run(try_twice)
        except FAILURES as error:
            if isinstance(error.__cause__, OverflowError):  # A parameter is past what UTC or a bigint can hold.
                raise InvalidRequest("A time or a number is out of range.") from None
            raise reported(error) from error


def whole(row: Iterable[Any]) -> tuple[Any, ...]:
    """Turn a row's decimals into integers. PostgreSQL's sums of integers are decimals."""
    return tuple(int(value) if isinstance(value, Decimal) else value for value in row)


@asynccontextmanager
async def _one_view(connection: asyncpg.Connection, set_up: str, *, is_read_only: bool = False) -> AsyncIterator[None]:
    async with connection.transaction(isolation="repeatable_read", readonly=is_read_only):
        await connection.execute(set_up)
        yield


async def _upgrade(connection: asyncpg.Connection, mend_data: migrations.MendData) -> None:
    async with connection.transaction(isolation="read_committed"):
        await connection.execute(_FOR_A_MIGRATION)
        await connection.execute(f"select pg_advisory_xact_lock({_MIGRATION_LOCK})")
        if schema := await find_ledger(connection):
            await connection.execute(f"set local search_path = {schema}")
        else:
            await check_new_ledger_is_meant(connection)
        if not (script := migrations.pending("postgres", version := await _version(connection, schema))):
            return
        was_sharded = bool(schema) and await layout.is_sharded(connection)
        if is_distributed := (was_sharded or not schema) and await layout.has_workers(connection):
            await layout.begin_sharding(connection)
        try:
            await (layout.run_migrations(connection, script) if was_sharded else connection.execute(script))
        except asyncpg.DuplicateTableError as error:
            raise migrations.name_clash(error) from None
        except (asyncpg.InvalidSchemaNameError, asyncpg.InsufficientPrivilegeError) as error:
            raise cannot_create(error) from None
        await mend_data("postgres", version, connection.fetch)
        if version and not was_sharded:  # Autovacuum would not look at new columns until many rows had changed.
            await connection.execute("analyze accounts, charges, entries, holds")
        if is_distributed and not was_sharded:
            await layout.shard(connection)
        if is_distributed:
            await layout.distribute(connection)


async def _distribute_again(connection: asyncpg.Connection) -> None:
    async with connection.transaction(isolation="read_committed"):
        await connection.execute(f"select pg_advisory_xact_lock({_MIGRATION_LOCK})")
        if await layout.unplaced(connection):
            log.warning("The ledger's tables are on the Citus coordinator, and are being moved to the workers.")
            await layout.begin_sharding(connection)
            await layout.distribute(connection)


async def _version(connection: asyncpg.Connection, schema: str | None) -> int:
    return await connection.fetchval(f"select max(version) from {schema}.{migrations.VERSION_TABLE}") if schema else 0
