"""Admission from a lease against a reserve that goes to the server, and whole cycles with and without leases."""

import asyncio
import random
import statistics
import time
from functools import partial

from benchmarks.databases import Databases, require_audit
from benchmarks.load import INPUT_TOKENS, MAX_OUTPUT_TOKENS, MODEL, Run, drive, interleave, response
from benchmarks.processes import TOKEN, started
from tillbook import AsyncLedger

ACCOUNT = "acme"
ROUNDS, SECONDS = 5, 2


class Timed:
    """Cycles whose reserves are timed. One was leased if the event loop did nothing else meanwhile."""

    def __init__(self, ledger: AsyncLedger) -> None:
        self._ledger = ledger
        self.leased: list[float] = []
        self.ordinary: list[float] = []

    async def run(self, callers: int) -> Run:
        return await drive(self._cycle, [ACCOUNT], callers, SECONDS)

    async def _cycle(self, account: str) -> None:
        turns: list[None] = []
        asyncio.get_running_loop().call_soon(turns.append, None)
        # No two estimates in a row are alike, as in life.
        prompt = INPUT_TOKENS + random.randrange(INPUT_TOKENS)
        began = time.perf_counter()
        hold = await self._ledger.reserve(
            account, model=MODEL, input_tokens=prompt, max_output_tokens=MAX_OUTPUT_TOKENS, user="ann"
        )
        took = time.perf_counter() - began
        (self.ordinary if turns else self.leased).append(took)
        await self._ledger.settle(hold.id, response=response())


async def leases(databases: Databases) -> None:
    url = await databases.new("PostgreSQL", [ACCOUNT])
    print(f"A remote ledger, one server on PostgreSQL, 1 account, {ROUNDS} x {SECONDS} s")
    async with started("tillbook", "--database", url, "serve", "--port") as server:
        for callers in (1, 64):
            async with (
                AsyncLedger(server.url, token=TOKEN) as without,
                AsyncLedger(server.url, token=TOKEN, leases=True) as leasing,
            ):
                plain, ours = Timed(without), Timed(leasing)
                loads = {"without": partial(plain.run, callers), "with": partial(ours.run, callers)}
                runs = await interleave(loads, ROUNDS)
            admission, trip = statistics.median(ours.leased), statistics.median(plain.ordinary)
            share = len(ours.leased) / (len(ours.leased) + len(ours.ordinary))
            faster, slower = runs["with"].per_second, runs["without"].per_second
            print(f"  {callers} at once")
            print(f"    admission under a lease {admission * 1e6:8,.1f} µs at the median, for {share:.1%} of calls")
            print(f"    an ordinary reserve     {trip * 1e6:8,.1f} µs ({trip / admission:,.0f}x as long)")
            print(f"    {faster:,.0f} cycles/s with leases, {slower:,.0f} without ({faster / slower:.2f}x)")
    await require_audit(url)
