"""Transactions that see several nodes as one database.

Citus passes `repeatable read` on, but each node takes its snapshot when it is first asked. So a transaction may see a
commit on some of its nodes only, or look for a moved shard's rows in a snapshot from before they arrived.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import asyncpg

from tillbook.db.citus import locks, outages
from tillbook.db.citus.hashing import hash_of, possible_homes
from tillbook.db.database import PATIENCE
from tillbook.db.lanes import LONG_QUERY_CONNECTIONS, PAGE_CONNECTIONS
from tillbook.db.postgres.failures import FAILURES
from tillbook.db.postgres.pool import Pool, Seat
from tillbook.db.postgres.url import PostgresUrl
from tillbook.errors import Unavailable

T = TypeVar("T")
Shards = Sequence[asyncpg.Record]

# A second connection to a worker would have a snapshot of its own.
_ONE_CONNECTION_EACH = """
    set local citus.max_adaptive_executor_pool_size = 1; set local citus.max_cached_conns_per_worker = 1;
    set local citus.select_opens_transaction_block = on; set local citus.node_connection_timeout = '3s';
"""
_BEGIN_TO_ASK = f"begin isolation level read committed; {_ONE_CONNECTION_EACH}"
# Commits queue up behind this lock, so the server limits both the wait for it and the time for which it is kept.
_BEGIN_TO_LOCK = "begin; set local lock_timeout = '0.25s'; set local idle_in_transaction_session_timeout = '1s';"

_SHARDS = """
    select *, (select account from account_hashes where hash between lowest and highest order by hash limit 1)
    from (
        select cast(shardminvalue as integer) as lowest, cast(shardmaxvalue as integer) as highest, groupid, placementid
        from pg_dist_shard join pg_dist_placement using (shardid) where logicalrelid = cast('accounts' as regclass)
    ) as shards where coalesce($1 between lowest and highest, true) order by lowest
