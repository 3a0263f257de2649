"""A ledger of 1,000,000 entries against one of 100,000: speed, size and memory."""

import asyncio
import random
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.databases import Databases, query
from benchmarks.load import Cycle, cycle_on, drive, interleave, names
from benchmarks.processes import PEAK, memory_of
from tillbook import AsyncLedger

SMALL, LARGE = 100_000, 1_000_000
ACCOUNTS = names(1000)


async def growth(databases: Databases) -> None:
    for kind in ("PostgreSQL", "SQLite"):
        small_url, large_url = [await databases.new(kind, ACCOUNTS) for _ in range(2)]
        empty_size = await _size(kind, large_url)
        _fill_in_a_process(small_url, SMALL)
        memory = _fill_in_a_process(large_url, LARGE)
        print(f"{kind}, {LARGE:,} entries against {SMALL:,}")
        print(f"  stored for each call    {(await _size(kind, large_url) - empty_size) / LARGE:,.0f} bytes")
        print(f"  peak memory, filling    {memory / 2**20:,.0f} MB")
        async with AsyncLedger(small_url) as small, AsyncLedger(large_url) as large:
            cycles = await _ratio(cycle_on(small), cycle_on(large), callers=64)
            print(f"  cycles a second         {cycles}")
            print(f"  balance reads a second  {await _ratio(small.balance, large.balance, callers=1)}")
            started = time.perf_counter()
            is_ok = (await large.audit()).ok
            print(f"  audit                   {time.perf_counter() - started:.0f} s, {'ok' if is_ok else 'FAILED'}")


async def _ratio(small: Cycle, large: Cycle, callers: int) -> str:
    contenders = {"small": small, "large": large}
    runs = await interleave({name: partial(drive, c, ACCOUNTS, callers, 1) for name, c in contenders.items()}, rounds=7)
    return f"{runs['large'].per_second:,.0f} ({runs['large'].per_second / runs['small'].per_second:.2f}x)"


async def _size(kind: str, url: str) -> int:
    if kind == "SQLite":
        return await asyncio.to_thread(lambda: Path(url).stat().st_size)
    return int(str(await query(url, "select pg_database_size(current_database())")))


def _fill_in_a_process(url: str, calls: int) -> int:
    """Answers with that process's peak memory, in bytes."""
    return int(subprocess.check_output([sys.executable, "-m", __name__, url, str(calls)]))


async def _fill(url: str, calls: int) -> None:
    turns = iter(range(calls))
    async with AsyncLedger(url) as ledger:
        await ledger.update_prices()  # Loads the catalog, as a process that creates a ledger does.
        cycle = cycle_on(ledger)

        async def caller() -> None:
            for _ in turns:
                await cycle(random.choice(ACCOUNTS))

        await asyncio.gather(*(caller() for _ in range(500)))


if __name__ == "__main__":
    asyncio.run(_fill(sys.argv[1], int(sys.argv[2])))
    print(memory_of("self", PEAK))
