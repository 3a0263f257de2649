"""The databases that a run can have, and how each is broken."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import product, starmap
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.chaos.clients import Clients
from benchmarks.databases import query
from tests.citus_cluster import CitusCluster, has_citus
from tests.machines.recipes import promote, replicated
from tests.postgres_server import PostgresServer
from tillbook import AsyncLedger

Say = Callable[[str], None]

SHARDS = 6
"""Each move copies every table, so there are few."""
SHORTEST_OUTAGE, LONGEST_OUTAGE, CALLS_IN_AN_OUTAGE = 15, 60, 10
"""An outage ends when each account on a living worker has made these calls, or with a problem after these seconds."""
PAYS_EVERY = 5
_WAIT_FOR_A_COMMIT = 10

_ACCOUNTS_BY_PORT = """
    select array(select (nodeport, id) from (select id from accounts offset 0) as each, pg_dist_shard_placement
                 where shardid = get_shard_id_for_distribution_column('accounts', id))
"""
_PREPARED = "select count(*) from pg_prepared_xacts"
_REBALANCE = "select citus_rebalance_start(rebalance_strategy => 'by_shard_count')"


class Replicated:
    """The failover recipe. Halfway, the primary crashes."""

    cached_commit = b"D\0\0\0\6\0\0C\0\0\0\rSELECT 1\0Z\0\0\0\5I"
    """The answer to a statement that has committed by itself: a row with no columns, and no transaction left open."""

    def __init__(self, stack: AsyncExitStack, binaries: Path) -> None:
        self.servers = stack.enter_context(replicated(binaries, "shared_buffers = 1GB\nmax_wal_size = 4GB\n"))
        self.url, self.binaries = self.servers[0].url, binaries
        self.is_up = asyncio.Lock()

    async def suffer(self, clients: Clients, ledgers: Sequence[AsyncLedger], say: Say) -> list[str]:
        primary, standby = self.servers
        await clients.reach(clients.calls / 2)
        async with self.is_up:
            say("the primary crashes")
            await asyncio.to_thread(primary.stop)
            await asyncio.to_thread(promote, standby)
            self.url = standby.url
        say("the standby is promoted")
        return []


class Citus:
    """A worker is killed, a third is added and given shards, and then the first two are killed."""

    cached_commit = b"\0\0\0\2[]s\0\0\0\4Z\0\0\0\5I"
    """The answer of a function that has committed on a worker: an empty list, and no transaction left open."""

    def __init__(self, stack: AsyncExitStack, binaries: Path) -> None:
        if not has_citus(binaries):
            raise SystemExit(f"CITUS=1 needs the extension Citus, and the PostgreSQL in {binaries} does not have it.")
        settings = "shared_buffers = 256MB\nmax_wal_size = 2GB\nmax_worker_processes = 16\n"
        self._cluster = stack.enter_context(CitusCluster(binaries, settings, shards=SHARDS))
        self.servers, self.url = [self._cluster.coordinator], self._cluster.url
        self._half_done = 0
        self.is_up = asyncio.Lock()
        """Nothing takes this, since a server must start while a worker is down."""

    async def suffer(self, clients: Clients, ledgers: Sequence[AsyncLedger], say: Say) -> list[str]:
        """Return the problems. Each step brings callers of its own, because it may outlast a short run."""
        self._clients, self._ledgers, self._say = clients, ledgers, say
        first_workers, calls = list(self._cluster.workers), clients.calls
        await clients.reach(calls / 4)
        problems = await self._outage(first_workers[:1])
        await clients.reach(calls / 2)
        await self._rebalance()
        await clients.reach(calls * 3 / 4)
        # Calls can go on now only if shards have moved, and each call needs no worker but its own.
        problems += await self._outage(first_workers)
        return problems if self._half_done else [*problems, "no worker was killed between a commit's two phases"]

    async def _outage(self, workers: Sequence[PostgresServer]) -> list[str]:
        doomed = await self._accounts_on(workers)
        living = [account for account in self._clients.balances if account not in doomed]
        if not (doomed and living):
            return [f"{len(doomed)} accounts are on the workers that should be killed, and {len(living)} on the others"]
        made, is_over = dict.fromkeys(living, 0), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for account in doomed:
                tasks.create_task(self._keep_paying(account, is_over))
            await self._kill_between_phases(workers)
            serving, began = tasks.create_task(self._serve(made, is_over)), time.monotonic()
            while time.monotonic() < began + (LONGEST_OUTAGE if _starved(made) else SHORTEST_OUTAGE):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            starved = _starved(made)
            is_over.set()
            await asyncio.wait([serving], timeout=SHORTEST_OUTAGE)
            for worker in workers:
                await asyncio.to_thread(worker.start)
            back_at = time.monotonic()
        self._say(
            f"back, and each of their {len(doomed)} accounts was served within {time.monotonic() - back_at:.1f} s"
        )
        return [f"{account} was not served while another worker was down" for account in starved]

    async def _kill_between_phases(self, workers: Sequence[PostgresServer]) -> None:
        """A payment commits in two phases. The coordinator stays between them while it waits for a standby."""
        await self._set_standby("nobody")
        deadline, prepared = time.monotonic() + _WAIT_FOR_A_COMMIT, 0
        while not prepared and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
            prepared = sum([int(str(await query(worker.url, _PREPARED))) for worker in workers])
        for worker in workers:
            worker.kill()
        await self._set_standby("")
        self._half_done += prepared
        self._say(f"kill -9 of {len(workers)} of {len(self._cluster.workers)} workers, {prepared} commits half done")

    async def _set_standby(self, name: str) -> None:
        await query(self.url, f"alter system set synchronous_standby_names = '{name}'")
        await query(self.url, "select pg_reload_conf()")

    async def _rebalance(self) -> None:
        self._say("a third worker is added, and the rebalancer starts")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._serve(dict.fromkeys(self._clients.balances, 0), is_over := asyncio.Event()))
            await asyncio.to_thread(self._cluster.add_worker)
            await query(self.url, _REBALANCE)
            await query(self.url, "select citus_rebalance_wait()")
            is_over.set()
        self._say(f"{len(await self._accounts_on(self._cluster.workers[-1:]))} accounts have moved to it")

    async def _serve(self, made: dict[str, int], is_over: asyncio.Event) -> None:
        """Call and pay for each account through each server, since one may be starting, and count its calls."""
        seconds: list[float] = []

        async def call(ledger: AsyncLedger, account: str) -> None:
            while not is_over.is_set():
                began = time.monotonic()
                await self._clients.add_call(ledger, account)
                seconds.append(time.monotonic() - began)
                made[account] += 1
                if made[account] % PAYS_EVERY == 0:
                    await self._clients.pay(ledger, account)

        await asyncio.gather(*starmap(call, product(self._ledgers, made)))
        took = f"{median(seconds):.2f} s in the median and {max(seconds):.1f} s at most"
        self._say(f"{len(seconds):,} calls meanwhile for {len(made)} accounts, which took {took}")

    async def _keep_paying(self, account: str, is_over: asyncio.Event) -> None:
        while not is_over.is_set():
            await self._clients.pay(random.choice(self._ledgers), account)

    async def _accounts_on(self, workers: Sequence[PostgresServer]) -> list[str]:
        places: Any = await query(self.url, _ACCOUNTS_BY_PORT)
        ports = [worker.port for worker in workers]
        return [account for port, account in places if port in ports and account in self._clients.balances]


def _starved(made: dict[str, int]) -> list[str]:
    return [account for account, calls in made.items() if calls < CALLS_IN_AN_OUTAGE]
