"""A process that works on one ledger as it is told: a line of JSON in, and a line out. Either version can run it."""

import asyncio
import hashlib
import json
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import msgspec
from msgspec.structs import asdict

import tillbook
from benchmarks.databases import require_audit
from benchmarks.load import INPUT_TOKENS, MAX_OUTPUT_TOKENS, MODEL, Run, cycle_on, drive, fund, names, response
from tillbook import AsyncLedger, Ledger


class Worker:
    def __init__(self, url: str, accounts: int, stack: AsyncExitStack) -> None:
        self._url, self._accounts, self._stack = url, names(accounts), stack

    async def source(self) -> str:
        return tillbook.__file__

    async def fund(self) -> str:
        """Make the tables and the accounts, and return a key of the first."""
        async with AsyncLedger(self._url) as ledger:
            await fund(ledger, self._accounts)
            return str((await ledger.create_key(self._accounts[0])).secret)

    async def audit(self) -> None:
        await require_audit(self._url)

    async def write_history(self, calls: int) -> None:
        from benchmarks.release.old_history import write_history  # Only 0.1.0 can import it.

        await write_history(self._url, self._accounts, calls)

    async def totals(self) -> object:
        async with AsyncLedger(self._url, background=False) as ledger:
            balances = {one.id: (await ledger.balance(one.id)).balance async for one in ledger.accounts()}
            digest = hashlib.sha256(json.dumps(balances, sort_keys=True).encode()).hexdigest()
            usage = [(row.calls, row.input_tokens, row.cost, row.amount) for row in await ledger.usage(by="feature")]
            sums = {**asdict(await ledger.size()), **asdict(await ledger.trial_balance())}
        return msgspec.to_builtins({**sums, "accounts' balances": digest, "usage": usage})

    async def migrate(self) -> None:
        from tillbook.upkeep.direct import migrate  # 0.1.0 has none.

        await migrate(self._url)

    async def first_steps(self) -> dict[str, float]:
        """Return the seconds that each takes, one after another, while the background work begins."""
        ledger, seconds = AsyncLedger(self._url), {}
        steps: dict[str, Callable[[], Awaitable[object]]] = {
            "opening": lambda: self._stack.enter_async_context(ledger),
            "first balance": lambda: ledger.balance(self._accounts[0]),
            "first call": lambda: cycle_on(ledger)(self._accounts[0]),
            "first usage report": lambda: ledger.usage(by=["day", "model"]),
            "first trial balance": ledger.trial_balance,
        }
        for name, step in steps.items():
            began = time.perf_counter()
            await step()
            seconds[name] = time.perf_counter() - began
        return seconds

    async def open_async(self) -> None:
        self._cycle = cycle_on(await self._stack.enter_async_context(AsyncLedger(self._url)))

    async def open_baseline(self) -> None:
        from benchmarks.release.baseline import Baseline  # Only 0.1.0 can import it.

        self._cycle = (await self._stack.enter_async_context(Baseline(self._url))).cycle

    async def open_sync(self) -> None:
        self._ledger = self._stack.enter_context(Ledger(self._url))

    async def open_rollups(self) -> None:
        from tillbook.db.connect import database_at  # 0.1.0 has none.

        self._database = database_at(self._url)
        self._stack.push_async_callback(self._database.close)

    async def catch_up(self) -> None:
        """Do now what the ledger's background jobs would do for the calls so far."""
        from tillbook.core.calls.rollups.summing import sum_up

        await sum_up(self._database, datetime.now(UTC), UTC)

    async def drive(self, callers: int, seconds: float) -> Run:
        return await drive(self._cycle, self._accounts, callers, seconds)

    async def drive_threads(self, callers: int, seconds: float) -> Run:
        latencies, start = [], time.perf_counter()

        def caller(ledger: Ledger) -> None:
            while (began := time.perf_counter()) < start + seconds:
                account = random.choice(self._accounts)
                hold = ledger.reserve(
                    account, model=MODEL, input_tokens=INPUT_TOKENS, max_output_tokens=MAX_OUTPUT_TOKENS
                )
                ledger.settle(hold.id, response=response())
                latencies.append(time.perf_counter() - began)

        with ThreadPoolExecutor(callers) as threads:
            list(threads.map(caller, [self._ledger] * callers))
        cycles = len(latencies)
        return Run(cycles / (time.perf_counter() - start), statistics.median(latencies), max(latencies), cycles)

    async def fill(self, calls: int) -> None:
        turns = iter(range(calls))

        async def caller() -> None:
            for _ in turns:
                await self._cycle(random.choice(self._accounts))

        await asyncio.gather(*(caller() for _ in range(64)))


async def _serve(url: str, accounts: int) -> None:
    async with AsyncExitStack() as stack:
        worker = Worker(url, accounts, stack)
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(worker, method)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
