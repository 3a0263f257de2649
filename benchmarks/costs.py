"""What one call costs in processor time, and where: in the Python process, or in PostgreSQL."""

import os
import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import proxy, server
from benchmarks.baseline import Baseline
from benchmarks.databases import Databases
from benchmarks.load import Cycle, cycle_on, drive, names
from benchmarks.processes import Client, started
from tests.machines.recipes import find_pgbouncer, pgbouncer
from tillbook import AsyncLedger

CALLERS, ROUNDS, SECONDS = 64, 5, 2


class Contender(NamedTuple):
    cycle: Cycle
    accounts: Sequence[str]
    pid: int = os.getpid()
    """Of the Python process that is measured. This one's time includes the callers'."""


async def costs(databases: Databases) -> None:
    async with AsyncExitStack() as stack:
        contenders = await _embedded(stack, databases) | await _served(stack, databases)
        rounds = [[await _measure(one, databases.server.pid) for one in contenders.values()] for _ in range(ROUNDS)]
    print(f"Microseconds for a call on PostgreSQL, {CALLERS} callers, {ROUNDS} x {SECONDS} s")
    print(f"  {'':<32}{'elapsed':>9}{'Python':>9}{'PostgreSQL':>12}")
    for name, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
        elapsed, python, postgres = (statistics.median(figures) * 1e6 for figures in zip(*runs, strict=True))
        print(f"  {name:<32}{elapsed:9,.0f}{python:9,.0f}{postgres:12,.0f}")


async def _embedded(stack: AsyncExitStack, databases: Databases) -> dict[str, Contender]:
    contenders = {}
    for accounts, load in ((names(1), "1 account"), (names(1000), "1,000 accounts")):
        theirs, ours = [await databases.new("PostgreSQL", accounts) for _ in range(2)]
        baseline, ledger = await stack.enter_async_context(Baseline(theirs)), AsyncLedger(ours)
        contenders[f"baseline, {load}"] = Contender(baseline.cycle, accounts)
        contenders[f"embedded, {load}"] = Contender(cycle_on(await stack.enter_async_context(ledger)), accounts)
    if program := find_pgbouncer():
        database = (await databases.new("PostgreSQL", names(1))).rpartition("/")[2].partition("?")[0]
        pooled = AsyncLedger(stack.enter_context(pgbouncer(program, databases.server, database, 20)))
        cycle = cycle_on(await stack.enter_async_context(pooled))
        contenders["embedded, 1 account, PgBouncer"] = Contender(cycle, names(1))
    return contenders


async def _served(stack: AsyncExitStack, databases: Databases) -> dict[str, Contender]:
    accounts = [proxy.ACCOUNT]
    url = await databases.new("PostgreSQL", accounts)
    api = await stack.enter_async_context(started("tillbook", "--database", url, "serve", "--port"))
    provider = await stack.enter_async_context(started("benchmarks.bare"))
    bare = await stack.enter_async_context(started("benchmarks.bare", provider.url))
    metering, customer = await stack.enter_async_context(proxy.proxied(databases, "PostgreSQL", provider))
    to_api, to_bare = Client(api.port), Client(bare.port)
    stack.callback(to_api.close)
    stack.callback(to_bare.close)
    return {
        "two empty requests": Contender(server.two_empty_requests(to_bare), accounts, bare.pid),
        "the HTTP API": Contender(server.over_http(to_api), accounts, api.pid),
        "the pass-through": Contender(proxy.calling(to_bare, "/pass"), accounts, bare.pid),
        "the proxy": Contender(proxy.calling(customer), accounts, metering.pid),
    }


async def _measure(contender: Contender, postmaster: int) -> tuple[float, float, float]:
    before = _busy(contender.pid), _busy_below(postmaster)
    run = await drive(contender.cycle, contender.accounts, CALLERS, SECONDS)
    python, postgres = _busy(contender.pid) - before[0], _busy_below(postmaster) - before[1]
    return 1 / run.per_second, python / run.cycles, postgres / run.cycles


def _busy(pid: int) -> float:
    """Seconds of processor time, with those of its children that have ended."""
    figures = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, figures[11:15])) / os.sysconf("SC_CLK_TCK")


def _busy_below(pid: int) -> float:
    return _busy(pid) + sum(_busy(int(child)) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
