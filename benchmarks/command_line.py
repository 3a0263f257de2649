"""How long a short command takes, most of which is Python's own start."""

import asyncio
import statistics
import subprocess
import sys
import time

from benchmarks.databases import Databases


async def balance(databases: Databases) -> None:
    for kind in ("PostgreSQL", "SQLite"):
        url = await databases.new(kind, ["acme"])
        times = [await asyncio.to_thread(_time, "--database", url, "balance", "acme") for _ in range(11)]
        print(f"tillbook balance on {kind}: median {statistics.median(times):.2f} s of {len(times)}")


def _time(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tillbook", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started
