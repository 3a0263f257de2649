"""The course of a run: the load, the rounds of faults, the verdict and the restore."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack
from itertools import cycle
from math import inf
from pathlib import Path

from benchmarks.chaos.clients import Clients
from benchmarks.chaos.databases import Citus, Replicated
from benchmarks.chaos.parts.batches import Batches
from benchmarks.chaos.parts.part import Part
from benchmarks.chaos.parts.plans import Plans
from benchmarks.chaos.parts.restore import Restore
from benchmarks.chaos.parts.shop import Shop
from benchmarks.chaos.parts.spools import Spools
from benchmarks.chaos.provider import Provider
from benchmarks.chaos.relay import Relay
from benchmarks.chaos.servers import COMMIT, SERVERS, Servers
from benchmarks.databases import query
from benchmarks.load import names
from benchmarks.processes import TOKEN
from tests.payments.rails.stand_ins.stripe import StripeStandIn
from tillbook import AsyncLedger

CALLERS = 400
"""Of each ledger, or fewer in a short run. Each server has two. The first server's use leases, which take locks."""
OWN_WEIGHT = 12
"""Each server has four accounts. In every other phase, one call in 49 is for an account that all of them fight over."""
FEWEST_PHASES, LONGEST_PHASE = 6, 5000
"""A phase lasts some calls. With each the servers pass their accounts on, and meet again what they have cached."""
FEWEST_ROUNDS, CALLS_FOR_A_ROUND = 6, 30_000
"""Each round cuts connections and gives the parts work. Every other one kills a server, and the rest a gateway."""
CALLS_FOR_MORE_WORK = 400_000
FEWEST_VETERANS, CALLS_FOR_A_VETERAN = 30, 2000
SHORTEST_RUN, MOST_CALLS_A_SECOND = 30, 1500
"""The veterans' years end by the clock, so they are spread over the least time that a run is expected to take."""

ANSWER = b"results"
_PROBLEMS_SHOWN = 5
"""Of each part, so that none hides another's."""


