"""Upgrading a ledger of release 0.1.0: its time, memory and disk, and what a kill half way leaves.

`TILLBOOK_BENCH_CALLS` sets the ledgers' sizes, such as `20000,100000`.
"""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.databases import Databases, query
from benchmarks.processes import PEAK, memory_of
from benchmarks.release.versions import TREE, Version, released, worker

_CALLS_OF_AN_ACCOUNT = 100


async def upgrade(databases: Databases) -> None:
    sizes = sorted(map(int, os.environ.get("TILLBOOK_BENCH_CALLS", "1000000").split(",")))
    for kind in ("PostgreSQL", "SQLite"):
        for calls in sizes:
            url, accounts = await databases.empty(kind), calls // _CALLS_OF_AN_ACCOUNT
            async with worker(released(), url, accounts) as old:
                await old.ask("write_history", calls)
                await old.ask("audit")
                totals = await old.ask("totals")
            copy = await _copy(databases, url)
            print(f"{kind}, {calls:,} calls of 0.1.0 on {accounts:,} accounts", flush=True)
            seconds = await _measure(databases, url, accounts, calls)
            await _kill_after(seconds / 2, copy)
            await _require_whole(released(), copy, totals)
            await _require_whole(TREE, copy, totals)
            print(f"  killed after {seconds / 2:.1f} s: 0.1.0 and then this tree gave the same totals, and audited it")


async def _measure(databases: Databases, url: str, accounts: int, calls: int) -> float:
    """Return the migration's seconds. The whole disk is watched, so as to count logs and temporary files."""
    before = await _size(url)
    async with worker(TREE, url, accounts) as new:
        began, least = time.perf_counter(), (free := shutil.disk_usage(databases.folder).free)
        migrating = asyncio.create_task(new.ask("migrate"))
        while not (await asyncio.wait([migrating], timeout=0.05))[0]:
            least = min(least, shutil.disk_usage(databases.folder).free)
        migrating.result()
        seconds, memory, after = time.perf_counter() - began, memory_of(new.pid, PEAK), await _size(url)
        print(f"  migration: {seconds:.1f} s, or {seconds / calls * 1e6:.0f} µs a call; the process took {_mb(memory)}")
        print(f"  disk: {_mb(before)} before, {_mb(free - least)} more at most, {_mb(after)} after")
        steps = await new.ask("first_steps")
        print("  " + ", ".join(f"{name} {took * 1000:,.0f} ms" for name, took in steps.items()), flush=True)
    return seconds


async def _kill_after(seconds: float, url: str) -> None:
    async with worker(TREE, url, 0) as new:
        with suppress(TimeoutError):
            await asyncio.wait_for(new.ask("migrate"), seconds)
            raise SystemExit("The migration ended before it could be killed.")
        await new.kill()


async def _require_whole(version: Version, url: str, totals: dict[str, object]) -> None:
    async with worker(version, url, 0) as process:
        now = await process.ask("totals")
        if changed := {name: (then, now[name]) for name, then in totals.items() if now[name] != then}:
            raise SystemExit(f"After the kill, {version.name} gives other totals: {changed}")
        await process.ask("audit")


async def _copy(databases: Databases, url: str) -> str:
    if not url.startswith("postgresql:"):
        return str(shutil.copy(url, f"{url}.copy"))
    name = urlsplit(url).path.lstrip("/")
    await query(databases.server.url, f"create database {name}_copy template {name} strategy file_copy")
    return url.replace(f"/{name}?", f"/{name}_copy?")


async def _size(url: str) -> int:
    if url.startswith("postgresql:"):
        return int(str(await query(url, "select pg_database_size(current_database())")))
    return (await asyncio.to_thread(Path(url).stat)).st_size


def _mb(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"
