"""One SQLite connection and the thread that uses it, so that the event loop never waits for the disk."""

import asyncio
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import TypeVar

# This must not wait for the first write: a fork while the writer's thread imports it never ends.
import filelock

from tillbook.db.database import PATIENCE
from tillbook.db.forks import ForkAware
from tillbook.db.lanes import share_of
from tillbook.db.threads import Workers, real_lock, unpatched
from tillbook.errors import Unavailable

T = TypeVar("T")

_LOCK_POLL = 0.001
_LONGEST_LOG = 8000
"""The log's limit in pages. A long log lets a checkpoint write a busy page once, and not every few commits."""
_PLENTY_LASTS = 0.1
"""Seconds for which a disk that has room for the longest log is not measured again."""
_PAGE_BYTES = 4096
_SETTINGS = "pragma synchronous = full; pragma fullfsync = on; pragma cache_size = -16384; pragma secure_delete = on"


class SqliteThread(ForkAware):
    def __init__(self, path: Path | None, *, only_reads: bool = False) -> None:
        self._path = path
        self._only_reads = only_reads
        self._connection: sqlite3.Connection | None = None
        self._lock_file: int | None = None
        self._plenty_until = -inf
        self._working = real_lock()
        self._worker: Workers | None = None
        self.watch_forks()

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._submit(lambda: work(self._connect()))

    async def close(self) -> None:
        if worker := self._worker:
            await self._submit(self.disconnect)
            worker.stop()
            self._worker = None

    @contextmanager
    def turn_to_write(self, *, is_patient: bool = False) -> Iterator[None]:
        """Queue on a lock file, because SQLite's own waiting backs off until a busy process starves the rest.

        Every commit and checkpoint must happen inside a turn. SQLite before 3.51.3 can corrupt the file if one
        connection commits while another checkpoints, and its own lock ends before the checkpoint that follows a commit.
        """
        if self._path is None:
            yield
            return
        deadline = inf if is_patient else time.monotonic() + PATIENCE
        while not filelock.lock_descriptor(lock_file := self._open_lock_file(), blocking=False):
            if time.monotonic() > deadline:
                raise Unavailable(f"Another process has kept {self._path} locked for {PATIENCE:g} seconds.")
            unpatched("time", "sleep")(_LOCK_POLL)
        try:
            yield
        finally:
            filelock.unlock_descriptor(lock_file)

    def _open_lock_file(self) -> int:
        """Open the lock file. A deleted one is opened anew, since other processes no longer see a lock on it."""
        if self._lock_file is not None and not os.fstat(self._lock_file).st_nlink:
            os.close(self._lock_file)
            self._lock_file = None
        if self._lock_file is None:
            self._lock_file = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o666)
        return self._lock_file

    def fit_log_to_disk(self, connection: sqlite3.Connection) -> None:
        """Limit the log to an eighth of the free room, so that it does not crowd out the ledger on a small disk."""
        if (now := time.monotonic()) < self._plenty_until:
            return
        total, _, free = shutil.disk_usage(self._path.parent) if self._path else (0, 0, 0)
        pages = max(1, min(_LONGEST_LOG, free // 8 // _PAGE_BYTES)) if total else _LONGEST_LOG
        connection.execute(f"pragma wal_autocheckpoint = {pages}")
        if pages == _LONGEST_LOG:
            self._plenty_until = now + _PLENTY_LASTS

    def before_fork(self) -> None:
        """Close a connection to a file, which could lose committed rows by crossing a fork. One to memory is copied."""
        self._working.acquire()
        if self._path:
            self.disconnect()

    def after_fork_in_parent(self) -> None:
        self._working.release()

    def after_fork_in_child(self) -> None:
        self._working, self._worker = real_lock(), None

    def _submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        def work_between_forks() -> T:
            with self._working:
                return work()

        self._worker = self._worker or Workers("tillbook-sqlite", 1)
        return self._worker.submit(work_between_forks)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._path or ":memory:", timeout=PATIENCE, isolation_level=None, check_same_thread=False
            )
            connection.executescript(f"{_SETTINGS}; pragma query_only = {self._only_reads}")
            self._connection = connection
        return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        if self._lock_file is not None:
            os.close(self._lock_file)
        self._connection = self._lock_file = None
        self._plenty_until = -inf


class SqliteReaders(ForkAware):
    """A lane of connections that cannot write. Each opens, and starts its thread, when it is first needed."""

    def __init__(self, path: Path, size: int) -> None:
        self._threads = [SqliteThread(path, only_reads=True) for _ in range(size)]
        self._free_all()
        self.watch_forks()

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with share_of(self, len(self._threads)):
            free = self._free
            thread = await free.get()
            try:
                return await thread.run(work)
            finally:
                free.put_nowait(thread)

    async def close(self) -> None:
        for thread in self._threads:
            await thread.close()
        self._free_all()

    def after_fork_in_child(self) -> None:
        self._free_all()

    def _free_all(self) -> None:
        self._free: asyncio.LifoQueue[SqliteThread] = asyncio.LifoQueue()
        for thread in self._threads:
            self._free.put_nowait(thread)
