"""What one account does to the others: when it is locked, and when it downloads long statements."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

import aiohttp
import asyncpg

from benchmarks.databases import Databases
from benchmarks.history import ledger_with_history
from benchmarks.load import Run, cycle_on, drive, fund, interleave, names
from benchmarks.processes import TOKEN, Client, Server, started
from tillbook import AsyncLedger

SECONDS = 5
CHARGES, DOWNLOADS = 300_000, 8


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


async def downloads(databases: Databases) -> None:
    for kind in ("PostgreSQL", "SQLite"):
        url = await ledger_with_history(databases, kind, CHARGES, ["large"])
        print(f"{kind}: {DOWNLOADS} downloads of a statement, on an account of {CHARGES:,} charges")
        async with started("tillbook", "--database", url, "serve", "--port") as server:
            await _beside_downloads(server)


async def _beside_downloads(server: Server) -> None:
    def browser() -> aiohttp.ClientSession:
        cookies = aiohttp.CookieJar(unsafe=True)
        return aiohttp.ClientSession(cookie_jar=cookies, raise_for_status=True, timeout=aiohttp.ClientTimeout())

    async def get(session: aiohttp.ClientSession, path: str) -> None:
        async with session.get(server.url + path) as answer:
            async for _ in answer.content.iter_any():
                pass

    async def call() -> None:
        hold = await gateway.post("/v1/holds", {"key": key.secret, "amount": 10})
        await gateway.post(f"/v1/holds/{hold['id']}/settle", {"amount": 5})

    async def report(name: str, load: asyncio.Future[object]) -> None:
        began = time.perf_counter()
        calls, pages = await asyncio.gather(_timed(call, load), _timed(lambda: get(neighbour, "/portal"), load))
        await load
        print(f"  {name}, {time.perf_counter() - began:.1f} s: a neighbour's call {calls}; their page {pages}")

    gateway = Client(server.port)
    async with AsyncLedger(server.url, token=TOKEN) as ledger, browser() as large, browser() as neighbour:
        await fund(ledger, ["neighbour"])
        key = await ledger.create_key("neighbour")
        for account, session in (("large", large), ("neighbour", neighbour)):
            await get(session, (await ledger.portal_link(account)).url.removeprefix(server.url))
        # The charges span 30 days, so this is the month that has most of them.
        statement = f"/portal/statements/{datetime.now(UTC) - timedelta(days=15):%Y-%m}"
        await report("alone", asyncio.ensure_future(asyncio.sleep(SECONDS)))
        await report(
            "beside them", asyncio.ensure_future(asyncio.gather(*(get(large, statement) for _ in range(DOWNLOADS))))
        )
    gateway.close()


async def _timed(work: Callable[[], Awaitable[None]], load: asyncio.Future[object]) -> str:
    times = []
    while not load.done():
        began = time.perf_counter()
        await work()
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.1)
    return f"takes {statistics.median(times):,.0f} ms, at worst {max(times):,.0f}"
