"""`python -m benchmarks [NAME …]` runs the named benchmarks, or all of them."""

import asyncio
import sys
import tempfile

from benchmarks import (
    bodies,
    books,
    budgets,
    command_line,
    costs,
    growth,
    isolation,
    leases,
    pages,
    proxy,
    rate_limits,
    server,
    throughput,
)
from benchmarks.databases import Databases
from tests.postgres_server import PostgresServer, find_binaries

BENCHMARKS = {
    "throughput": throughput.short,
    "sustained": throughput.sustained,
    "locked": isolation.locked_account,
    "downloads": isolation.downloads,
    "budget": budgets.service_budget,
    "rate-limits": rate_limits.rate_limits,
    "growth": growth.growth,
    "books": books.books,
    "pages": pages.pages,
    "cli": command_line.balance,
    "server": server.server,
    "leases": leases.leases,
    "proxy": proxy.throughput,
    "streams": proxy.streams,
    "bodies": bodies.bodies,
    "costs": costs.costs,
}


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(BENCHMARKS):
        raise SystemExit(f"Unknown: {', '.join(unknown)}. The benchmarks are {', '.join(BENCHMARKS)}.")
    if not (binaries := find_binaries()):
        raise SystemExit("The benchmarks need PostgreSQL's server programs, such as initdb.")
    for name in chosen or BENCHMARKS:
        with PostgresServer(binaries) as postgres, tempfile.TemporaryDirectory() as folder:
            asyncio.run(BENCHMARKS[name](Databases(postgres, folder)))


main(sys.argv[1:])
