"""Noticing that a worker is down, so that work which needs it gives up its connection to work which does not.

Nothing is asked while all is well. Work that fails or is slow starts a watch, which lasts as long as the trouble.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from math import inf

import asyncpg

from tillbook.db.database import WORKER_DOWN, PartlyDown
from tillbook.db.forks import ForkAware, abandon
from tillbook.db.postgres.failures import FAILURES, SILENCE
from tillbook.db.postgres.pool import Pool, Seat
from tillbook.db.postgres.url import PostgresUrl
from tillbook.errors import TillbookError

_SLOW = 0.2
"""This is less than a batch waits for a lock, since the lock may be that of a commit which a crash left half done."""
_ASK_EVERY, _RECOVER_EVERY = 1.0, 5.0
_LONGEST_STEP = 3.0
"""A worker that falls silent just after the connection is made would otherwise stop the watch."""
# A connection that Citus has kept would wait for a silent worker without limit.
_SETTINGS = {"citus.max_cached_conns_per_worker": "0", "citus.node_connection_timeout": "2s"}
_WORKERS = """
    select groupid, nodename, nodeport from pg_dist_node where groupid <> 0 and isactive and noderole = 'primary'
"""
_LOST = (asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError)
MAY_RECOVER = "select has_function_privilege('recover_prepared_transactions()', 'execute')"

log = logging.getLogger("tillbook")


class Work:
    """A read or a batch that is under way. It is ended by its time limit if a worker that it needs goes down."""

    def __init__(self, down: dict[int, str], limit: asyncio.Timeout | None) -> None:
        self._down, self.limit = down, limit
        self._groups: set[int] = set()
        self.began = time.monotonic()

    def need(self, groups: Iterable[int]) -> None:
        self._groups.update(groups)
        if self.is_hopeless:
            raise PartlyDown(WORKER_DOWN)

    @property
    def is_hopeless(self) -> bool:
        return not self._groups.isdisjoint(self._down)

    def end_if_hopeless(self) -> None:
        if self.limit and self.is_hopeless:
            with suppress(RuntimeError):  # Its time is up already, or the part that the limit covers has ended.
                self.limit.reschedule(0)


class Outages(ForkAware):
    """Workers are known by Citus's numbers for their groups, which stay the same after a failover."""

    def __init__(self, url: PostgresUrl, has_citus: bool, follow_moves: Callable[[], Awaitable[None]]) -> None:
        self._pool, self._has_citus = Pool(url, 1, **_SETTINGS), has_citus
        self._follow_moves = follow_moves
        self.answered_at: dict[int, float] = {}
        """When each worker last committed a batch."""
        self._recovered_at = -inf
        self._reset()
        self.watch_forks()

    @contextmanager
    def watching(self, limit: asyncio.Timeout | None = None) -> Iterator[Work]:
        self._under_way.add(work := Work(self.down, limit))
        timer = asyncio.get_running_loop().call_later(_SLOW, self._look)
        try:
            yield work
        except Exception as error:
            if isinstance(error, _LOST) or isinstance(error.__cause__, _LOST):
                self._look()
            raise
        finally:
            timer.cancel()
            self._under_way.discard(work)

    def heed_warning(self, *_: object) -> None:
        """Citus only warns if a worker fails between a commit's two phases."""
        self._recovered_at = -inf
        self._look()

    async def close(self) -> None:
        if self._watch:
            self._watch.cancel()
            await asyncio.wait([self._watch])
        await self._pool.close()
        self._reset()

    def after_fork_in_child(self) -> None:
        abandon(self._watch, self._under_way)
        self._reset()

    def _reset(self) -> None:
        self.down: dict[int, str] = {}
        """The address of each worker that is down."""
        self._under_way: set[Work] = set()
        self._watch: asyncio.Task[None] | None = None
        self._has_doubts = False

    def _look(self) -> None:
        self._has_doubts = True
        if self._has_citus and (self._watch is None or self._watch.done()):
            self._watch = asyncio.create_task(self._keep_watch(), context=contextvars.Context())

    async def _keep_watch(self) -> None:
        while self._has_doubts or self.down or any(time.monotonic() > work.began + _SLOW for work in self._under_way):
            self._has_doubts = False
            with suppress(*FAILURES, TillbookError):  # The coordinator's own failure says nothing of the workers.
                await self._pool.run(self._ask)
                async with asyncio.timeout(_LONGEST_STEP):
                    await self._follow_moves()  # An account that has left a worker must not wait for it.
            await asyncio.sleep(_ASK_EVERY)

    async def _ask(self, seat: Seat) -> None:
        lately, unreachable = time.monotonic() - _ASK_EVERY, {}
        async with asyncio.timeout(SILENCE):
            connection = await seat.connect()
            await connection.execute(seat.begin)
            workers = await connection.fetch(_WORKERS)
        for group, host, port in workers:
            async with asyncio.timeout(_LONGEST_STEP):
                if not await connection.fetchval("select citus_check_connection_to_node($1, $2)", host, port):
                    unreachable[group] = f"{host}:{port}"
        self._has_doubts |= bool(unreachable)  # Or nobody would finish its commits when it is back.
        # A worker that has no connection to spare may still serve those that it has.
        down = {group: address for group, address in unreachable.items() if self.answered_at.get(group, 0) < lately}
        is_due = self.down.keys() - down.keys() or (not unreachable and lately > self._recovered_at + _RECOVER_EVERY)
        try:
            async with asyncio.timeout(_LONGEST_STEP * (1 + len(unreachable))):
                # A commit that a crash has left half done keeps its locks, and Citus looks for those once a minute.
                if is_due and await connection.fetchval(MAY_RECOVER):
                    self._recovered_at = lately
                    await connection.execute("select recover_prepared_transactions()")
                await connection.execute("commit")
        finally:
            self._note(down)

    def _note(self, down: dict[int, str]) -> None:
        for group in self.down.keys() - down.keys():
            log.warning("The database's worker %s is back.", self.down.pop(group))
        for group in down.keys() - self.down.keys():
            log.warning("The database's worker %s is down. Its accounts are unavailable.", down[group])
        self.down |= down
        for work in self._under_way:
            work.end_if_hopeless()