class Chaos:
    def __init__(
        self, stack: AsyncExitStack, calls: int, program: str, database: Replicated | Citus, folder: Path
    ) -> None:
        self._stack, self._database, self._calls = stack, database, calls
        self._rounds, self._size = FEWEST_ROUNDS + calls // CALLS_FOR_A_ROUND, 1 + calls // CALLS_FOR_MORE_WORK
        self._clients, self._provider = Clients(calls), Provider()
        self._servers = servers = Servers(stack, program, database, folder)
        self._plans, self._batches = Plans(servers), Batches(servers, self._provider)
        self._spools = Spools(servers, self._provider, folder)
        self._shop = Shop(servers, stack.enter_context(StripeStandIn().running()))
        self._restore = None
        if isinstance(database, Replicated):
            self._restore = Restore(servers, database, folder / "backup.dump", self._clients, self._shop, self._batches)
        self._wanderer, *self._accounts = names(2 + 4 * SERVERS)
        self._began = time.monotonic()

    async def open(self) -> None:
        await self._provider.listen(self._stack)
        await self._servers.start({"rails.stripe": self._shop.stripe.settings(), **self._provider.tables})
        await self._clients.open_accounts(self._servers.any, [self._wanderer, *self._accounts])
        await self._spools.open(self._stack)
        await self._shop.open(self._rounds)
        # Under load, a stale batch mostly has a settle too, and the journal's key stops it whatever its version.
        await self._clients.wander(self._servers.ledgers * 2, self._wanderer)
        veterans = FEWEST_VETERANS + self._calls // CALLS_FOR_A_VETERAN
        await self._plans.open(veterans, SHORTEST_RUN + self._calls / MOST_CALLS_A_SECOND)

    async def load(self) -> list[str]:
        """Make the calls, and return the problems that showed meanwhile."""
        relays, ledgers = self._servers.relays, self._servers.ledgers
        served: list[list[str]] = [[] for _ in range(SERVERS)]
        self._began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pass_accounts_on(served))
            for relay, its_accounts in zip(relays, served, strict=True):
                for _ in range(2):
                    tasks.create_task(self._gateway(relay, its_accounts, leases=relay is relays[0]))
            tasks.create_task(self._clients.wander(cycle(ledgers), self._wanderer))
            tasks.create_task(self._plans.end_the_years())
            breaking = tasks.create_task(self._break_things(tasks))
            suffering = tasks.create_task(self._database.suffer(self._clients, ledgers, self._say))
        return breaking.result() + suffering.result()

    async def verdict(self) -> list[str]:
        clients, servers, url, cached = self._clients, self._servers, self._database.url, self._database.cached_commit
        cuts = sum((relay.cuts for relay in (*servers.relays, *servers.to_postgres)), Counter[bytes]())
        seen = sum((relay.seen for relay in servers.to_postgres), Counter[bytes]())
        self._say(f"{clients.calls / (time.monotonic() - self._began):,.0f} calls a second")
        self._say(f"{servers.kills} kills of servers, {cuts[ANSWER]} lost answers")
        self._say(f"{seen[cached]:,} commits from a cache, of which {cuts[cached]} lost their replies")
        self._say(f"{seen[COMMIT]:,} other commits, of which {cuts[COMMIT]} lost their replies")
        self._say(f"{clients.retries:,} writes were repeated after `unavailable`")
        problems = []
        for part in (self._plans, self._batches, self._spools, self._shop):
            problems += await self._judge(part)
        async with AsyncLedger(url) as ledger:
            await ledger.run_due()  # A settle that was acknowledged as pending must be booked.
            leases = await query(url, "select count(*) from holds where description = 'lease'")
            self._say(f"{leases:,} leases; comparing and auditing")
            differences, audit = await asyncio.gather(clients.differences(url), ledger.audit())
        if not (cuts[ANSWER] and cuts[COMMIT] and cuts[cached] and leases):
            problems.append("the run was too short to lose each kind of reply and to use leases")
        return problems + differences + [str(problem) for problem in audit.problems]

    async def restore(self) -> list[str]:
        if self._restore:
            self._say("the backup is restored")
            return await self._judge(self._restore)
        self._say("restore: left out, since a dump of Citus needs every process stopped")
        return []

    async def _judge(self, part: Part) -> list[str]:
        name, problems = type(part).__name__.lower(), await part.differences(self._database.url)
        problems += [f"there were no {event}" for event, number in part.happened.items() if not number]
        counts = ", ".join(f"{number:,} {event}" for event, number in part.happened.items())
        self._say(f"{name}: {counts}; {len(problems):,} problems")
        return [f"{name}: {problem}" for problem in problems[:_PROBLEMS_SHOWN]]

    async def _gateway(self, relay: Relay, accounts: list[str], leases: bool) -> None:
        async with AsyncLedger(relay.url, token=TOKEN, leases=leases) as ledger:
            await self._clients.run(ledger, accounts, min(CALLERS, 1 + self._calls // 500))

    async def _pass_accounts_on(self, served: list[list[str]]) -> None:
        (shared, *own), calls = self._accounts, self._calls
        for phase, start in enumerate(range(0, calls, min(LONGEST_PHASE, 1 + calls // FEWEST_PHASES))):
            await self._clients.reach(start)
            for number, its_accounts in enumerate(served):
                its_accounts[:] = own[(number + phase) % SERVERS :: SERVERS] * OWN_WEIGHT + [shared] * (phase % 2)

    async def _break_things(self, tasks: asyncio.TaskGroup) -> list[str]:
        servers, clients, problems = self._servers, self._clients, []
        ambushes = cycle((self._batches.ambush, self._plans.ambush, self._spools.ambush))
        calls_in_a_round = self._calls / (self._rounds + 1)
        for round in range(self._rounds):
            clients.hurry_until = calls_in_a_round * (round + 1)
            await clients.reach(calls_in_a_round * (round + random.random()))
            random.choice(servers.relays).cut_at(ANSWER)
            for relay in servers.to_postgres:
                relay.cut_at(COMMIT)
                relay.cut_at(self._database.cached_commit)
            for part in (self._plans, self._batches, self._shop):
                tasks.create_task(part.play(self._size))
            if round % 2:
                await next(ambushes)(number := random.randrange(SERVERS))
                self._say(f"kill -9 of server {number + 1}")
                await servers.restart(number)
            else:
                tasks.create_task(self._spools.play(self._size))
            if self._restore and round == self._rounds // 6:
                problems = await self._restore.back_up()
                self._say("a backup is made")
        clients.hurry_until = inf
        return problems

    def _say(self, event: str) -> None:
        print(f"{time.monotonic() - self._began:5.0f} s {len(self._clients.billed):>10,} calls  {event}")
