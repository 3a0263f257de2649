"""The ledger against the baseline, and SQLite against PostgreSQL."""

from functools import partial

from benchmarks.baseline import Baseline
from benchmarks.databases import Databases, require_audit
from benchmarks.load import cycle_on, drive, interleave, names
from tillbook import AsyncLedger


async def compare(databases: Databases, callers: int, accounts: int, seconds: float, rounds: int) -> None:
    ids = names(accounts)
    urls = [await databases.new(kind, ids) for kind in ("PostgreSQL", "PostgreSQL", "SQLite")]
    async with Baseline(urls[0]) as baseline, AsyncLedger(urls[1]) as postgres, AsyncLedger(urls[2]) as sqlite:
        cycles = {"baseline": baseline.cycle, "PostgreSQL": cycle_on(postgres), "SQLite": cycle_on(sqlite)}
        runs = await interleave(
            {name: partial(drive, cycle, ids, callers, seconds) for name, cycle in cycles.items()}, rounds
        )
    for url in urls:
        await require_audit(url)
    print(f"{callers} callers, {accounts:,} accounts, {rounds} x {seconds:g} s")
    for name, run in runs.items():
        print(
            f"  {name:<11}{run.per_second:8,.0f} cycles/s ({run.per_second / runs['baseline'].per_second:5.2f}x)"
            f"{run.latency * 1000:9.2f} ms a cycle ({run.latency / runs['baseline'].latency:.2f}x)"
        )


async def short(databases: Databases) -> None:
    for callers, accounts in ((64, 1), (64, 1000), (1, 1)):
        await compare(databases, callers, accounts, seconds=2, rounds=5)


async def sustained(databases: Databases) -> None:
    for accounts in (1, 1000):
        await compare(databases, 64, accounts, seconds=60, rounds=1)
