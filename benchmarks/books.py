"""Reconciling, exporting and auditing with the real commands: time, memory, growth and the effect on live calls.

`TILLBOOK_BENCH_CALLS` sets the ledgers' sizes, such as `20000,100000`.
"""

import asyncio
import csv
import json
import os
import random
import resource
import sys
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.databases import Databases
from benchmarks.history import ACCOUNTS, PROVIDER, ledger_with_history
from benchmarks.load import cycle_on
from benchmarks.processes import PEAK, memory_of
from tillbook import AsyncLedger

CALLERS = 16
MISMATCH_EVERY = 100
JOBS = ("reconcile", "export usage", "export journal", "export beancount", "audit")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the command, without PostgreSQL's."""
    memory: int


class Traffic(NamedTuple):
    per_second: float
    slowest: float


async def books(databases: Databases) -> None:
    sizes = sorted(map(int, os.environ.get("TILLBOOK_BENCH_CALLS", "100000,1000000").split(",")))
    for kind in ("PostgreSQL", "SQLite"):
        smallest: dict[str, Cost] = {}
        for calls in sizes:
            jobs = _Jobs(await ledger_with_history(databases, kind, calls), databases.folder)
            print(f"{kind}, {calls:,} calls on {len(ACCOUNTS):,} accounts")
            for job in JOBS:
                cost = await jobs.run(await jobs.prepare(job))
                line = f"{cost.seconds:6.1f} s, {cost.cpu_seconds:5.1f} s of CPU, {cost.memory / 2**20:4.0f} MB"
                if (first := smallest.setdefault(job, cost)) is not cost:
                    line += f"; {cost.seconds / first.seconds:.1f}x the time for {calls / sizes[0]:g}x the calls"
                print(f"  {job:17}{line}")
        await _with_live_calls(jobs)


async def _with_live_calls(jobs: "_Jobs") -> None:
    print(f"  with {CALLERS} callers, against the 3 seconds before")
    async with AsyncLedger(jobs.url, background=False) as ledger:
        await _traffic_during(ledger, asyncio.sleep(1))
        for job in JOBS:
            arguments = await jobs.prepare(job)
            alone = await _traffic_during(ledger, asyncio.sleep(3))
            during = await _traffic_during(ledger, running := asyncio.create_task(jobs.run(arguments)))
            print(
                f"  {job:17}{running.result().seconds:6.1f} s, {during.per_second:,.0f} calls a second "
                f"({during.per_second / alone.per_second:.2f}x), "
                f"the slowest {during.slowest * 1000:,.0f} ms (alone {alone.slowest * 1000:,.0f})"
            )


async def _traffic_during(ledger: AsyncLedger, work: Awaitable[object]) -> Traffic:
    task, cycle, started = asyncio.ensure_future(work), cycle_on(ledger), time.perf_counter()
    latencies: list[float] = []

    async def caller() -> None:
        while not task.done():
            began = time.perf_counter()
            await cycle(random.choice(ACCOUNTS))
            latencies.append(time.perf_counter() - began)

    await asyncio.gather(task, *(caller() for _ in range(CALLERS)))
    return Traffic(len(latencies) / (time.perf_counter() - started), max(latencies))


class _Jobs:
    def __init__(self, url: str, folder: Path) -> None:
        self.url, self._file = url, folder / "books.txt"
        self._history_ends = datetime.now(UTC)
        self._planted = 0

    async def prepare(self, job: str) -> list[str]:
        """Answers with the command's arguments."""
        self._file.unlink(missing_ok=True)
        if job == "reconcile":
            await self._write_report()
            return [job, "--provider", PROVIDER, "--file", str(self._file), "--json"]
        return [job] if job == "audit" else [*job.split(), "--output", str(self._file)]

    async def run(self, arguments: list[str]) -> Cost:
        started, cpu_before, memory = time.perf_counter(), _cpu_of_children(), 0
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "tillbook", "--database", self.url, *arguments, stdout=asyncio.subprocess.PIPE
        )
        ended = asyncio.create_task(process.communicate())
        # The peak that `wait` reports would include this process's, from before the exec.
        while not (await asyncio.wait([ended], timeout=0.05))[0]:
            with suppress(OSError, IndexError):
                memory = memory_of(process.pid, PEAK)
        cost, output = Cost(time.perf_counter() - started, _cpu_of_children() - cpu_before, memory), ended.result()[0]
        if process.returncode:
            raise SystemExit(f"{arguments[0]} failed: {output[:500]!r}")
        if arguments[0] == "reconcile":
            found = [(total["kind"], total["outcome"], total["count"]) for total in json.loads(output)["sums"]]
            if found != [("usage", "booked", self._planted)]:
                raise SystemExit(f"{self._planted:,} mismatches were planted, and reconcile found {found}.")
        return cost

    async def _write_report(self) -> None:
        self._planted = rows = 0
        with self._file.open("w", newline="") as file:
            write = csv.writer(file).writerow
            write(["provider_request_id", "at", "model", "input_tokens", "output_tokens"])
            async with AsyncLedger(self.url, background=False) as ledger:
                async for call in ledger.calls(until=self._history_ends):
                    assert call.usage
                    is_wrong, rows = rows % MISMATCH_EVERY == 0, rows + 1
                    self._planted += is_wrong
                    tokens = call.usage.input_tokens, call.usage.output_tokens + 50 * is_wrong
                    model = str(call.model).removeprefix(f"{PROVIDER}/")
                    write([call.provider_request_id, call.occurred_at.isoformat(), model, *tokens])


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
