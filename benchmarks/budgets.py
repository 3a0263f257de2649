"""What an exact budget for the whole service costs, when three processes admit calls under it."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.databases import Databases, require_audit
from benchmarks.load import Run, cycle_on, drive, interleave, names
from tillbook import AsyncLedger, usd

PROCESSES, CALLERS, SECONDS, ROUNDS = 3, 64, 3, 5
ACCOUNTS = names(999)


async def service_budget(databases: Databases) -> None:
    """A budget that only alerts is counted in the same way and takes no lock, so the two differ by the lock alone."""
    urls = {name: await databases.new("PostgreSQL", ACCOUNTS) for name in ("no budget", "alert only", "exact")}
    for name in ("alert only", "exact"):
        async with AsyncLedger(urls[name]) as ledger:
            await ledger.set_budget("all", limit=usd(1_000_000), window="month", alert_only=name != "exact")
    with ProcessPoolExecutor(PROCESSES, get_context("fork")) as processes:
        runs = await interleave({name: partial(_together, processes, url) for name, url in urls.items()}, ROUNDS)
    print(f"A budget for the whole service, {PROCESSES} processes of {CALLERS} callers, {ROUNDS} x {SECONDS} s")
    for name, run in runs.items():
        await require_audit(urls[name])
        ratios = (f"{run.per_second / runs[other].per_second:.2f}x {other}" for other in ("no budget", "alert only"))
        print(f"  {name:<11}{run.per_second:8,.0f} cycles/s ({', '.join(ratios)})")


async def _together(processes: ProcessPoolExecutor, url: str) -> Run:
    loop = asyncio.get_running_loop()
    runs = await asyncio.gather(*(loop.run_in_executor(processes, _one, url, share) for share in range(PROCESSES)))
    return runs[0]._replace(per_second=sum(run.per_second for run in runs))


def _one(url: str, share: int) -> Run:
    async def run() -> Run:
        async with AsyncLedger(url) as ledger:
            await drive(cycle_on(ledger), ACCOUNTS[share::PROCESSES], CALLERS, 0.5)
            return await drive(cycle_on(ledger), ACCOUNTS[share::PROCESSES], CALLERS, SECONDS)

    return asyncio.run(run())
