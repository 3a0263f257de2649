"""Which worker has which accounts. Citus does all routing, and this only decides which commands share a batch."""

from __future__ import annotations

import asyncio
import json
import re
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import asyncpg

from tillbook.db.citus import batches, steps
from tillbook.db.citus.batches import BRIEF, Site
from tillbook.db.citus.hashing import hash_of, possible_homes, signed
from tillbook.db.citus.layout import DISTRIBUTED
from tillbook.db.citus.outages import Outages, Work
from tillbook.db.database import PATIENCE, WORKER_DOWN, Assumptions, BatchWork, PartlyDown
from tillbook.db.lanes import for_calls
from tillbook.db.postgres.pool import Pool
from tillbook.db.postgres.url import PostgresUrl
from tillbook.db.table import Changes
from tillbook.errors import Unavailable

Rows = Callable[..., Awaitable[list[tuple[Any, ...]]]]

_PLACEMENTS = """
    select cast(shardminvalue as integer), groupid from pg_dist_shard join pg_dist_placement using (shardid)
    where logicalrelid = cast('accounts' as regclass) order by 1
"""
"""The lowest hash of each shard, and the worker that has it."""
_SHARDS = """
    select groupid, shardid from pg_dist_shard join pg_dist_placement using (shardid)
    where logicalrelid = to_regclass($1) order by 2
"""

_SETTINGS = {
    "jit": "off",
    "plan_cache_mode": "auto",
    "idle_in_transaction_session_timeout": "15s",
    "citus.max_adaptive_executor_pool_size": "1",  # A second connection to a worker would commit in two phases.
    "citus.node_connection_timeout": "3s",
    "tillbook.prepared": "",  # A pooler may have dropped the statements that `run_steps.sql` lists there.
}
_PATIENT = f"{PATIENCE / 3}s"
_PLACEMENTS_LAST = 5.0
_LOWEST_HASH = -(2**31)
_ROWS_OF_A_SHARD = 100
_TAGGED_ID = re.compile(r"[a-z]+_[0-9a-f]{27}([0-9a-f]{8})")