"""
"""Each shard, or the one with a hash, and an account in it. A move gives a shard a new `placementid`."""
_PREPARED_THERE = "select array(select gid from pg_prepared_xact()), count(*) from accounts where id = $1"

_PAUSE = 0.25
_WHILE_A_COMMIT_ENDS = (0.002, 0.01, 0.05)
_MOST_MOVES = 5


class ShardMoved(Unavailable):
    """What the transaction has read may be wrong."""


class Views:
    """Each transaction is begun and ended here, on the caller's connection. That must be closed after an error."""

    def __init__(self, url: PostgresUrl) -> None:
        self._beside = Pool(url, LONG_QUERY_CONNECTIONS + PAGE_CONNECTIONS)
        """A transaction's second connection, which sees the present and can let go of a lock early."""

    @asynccontextmanager
    async def snapshot(
        self,
        connection: asyncpg.Connection,
        settings: str,
        account: str | None = None,
        lock: str | None = locks.TO_SEE_ALL_NODES,
    ) -> AsyncIterator[None]:
        """Read all nodes as of one moment, or the coordinator and one account's worker. `settings` are `set local`s.

        The commits that `lock` keeps out are seen whole. Leaving raises `ShardMoved` if the reads cannot be trusted.
        """

        async def try_to_begin() -> bool:
            # This connects to the workers and shows that they answer, before anybody has to wait for the lock.
            if not await _try_to_finish_commits(connection, homes):
                return False
            if lock:
                return await self._beside.run(_try_under_lock, lock, begin_everywhere)
            await _begin(connection, settings, "read only")
            return True

        async def begin_everywhere() -> bool:
            if is_whole := await are_commits_whole(connection, homes):
                await _begin(connection, settings, "read only")
                await connection.execute("select count(*) from accounts where id = any($1::text[])", homes)
            return is_whole

        async def end() -> Shards:
            await connection.execute("commit")
            return await _shards(connection, account)

        homes = _homes(shards := await _shards(connection, account))
        await _keep_trying(connection, try_to_begin)
        async with _unless_moved(shards, end):
            yield

    @asynccontextmanager
    async def turn(self, connection: asyncpg.Connection, settings: str, table: str) -> AsyncIterator[None]:
        """Lock a table of the coordinator, see all that earlier turns wrote, and commit on all nodes or on none.

        Each node has one snapshot. They are not of one moment, so a batch on several nodes may be seen in part.
        """
        shards = await _shards(connection)
        await _begin(connection, settings)
        await connection.execute(f"lock table {table} in exclusive mode")
        await self._ask_beside(finish_commits)
        async with _unless_moved(shards, lambda: self._ask_beside(_shards)):
            yield
        # A shard that was written to cannot move before the commit. The locks come last, so that they are kept briefly.
        await connection.execute(f"{locks.TO_END_A_TURN} {locks.TO_SPAN_NODES} commit")

    async def close(self) -> None:
        await self._beside.close()

    async def _ask_beside(self, ask: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        async def run(seat: Seat) -> T:
            return await ask(await seat.connect())

        with suppress(*FAILURES):  # The connection may have died while idle.
            return await self._beside.run(run)
        return await self._beside.run(run)


def lock_for(queries: Sequence[str], account: str | None) -> str | None:
    """Return the least lock under which these queries agree. One account's own rows need none."""
    if account is None:
        return locks.TO_SEE_ALL_NODES
    return locks.TO_SEE_WHOLE_TURNS if any("rollups" in query for query in queries) else None


async def despite_moves(transact: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_MOST_MOVES):
        with suppress(ShardMoved):
            return await transact()
    return await transact()


async def finish_commits(connection: asyncpg.Connection) -> None:
    """Return once every worker has all that was committed before. The connection must not be in a transaction."""
    homes = _homes(await _shards(connection))
    await _keep_trying(connection, lambda: _try_to_finish_commits(connection, homes))
    await connection.execute("commit")


@asynccontextmanager
async def _unless_moved(before: Shards, read_again: Callable[[], Awaitable[Shards]]) -> AsyncIterator[None]:
    async def check() -> None:
        if [shard["placementid"] for shard in await read_again()] != [shard["placementid"] for shard in before]:
            raise ShardMoved("Citus moved a shard while it was being read. Retry when the rebalancer has finished.")

    try:
        yield
    except asyncpg.UndefinedTableError:  # The shard's old copy may have been dropped.
        await check()
        raise
    await check()


async def _keep_trying(connection: asyncpg.Connection, attempt: Callable[[], Awaitable[bool]]) -> None:
    """Make attempts, each in a transaction, and leave that of the first good one open."""
    try:
        async with asyncio.timeout(PATIENCE):
            await connection.execute(_BEGIN_TO_ASK)
            while not await attempt():
                await connection.execute(f"rollback; {_BEGIN_TO_ASK}")
                await asyncio.sleep(_PAUSE)
    except TimeoutError:
        raise Unavailable(
            "A worker of the database does not answer, or has not finished a commit. Retry shortly."
        ) from None


async def _try_under_lock(seat: Seat, lock: str, attempt: Callable[[], Awaitable[bool]]) -> bool:
    """Say whether the attempt was good, and had the lock from its start to its end."""

    async def try_to(sql: str) -> bool:
        try:
            await beside.execute(sql)
        except FAILURES:
            seat.drop()
            return False
        return True

    beside = await seat.connect()
    if not await try_to(_BEGIN_TO_LOCK + lock):
        return False
    is_good = await attempt()
    return await try_to("commit") and is_good


async def _begin(connection: asyncpg.Connection, settings: str, access: str = "") -> None:
    """Begin, without taking a snapshot. One message also ends the transaction before, so a pooler keeps the session."""
    await connection.execute(
        f"{'commit;' if connection.is_in_transaction() else ''} begin isolation level repeatable read {access};"
        f"{_ONE_CONNECTION_EACH} set local citus.propagate_set_commands = 'local'"
    )
    await connection.execute(settings)  # Citus passes on the whole message.


async def _try_to_finish_commits(connection: asyncpg.Connection, homes: Sequence[str]) -> bool:
    """A worker that failed between a commit's two phases waits for Citus, which looks only once a minute."""
    is_whole = await are_commits_whole(connection, homes)
    if not is_whole and await connection.fetchval(outages.MAY_RECOVER):
        await connection.execute("commit; select recover_prepared_transactions()")
    return is_whole


async def are_commits_whole(connection: asyncpg.Connection, homes: Sequence[str]) -> bool:
    """Say whether these homes' workers have finished what the coordinator had committed when this was called."""

    async def prepared() -> set[str]:
        return {name for names, _ in await connection.fetchmany(_PREPARED_THERE, zip(homes)) for name in names}

    if unfinished := await prepared():
        committed = await connection.fetch("select gid from pg_dist_transaction where gid = any($1)", unfinished)
        unfinished = {name for (name,) in committed}
    for pause in _WHILE_A_COMMIT_ENDS:
        if unfinished:
            await asyncio.sleep(pause)
            unfinished &= await prepared()
    return not unfinished


async def _shards(connection: asyncpg.Connection, account: str | None = None) -> Shards:
    return await connection.fetch(_SHARDS, None if account is None else hash_of(account))


def _homes(shards: Shards) -> list[str]:
    """Return an id that leads to each worker. No made-up one may lead to a shard that was split off for one account."""
    homes = {shard["groupid"]: shard["account"] for shard in shards if shard["account"] is not None}
    groups = {shard["groupid"] for shard in shards}
    for home in possible_homes():
        if len(homes) == len(groups):
            break
        for shard in shards:
            if shard["lowest"] <= hash_of(home) <= shard["highest"]:
                homes.setdefault(shard["groupid"], home)
    return list(homes.values())
