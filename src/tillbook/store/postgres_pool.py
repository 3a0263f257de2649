"""A few PostgreSQL connections, opened when first needed and replaced when they break."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from tillbook.errors import IncompatibleDatabase, InvalidRequest, Unavailable
from tillbook.store.forks import ForkAware, abandon

_CONNECT_TIMEOUT = 5
_OLDEST_SERVER = 15


class Seat:
    """A place for one connection. Its name and count of batches outlive the connections that fill it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.name = secrets.token_hex(12)
        self.batches = 0
        self.connection: asyncpg.Connection | None = None
        self.commits_lazily = False
        self._url = url
        self._options = options

    async def connect(self) -> asyncpg.Connection:
        if self.connection and not self.connection.is_closed():
            return self.connection
        try:
            connection: asyncpg.Connection = await asyncpg.connect(self._url, timeout=_CONNECT_TIMEOUT, **self._options)
        except ValueError:
            # The driver's message may quote the password.
            raise InvalidRequest("The postgresql:// URL is malformed.", field="url") from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise Unavailable(f"PostgreSQL cannot be reached: {str(error) or 'no answer in time'}.") from error
        self.connection = connection
        if connection.get_server_version().major < _OLDEST_SERVER:
            raise IncompatibleDatabase(f"Tillbook needs PostgreSQL {_OLDEST_SERVER} or newer.")
        self.commits_lazily = await connection.fetchval("show synchronous_commit") == "off"
        return connection

    def drop(self) -> None:
        if self.connection:
            self.connection.terminate()
            self.connection = None


class Pool(ForkAware):
    def __init__(self, url: str, size: int, **options: Any) -> None:
        self._url, self._size, self._options = url, size, options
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
        self._seats = [Seat(self._url, self._options) for _ in range(self._size)]
        self._free: asyncio.LifoQueue[Seat] = asyncio.LifoQueue()
        for seat in self._seats:
            self._free.put_nowait(seat)
