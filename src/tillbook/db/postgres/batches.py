"""Committing a batch on PostgreSQL: under its accounts' locks, or in one statement that checks what it assumed."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

import asyncpg

from tillbook.core.accounts.records import ACCOUNTS
from tillbook.db.columns import to_json
from tillbook.db.database import PATIENCE, STALE, Assumptions, BatchWork, Retry
from tillbook.db.postgres import sql
from tillbook.db.postgres.failures import FAILURES, SILENCE, classified, reported
from tillbook.db.postgres.pool import Seat
from tillbook.db.table import Changes
from tillbook.errors import Unavailable

_IN_DOUBT = "PostgreSQL was lost during a commit, which may or may not have been stored."


async def transact(seat: Seat, batch: BatchWork, wait: bool) -> None:
    is_committing = False
    try:
        async with asyncio.timeout(SILENCE):
            connection = await seat.connect()
            await connection.execute(seat.begin)
            if not await _lock(connection, batch, wait):
                await connection.execute("rollback")
                return
            await _load(connection, batch)
            statement, values = sql.write(batch.assumed, batch.run())
            if is_written := await _write(connection, seat, statement, values):
                for statement, parameters in batch.follow_ups():
                    await connection.execute(statement, *parameters)
                is_committing = True
            await connection.execute("commit" if is_written else "rollback")
    except Exception as error:
        if is_committing and await did_commit(seat, _probe):
            return
        if isinstance(error, FAILURES):
            raise classified(error) from error
        raise
    if not is_written:
        raise Retry(STALE)


async def write_if(seat: Seat, assumed: Assumptions, changes: Changes) -> bool:
    statement, values = sql.write(assumed, changes)
    is_committing = False
    try:
        async with asyncio.timeout(SILENCE):
            connection = await seat.connect()
            if is_committing := seat.is_prepared:
                return await _write(connection, seat, statement, values)
            await connection.execute(seat.begin)
            is_committing = await _write(connection, seat, statement, values)
            await connection.execute("commit")
            return is_committing
    except FAILURES as error:
        # An error that leaves the session open has undone the statement. A pooler's own errors say nothing of that.
        is_undone = seat.is_prepared and getattr(error, "severity_en", None) == "ERROR"
        if is_committing and not is_undone and await did_commit(seat, _probe):
            return True
        raise classified(error) from error


async def _lock(connection: asyncpg.Connection, batch: BatchWork, wait: bool) -> bool:
    """Lock the batch's accounts, and say whether any of them can be worked on."""
    # A new budget counts earlier calls, and may wait to lock everything, so it is left to a side connection.
    sidelined = set() if wait or batch.budget_owner is None else {batch.budget_owner}
    wanted = [id for id in batch.accounts if id not in sidelined]
    try:
        if wait and batch.locks_everything:
            await connection.execute(sql.LOCK_EVERYTHING)
        rows = await connection.fetch(sql.LOCK[wait] if batch.takes_locks else sql.READ_ACCOUNTS, wanted)
    except asyncpg.LockNotAvailableError:
        return False
    locked = [batch.cached_row(row[0], row[1]) or ACCOUNTS.postgres.decode(ACCOUNTS.record, row) for row in rows]
    if len(locked) == len(batch.accounts):
        batch.open(locked, rows[0][len(ACCOUNTS.postgres.types) :])
        return True
    missing = list(set(batch.accounts) - {account.id for account in locked})
    [(busy, *shared_facts)] = await connection.fetch(sql.EXISTING, missing)
    busy = sidelined.union(busy)
    batch.open(locked, shared_facts, busy)
    return len(busy) < len(batch.accounts)


async def _load(connection: asyncpg.Connection, batch: BatchWork) -> None:
    while needs := batch.needs():
        # Every process takes its locks in this order.
        lookups = tuple(sorted(needs, key=lambda lookup: (lookup.table.name, lookup.condition, lookup.top)))
        for lookup in lookups:
            if lookup.first:
                await connection.execute(lookup.first)
        tables = [lookup.table for lookup in lookups]
        asked = [[(lookup, key) for key in needs[lookup]] for lookup in lookups]
        keys = [to_json(part) for need in lookups for part in zip(*needs[need], strict=True)]
        rows = await connection.fetch(sql.load(lookups), *keys)
        batch.load([(asked[i][place], tables[i].postgres.decode(tables[i].record, row)) for i, place, row in rows])


async def _write(connection: asyncpg.Connection, seat: Seat, statement: str, values: list[object]) -> bool:
    """Write the changes. Even a batch of replays writes, so its commit waits until a standby has what it read."""
    seat.batches += 1
    return await connection.execute(statement, seat.name, seat.batches, *values) == "SELECT 1"


async def _probe(connection: asyncpg.Connection, writer: str, batch: int) -> bool:
    return bool(await connection.fetchval(sql.PROBE, writer, batch))


async def did_commit(
    seat: Seat,
    probe: Callable[[asyncpg.Connection, str, int], Awaitable[bool]],
    is_hopeless: Callable[[], bool] = lambda: False,
) -> bool:
    """Find out whether a commit in doubt was stored. Writing the seat's row waits for that transaction to end.

    The queue waits meanwhile, so a failed probe is not repeated if the transaction `is_hopeless`, and cannot end soon.
    """
    deadline, in_doubt = time.monotonic() + 2 * PATIENCE, seat.batches
    seat.batches += 1  # The probe uses up the next number.
    while True:
        seat.drop()
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                connection = await seat.connect()
                await connection.execute(seat.begin)
                has_committed = await probe(connection, seat.name, in_doubt)
                await connection.execute("commit")
                return has_committed
        except (*FAILURES, Unavailable) as error:
            cause = error if isinstance(error, Unavailable) else reported(error)
            if not cause.retryable:
                raise Unavailable(f"{_IN_DOUBT} Then {cause}", **vars(cause)) from error
            if time.monotonic() > deadline or is_hopeless():
                raise Unavailable(f"{_IN_DOUBT} Retry with the same idempotency key.") from error
            await asyncio.sleep(0.1)
