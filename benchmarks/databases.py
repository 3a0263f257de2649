"""Empty databases for a benchmark, funded and analysed."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import asyncpg

from benchmarks.load import fund
from tests.postgres_server import PostgresServer
from tillbook import AsyncLedger


class Databases:
    def __init__(self, server: PostgresServer, folder: str) -> None:
        self.server = server
        self.folder = Path(folder)
        self._numbers = count()

    async def new(self, kind: str, accounts: Sequence[str]) -> str:
        name = f"bench_{next(self._numbers)}"
        url = str(self.folder / f"{name}.db")
        if kind == "PostgreSQL":
            await query(self.server.url, f"create database {name}")
            url = self.server.url.replace("/postgres?", f"/{name}?")
        async with AsyncLedger(url) as ledger:
            await fund(ledger, accounts)
        if kind == "PostgreSQL":
            # The hard case for a planner: it now believes that the tables are empty.
            await query(url, "analyze")
        return url


async def query(url: str, sql: str) -> object:
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def require_audit(url: str) -> None:
    async with AsyncLedger(url) as ledger:
        if problems := (await ledger.audit()).problems:
            raise SystemExit(f"The audit failed after a benchmark: {problems[:3]}")
