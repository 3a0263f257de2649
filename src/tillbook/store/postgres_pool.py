"""A few PostgreSQL connections, opened when first needed and replaced when they break."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from tillbook.errors import IncompatibleDatabase, InvalidRequest, Unavailable
from tillbook.store.forks import ForkAware, abandon

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
UNPREPARED = {"statement_cache_size": 0}

_CONNECT_TIMEOUT = 5
_OLDEST_SERVER = 15


class Seat:
    """A place for one connection. Its name and count of batches outlive the connections that fill it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.name = secrets.token_hex(12)
        self.batches = 0
        self.connection: asyncpg.Connection | None = None
        self.commits_lazily = False
        self._urls = _one_for_each_host(url)
        """The host that last answered comes first."""
        self._options = options

    async def connect(self) -> asyncpg.Connection:
        if self.connection and not self.connection.is_closed():
            return self.connection
        self.connection = connection = await self._open()
        if connection.get_server_version().major < _OLDEST_SERVER:
            raise IncompatibleDatabase(f"Tillbook needs PostgreSQL {_OLDEST_SERVER} or newer.")
        if self._options != UNPREPARED and await _is_pooled(connection):
            self.drop()
            self._options = UNPREPARED
            return await self.connect()
        self.commits_lazily = await connection.fetchval("show synchronous_commit") in ("off", "local")
        return connection

    async def _open(self) -> asyncpg.Connection:
        """Each host gets its own time: the driver would spend all of it on a first one that is silent."""
        urls, failures = self._urls, []
        options: dict[str, Any] = self._options | ({"target_session_attrs": "read-write"} if len(urls) > 1 else {})
        for _ in range(len(urls)):
            try:
                connection: asyncpg.Connection = await asyncpg.connect(urls[0], timeout=_CONNECT_TIMEOUT, **options)
                return connection
            except ValueError:
                # The driver's message may quote the password.
                raise InvalidRequest("The postgresql:// URL is malformed.", field="url") from None
            except FAILURES as error:
                failures.append(error)
                urls.append(urls.pop(0))
        causes = "; ".join(str(error) or "no answer in time" for error in failures)
        raise Unavailable(f"PostgreSQL cannot be reached: {causes}.") from failures[-1]

    def drop(self) -> None:
        if self.connection:
            self.connection.terminate()
            self.connection = None


def _one_for_each_host(url: str) -> list[str]:
    before, hosts, after = re.split(r"^(\w+://(?:[^/?]*@)?)([^/?]*)", url)[1:]
    return [before + host + after for host in hosts.split(",")]


async def _is_pooled(connection: asyncpg.Connection) -> bool:
    """A pooler makes up a process id. Behind one, a prepared statement's name could be another client's."""
    return await connection.execute(f"select where pg_backend_pid() = {connection.get_server_pid()}") == "SELECT 0"


class Pool(ForkAware):
    def __init__(self, url: str, size: int, **options: Any) -> None:
        self._url, self.size, self._options = url, size, options
        self._fill()
        self.watch_forks()

    @asynccontextmanager
    async def seat(self) -> AsyncIterator[Seat]:
        seat = await self._free.get()
        try:
            yield seat
        except BaseException:
            # Whatever it was doing, closing the connection rolls that back.
            seat.drop()
            raise
        finally:
            self._free.put_nowait(seat)

    async def close(self) -> None:
        for seat in self._seats:
            if seat.connection:
                with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                    await seat.connection.close(timeout=_CONNECT_TIMEOUT)
        self._fill()

    def after_fork_in_child(self) -> None:
        """Let go of the parent's sockets without a word on them, or its locks could outlive it."""
        with open(os.devnull) as nowhere:  # noqa: PTH123
            for seat in self._seats:
                if seat.connection and not seat.connection.is_closed():
                    socket = seat.connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
                    os.dup2(nowhere.fileno(), socket.fileno(), inheritable=False)
        abandon(self._seats, self._free)
        self._fill()

    def _fill(self) -> None:
        self._seats = [Seat(self._url, self._options) for _ in range(self.size)]
        self._free: asyncio.LifoQueue[Seat] = asyncio.LifoQueue()
        for seat in self._seats:
            self._free.put_nowait(seat)
