"""`python -m benchmarks.chaos CALLS`: three servers and a replicated PostgreSQL under load, while things break."""

import asyncio
import gc
import logging
import os
import random
import signal
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from benchmarks.chaos.clients import Clients
from benchmarks.chaos.relay import Relay
from benchmarks.databases import query
from benchmarks.load import names
from benchmarks.processes import TOKEN, Server, started
from tests.machines.recipes import promote, replicated, url_of
from tests.postgres_server import PostgresServer, find_binaries
from tillbook import AsyncLedger

SERVERS = 3
CALLERS = 400
"""Of each ledger. Each server has one ledger with leases and one without."""
OWN_WEIGHT = 12
"""Each server has four accounts, and one call in 49 is for an account that all of them fight over."""
ROUNDS = 24
"""Each cuts connections, and every other one kills a server."""
ROOM = "shared_buffers = 1GB\nmax_wal_size = 4GB\n"


class Chaos:
    def __init__(self, stack: AsyncExitStack, calls: int, primary: PostgresServer, standby: PostgresServer) -> None:
        self._stack, self._primary, self._standby = stack, primary, standby
        self._clients = Clients(calls)
        self._to_postgres = [Relay(primary.port), Relay(standby.port)]
        self._to_servers: list[Relay] = []
        self._servers: list[Server] = []
        self._kills = 0
        self._database_is_up = asyncio.Lock()
        self._began = time.monotonic()

    async def load(self) -> None:
        for relay in self._to_postgres:
            self._stack.callback((await relay.listen()).close)
        self._servers = list(await asyncio.gather(*(self._start_server() for _ in range(SERVERS))))
        ports = [server.port for server in self._servers]
        self._to_servers = [Relay(*ports[first:], *ports[:first]) for first in range(SERVERS)]
        shared, *own = accounts = names(1 + 4 * SERVERS)
        async with AsyncLedger(self._servers[0].url, token=TOKEN) as ledger:
            await self._clients.open_accounts(ledger, accounts)
        self._began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for number, relay in enumerate(self._to_servers):
                self._stack.callback((await relay.listen()).close)
                for leases in (False, True):
                    tasks.create_task(self._gateway(relay, [shared, *own[number::SERVERS] * OWN_WEIGHT], leases))
            tasks.create_task(self._break_things())
            tasks.create_task(self._fail_over())

    async def verdict(self) -> list[str]:
        clients, url = self._clients, self._standby.url
        answers, commits = (sum(relay.cuts for relay in relays) for relays in (self._to_servers, self._to_postgres))
        self._say(f"{clients.calls / (time.monotonic() - self._began):,.0f} calls a second")
        self._say(f"{self._kills} kills, {answers} lost answers, {commits} lost commit replies, 1 failover")
        self._say(f"{clients.retries:,} writes were repeated after `unavailable`")
        async with AsyncLedger(url) as ledger:
            await ledger.run_due()  # A settle that was acknowledged as pending must be booked.
            leases = await query(url, "select count(*) from holds where description = 'lease'")
            self._say(f"{leases:,} leases; comparing and auditing")
            problems, audit = await asyncio.gather(clients.differences(url), ledger.audit())
        if not (answers and commits and leases):
            problems.append("the run was too short to cut both kinds of connection and to use leases")
        return problems + [str(problem) for problem in audit.problems]

    async def _gateway(self, relay: Relay, accounts: list[str], leases: bool) -> None:
        async with AsyncLedger(f"http://127.0.0.1:{relay.port}", token=TOKEN, leases=leases) as ledger:
            await self._clients.run(ledger, accounts, CALLERS)

    async def _start_server(self, port: int | None = None) -> Server:
        url = url_of(*(relay.port for relay in self._to_postgres))
        return await self._stack.enter_async_context(
            started("tillbook", "--database", url, "serve", "--port", port=port)
        )

    async def _break_things(self) -> None:
        for round in range(ROUNDS):
            await self._clients.reach(self._clients.calls * (round + random.random()) / (ROUNDS + 1))
            if len(self._clients.billed) == self._clients.calls:
                return
            random.choice(self._to_servers).cut_at(b"results")
            for relay in self._to_postgres:
                relay.cut_at(b"COMMIT\0")
            if round % 2:
                await self._kill(random.randrange(SERVERS))

    async def _kill(self, number: int) -> None:
        os.kill(self._servers[number].pid, signal.SIGKILL)
        self._kills += 1
        self._say(f"kill -9 of server {number + 1}")
        await asyncio.sleep(0.2)
        # A server does not start without its database.
        async with self._database_is_up:
            self._servers[number] = await self._start_server(self._servers[number].port)
        self._to_servers[number].cut_all()  # Its callers come back from the next server, with requests under way.

    async def _fail_over(self) -> None:
        await self._clients.reach(self._clients.calls / 2)
        async with self._database_is_up:
            self._say("the primary crashes")
            await asyncio.to_thread(self._primary.stop)
            await asyncio.to_thread(promote, self._standby)
        self._say("the standby is promoted")

    def _say(self, event: str) -> None:
        print(f"{time.monotonic() - self._began:5.0f} s {len(self._clients.billed):>10,} calls  {event}")


async def run(calls: int, binaries: Path) -> list[str]:
    async with AsyncExitStack() as stack:
        chaos = Chaos(stack, calls, *stack.enter_context(replicated(binaries, ROOM)))
        await chaos.load()
        return await chaos.verdict()


def main(calls: int) -> None:
    if not (binaries := find_binaries()):
        raise SystemExit("This needs PostgreSQL's server programs, such as initdb.")
    logging.getLogger("tillbook").setLevel(logging.ERROR)
    gc.set_threshold(50_000)  # Thousands of callers keep the collector busy.
    if problems := uvloop.run(run(calls, binaries)):
        raise SystemExit("\n".join([*problems[:20], f"FAILED, with {len(problems):,} problems."]))
    print(f"Each of {calls:,} calls is in the ledger once, every balance is the clients' own, and the audit passes.")


main(int(sys.argv[1]))
