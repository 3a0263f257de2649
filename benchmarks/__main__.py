"""`python -m benchmarks [NAME …]` runs the named benchmarks, or all of them.

`release` stands for all that compare with release 0.1.0. `BENCH_ROUNDS` and `BENCH_SECONDS` set their turns.
"""

import asyncio
import sys
import tempfile
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from benchmarks import (
    account_size,
    age,
    bodies,
    books,
    budgets,
    cluster,
    command_line,
    daily_audit,
    growth,
    isolation,
    leases,
    pages,
    proxy,
    rate_limits,
    server,
)
from benchmarks.databases import Databases
from benchmarks.release import embedded, served, storage, upgrade
from tests.postgres_server import PostgresServer, find_binaries

Benchmark = Callable[[Databases], Coroutine[Any, Any, None]]

RELEASE: dict[str, Benchmark] = {
    "release-single": embedded.single,
    "release-postgres": partial(embedded.many, kind="PostgreSQL"),
    "release-sqlite": partial(embedded.many, kind="SQLite"),
    "release-threads": embedded.threads,
    "release-api": served.api,
    "release-proxy": served.proxy,
    "release-processes": embedded.processes,
    "release-storage": storage.storage,
}
BENCHMARKS: dict[str, Benchmark] = {
    **RELEASE,
    "upgrade": upgrade.upgrade,
    "sustained": partial(embedded.many, kind="PostgreSQL", rounds=1, seconds=60),
    "cluster": cluster.cluster,
    "locked": isolation.locked_account,
    "downloads": isolation.downloads,
    "budget": budgets.service_budget,
    "rate-limits": rate_limits.rate_limits,
    "account-size": account_size.account_size,
    "growth": growth.growth,
    "age": age.age,
    "books": books.books,
    "daily-audit": daily_audit.daily_audit,
    "pages": pages.pages,
    "cli": command_line.balance,
    "server": server.server,
    "leases": leases.leases,
    "proxy": proxy.throughput,
    "streams": proxy.streams,
    "bodies": bodies.bodies,
}


def main(chosen: list[str]) -> None:
    chosen = [part for name in chosen for part in (RELEASE if name == "release" else [name])]
    if unknown := set(chosen) - set(BENCHMARKS):
        raise SystemExit(f"Unknown: {', '.join(unknown)}. The benchmarks are {', '.join(BENCHMARKS)}.")
    if not (binaries := find_binaries()):
        raise SystemExit("The benchmarks need PostgreSQL's server programs, such as initdb.")
    for name in chosen or BENCHMARKS:
        with PostgresServer(binaries) as postgres, tempfile.TemporaryDirectory() as folder:
            asyncio.run(BENCHMARKS[name](Databases(postgres, folder)))


main(sys.argv[1:])