class Cluster:
    def __init__(self, url: PostgresUrl, rows: Rows, has_citus: bool) -> None:
        self._url, self._rows, self._has_citus = url, rows, has_citus
        self._workers: dict[int, Worker] = {}
        self._placements: list[tuple[int, int]] = []
        self._read_at = 0.0
        self.outages = Outages(url, has_citus, self.follow_moves)
        self._place([])

    def worker_of(self, account: str) -> Worker:
        return self._of_shard[bisect_right(self._lowest_hashes, hash_of(account)) - 1]

    def tag_of(self, account: str) -> str:
        return f"{hash_of(account) & 0xFFFFFFFF:08x}"

    async def accounts_tagged_in(self, id: str) -> list[str]:
        if not (tagged := _TAGGED_ID.fullmatch(id)):
            return []
        rows = await self._rows("select account from account_hashes where hash = $1", signed(int(tagged[1], 16)))
        return [account for (account,) in rows]

    def is_down_for(self, account: str) -> bool:
        return bool(self.outages.down) and self.worker_of(account).group in self.outages.down

    def need(self, work: Work, owners: Iterable[str] | None) -> None:
        """Note that work needs the workers of these accounts, or all. Raise `PartlyDown` if one is down."""
        work.need(worker.group for worker in (self._of_shard if owners is None else map(self.worker_of, owners)))

    @contextmanager
    def reading(self, limit: asyncio.Timeout, owners: Iterable[str] | None) -> Iterator[None]:
        """Keep queries that need a worker which is down from taking up a connection."""
        with self.outages.watching(limit) as work:
            self.need(work, owners)
            try:
                yield
            except asyncpg.ConnectionFailureError as error:  # The coordinator says this of its own connections.
                raise PartlyDown(WORKER_DOWN) from error
            except asyncio.CancelledError:
                if limit.expired() and work.is_hopeless:
                    raise PartlyDown(WORKER_DOWN) from None
                raise

    async def owners_within_reach(self, table: str, condition: str, *parameters: object) -> list[str]:
        """Citus cannot leave a worker out of a query, so each of the others is asked about its shards by name."""
        selects: dict[int, list[str]] = defaultdict(list)
        for group, shard in await self._rows(_SHARDS, table):
            select = f"select to_json({DISTRIBUTED[table]}) from {table}_{shard} where {condition}"
            selects[group].append(f"({select} limit {_ROWS_OF_A_SHARD})")
        owners: set[str] = set()
        for worker in set(self._of_shard):
            if worker.group in selects and worker.group not in self.outages.down:
                with suppress(PartlyDown):
                    step = steps.finding_in_shards(worker.home, " union all ".join(selects[worker.group]), parameters)
                    arguments = batches.arguments_of(worker.home, [step], _PATIENT)
                    [(found,)] = await self._rows("select tillbook_run_on_worker($1, $2, $3, $4)", *arguments)
                    owners.update(owner for _, owner in json.loads(found))
        return sorted(owners)

    @for_calls
    async def read_placements(self) -> None:
        self._read_at = time.monotonic()
        if self._has_citus and (placements := await self._rows(_PLACEMENTS)) != self._placements:
            self._place(placements)

    async def follow_moves(self) -> None:
        if time.monotonic() - self._read_at > _PLACEMENTS_LAST:
            with suppress(Unavailable):
                await self.read_placements()

    async def close(self) -> None:
        await self.outages.close()
        for worker in self._workers.values():
            await worker.close()

    def _place(self, placements: list[Any]) -> None:
        """Follow the placements. A ledger that is not distributed has none, and counts as one worker."""
        self._placements, shards = placements, placements or [(_LOWEST_HASH, 0)]
        for _, group in shards:
            self._workers[group] = self._workers.get(group) or Worker(self._url, self, group)
        self._lowest_hashes = [lowest for lowest, _ in shards]
        self._of_shard = [self._workers[group] for _, group in shards]
        homeless = set(self._of_shard)
        for home in possible_homes():
            if (worker := self.worker_of(home)) in homeless:
                worker.home = home
                homeless.remove(worker)
            if not homeless:
                break
        self.homes = [worker.home for worker in set(self._of_shard)] if placements else []


class Worker:
    """The connections to the coordinator over which one worker's batches go."""

    has_row_locks = True

    def __init__(self, url: PostgresUrl, cluster: Cluster, group: int) -> None:
        self.home, self.group = "#", group
        self._cluster = cluster
        self._main, self._unlocked = (Pool(url, size, **_SETTINGS, lock_timeout=_PATIENT) for size in (2, 1))
        # Waiters give up their seat now and then, so that a few stuck accounts cannot keep all of them.
        self._side = Pool(url, 2, **_SETTINGS, lock_timeout=BRIEF)

    async def transact(self, batch: BatchWork, *, wait: bool) -> None:
        await self._cluster.follow_moves()
        pool = self._side if wait else self._main if batch.takes_locks else self._unlocked
        with self._site(BRIEF if wait else _PATIENT) as site:
            if refusal := await pool.run(batches.transact, site, batch, wait):
                raise refusal

    async def write_if(self, assumed: Assumptions, changes: Changes) -> bool:
        await self._cluster.follow_moves()
        with self._site(_PATIENT) as site:
            return await self._main.run(batches.write_if, site, assumed, changes)

    async def close(self) -> None:
        for pool in (self._main, self._side, self._unlocked):
            await pool.close()

    @contextmanager
    def _site(self, patience: str) -> Iterator[Site]:
        """A batch that has begun waits for its own worker, since only that can say whether it was stored."""
        cluster = self._cluster
        if self.group in cluster.outages.down:
            raise PartlyDown(WORKER_DOWN)
        with cluster.outages.watching() as work:
            need = partial(cluster.need, work)
            yield Site(self.home, self._has, patience, work, need, cluster.outages.heed_warning, cluster.homes)
        cluster.outages.answered_at[self.group] = time.monotonic()

    def _has(self, owner: str) -> bool:
        return self._cluster.worker_of(owner) is self
