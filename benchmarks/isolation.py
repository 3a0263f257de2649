"""What one locked account does to the others, on PostgreSQL."""

import asyncio

import asyncpg

from benchmarks.databases import Databases
from benchmarks.load import Run, cycle_on, drive, interleave, names
from tillbook import AsyncLedger

SECONDS = 5


async def locked_account(databases: Databases) -> None:
    stuck, *others = names(1000)
    url = await databases.new("PostgreSQL", [stuck, *others])
    locker = await asyncpg.connect(url)
    async with AsyncLedger(url) as ledger:
        cycle = cycle_on(ledger)

        async def while_locked() -> Run:
            async with locker.transaction():
                await locker.execute("select from accounts where id = $1 for update", stuck)
                waiting = asyncio.gather(*(cycle(stuck) for _ in range(16)))
                run = await drive(cycle, others, 64, SECONDS)
            await waiting
            return run

        runs = await interleave({"free": lambda: drive(cycle, others, 64, SECONDS), "locked": while_locked}, rounds=3)
    await locker.close()
    free, locked = runs["free"].per_second, runs["locked"].per_second
    print(f"One account locked for {SECONDS} s: the others do {locked:,.0f} cycles/s ({locked / free:.2f}x)")
