"""One SQLite connection and the thread that uses it, so that the event loop never waits for the disk."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from tillbook.errors import Unavailable
from tillbook.store.database import PATIENCE
from tillbook.store.forks import ForkAware

T = TypeVar("T")
Job = tuple[Callable[[], Any], asyncio.Future[Any]]

_LOCK_POLL = 0.001

# A long log lets a checkpoint write each busy page once, and not once for every few commits.
_SETTINGS = """
    pragma synchronous = full; pragma fullfsync = on; pragma cache_size = -16384; pragma wal_autocheckpoint = 8000
"""


class SqliteThread(ForkAware):
    """A daemon thread rather than an executor, which refuses work once the main thread has ended."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._lock_file: int | None = None
        self._working = threading.Lock()
        self._jobs: SimpleQueue[Job | None] | None = None
        self.watch_forks()

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._submit(lambda: work(self._connect()))

    async def close(self) -> None:
        if jobs := self._jobs:
            await self._submit(self.disconnect)
            jobs.put(None)
            self._jobs = None

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """Writers queue on a lock file: SQLite's own waiting backs off until a busy process starves the rest."""
        if self._path is None:
            yield
            return
        import filelock  # Slow to import, and readers do without it.

        if self._lock_file is None:
            self._lock_file = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o666)
        deadline = time.monotonic() + PATIENCE
        while not filelock.lock_descriptor(self._lock_file, blocking=False):
            if time.monotonic() > deadline:
                raise Unavailable(f"Another process has kept {self._path} locked for {PATIENCE:g} seconds.")
            time.sleep(_LOCK_POLL)
        try:
            yield
        finally:
            filelock.unlock_descriptor(self._lock_file)

    def before_fork(self) -> None:
        """A connection that crosses a fork can lose committed rows. One to memory is simply copied."""
        self._working.acquire()
        if self._path:
            self.disconnect()

    def after_fork_in_parent(self) -> None:
        self._working.release()

    def after_fork_in_child(self) -> None:
        self._working, self._jobs = threading.Lock(), None

    def _submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=self._serve, args=(self._jobs,), name="tillbook-sqlite", daemon=True).start()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def _serve(self, jobs: SimpleQueue[Job | None]) -> None:
        for work, future in iter(jobs.get, None):
            with self._working:
                try:
                    outcome = future.set_result, work()
                except Exception as error:
                    outcome = future.set_exception, error
            with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
                future.get_loop().call_soon_threadsafe(_answer, future, *outcome)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._path or ":memory:", timeout=PATIENCE, isolation_level=None, check_same_thread=False
            )
            connection.executescript(_SETTINGS)
            self._connection = connection
        return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        if self._lock_file is not None:
            os.close(self._lock_file)
        self._connection = self._lock_file = None


def _answer(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: object) -> None:
    if not future.cancelled():
        settle(outcome)
