"""The servers of a run, with the relays in front of them and behind them."""

import asyncio
import json
import os
import random
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.chaos.databases import Citus, Replicated
from benchmarks.chaos.relay import Relay
from benchmarks.processes import TOKEN, Server, started
from tests.machines.recipes import url_of
from tillbook import AsyncLedger, TillbookError, Unauthorized, Unavailable

SERVERS = 3
COMMIT = b"COMMIT\0"

_ERRORS = {401: Unauthorized, 424: Unavailable, 502: Unavailable, 503: Unavailable}
"""The proxy answers 424 if a batch may or may not exist."""


class Servers:
    def __init__(self, stack: AsyncExitStack, program: str, database: Replicated | Citus, folder: Path) -> None:
        self._stack, self._database, self._config = stack, database, folder / "tillbook.toml"
        self.to_postgres = [Relay(server.port, counts=(COMMIT, database.cached_commit)) for server in database.servers]
        self.relays: list[Relay] = []
        """Each leads to one server or, while that is down, to the next."""
        self.ledgers: list[AsyncLedger] = []
        """One for each relay."""
        self.running: list[Server] = []
        self.url = url_of(*(relay.port for relay in self.to_postgres))
        self.kills = 0
        self._command = (program, "--database", self.url, "--config", str(self._config))

    async def start(self, tables: Mapping[str, Mapping[str, object]]) -> None:
        """Start them with these tables as their configuration."""
        lines = (f"{table}.{name} = {json.dumps(value)}" for table in tables for name, value in tables[table].items())
        self._config.write_text("\n".join(lines))
        for relay in self.to_postgres:
            self._stack.callback((await relay.listen()).close)
        self.running = list(await asyncio.gather(*(self._start() for _ in range(SERVERS))))
        ports = [server.port for server in self.running]
        self.relays = [Relay(*ports[first:], *ports[:first]) for first in range(SERVERS)]
        for relay in self.relays:
            self._stack.callback((await relay.listen()).close)
            self.ledgers.append(await self._stack.enter_async_context(AsyncLedger(relay.url, token=TOKEN)))
        self._session = await self._stack.enter_async_context(aiohttp.ClientSession())

    @property
    def any(self) -> AsyncLedger:
        return random.choice(self.ledgers)

    def kill(self, number: int) -> None:
        os.kill(self.running[number].pid, signal.SIGKILL)
        self.kills += 1

    async def restart(self, number: int) -> None:
        await asyncio.sleep(0.2)
        # A server does not start without its database.
        async with self._database.is_up:
            self.running[number] = await self._start(self.running[number].port)
        self.relays[number].cut_all()  # Its callers come back from the next server, with requests under way.

    @contextmanager
    def without_database(self) -> Iterator[None]:
        with ExitStack() as stack:
            for relay in self.to_postgres:
                stack.enter_context(relay.down())
            yield

    async def request(
        self, number: int, method: str, path: str, *, is_direct: bool = False, **options: Any
    ) -> tuple[Any, Mapping[str, str]]:
        """Return the JSON and the headers of a plain HTTP answer. A failure that may pass is `Unavailable`."""
        url = (self.running if is_direct else self.relays)[number].url
        try:
            async with self._session.request(method, url + path, **options) as answer:
                text = await answer.text()
        except aiohttp.ClientError as error:
            raise Unavailable(f"{method} {path}: {error!r}") from None
        if not answer.ok:
            raise _ERRORS.get(answer.status, TillbookError)(f"{method} {path}: {answer.status} {text}")
        return json.loads(text or "null"), answer.headers

    async def command(self, *arguments: str) -> list[str]:
        """Run `tillbook` as the operator would, and return its failure if there is one."""
        return await failure_of(sys.executable, "-m", *self._command, *arguments)

    async def _start(self, port: int | None = None) -> Server:
        return await self._stack.enter_async_context(started(*self._command, "serve", "--port", port=port))


async def failure_of(*command: str | Path) -> list[str]:
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    return [f"{' '.join(map(str, command))} failed: {output[-1000:].decode()}"] if process.returncode else []
