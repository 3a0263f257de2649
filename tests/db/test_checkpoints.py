"""SQLite before 3.51.3 can corrupt a file if one connection commits while another checkpoints. Ours never do both."""

import asyncio
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import filelock
import pytest

from tests.servers import tillbook
from tests.support import in_a_loop, run_sql
from tillbook import Ledger, Unavailable
from tillbook.db.connect import database_at
from tillbook.db.lanes import CALLS, read_for
from tillbook.db.sqlite import thread as sqlite_thread
from tillbook.upkeep.backup import back_up
from tillbook.upkeep.direct import sqlite_ledger, sqlite_transaction
from tillbook.upkeep.rebuild import rebuild

WRITE = "update accounts set balance = 1"


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "ledger.db")


def is_locked(url):
    descriptor = os.open(f"{url}.lock", os.O_RDWR | os.O_CREAT)
    try:
        return not filelock.lock_descriptor(descriptor, blocking=False)
    finally:
        os.close(descriptor)


def test_whatever_changes_the_file_or_its_log_has_the_turn_until_it_returns(url, tmp_path, monkeypatch):
    """With a checkpoint after every commit. The calls below run one at a time, so the lock is the caller's own."""
    changes, connect = [], sqlite3.connect

    def state():
        with suppress(FileNotFoundError):
            log = Path(f"{url}-wal").stat()
            return Path(url).stat().st_mtime_ns, log.st_size and log.st_mtime_ns

    def watched(name):
        def method(self, *arguments):
            before, result = state(), getattr(sqlite3.Connection, name)(self, *arguments)
            if before not in (None, state()):
                changes.append((name, is_locked(url)))
            return result

        return method

    names = ("execute", "executemany", "executescript", "commit", "rollback", "close")
    factory = type("Watched", (sqlite3.Connection,), {name: watched(name) for name in names})
    Ledger(url, background=False).close()
    with closing(connect(url)) as another_process:
        another_process.execute("select 1 from accounts").fetchall()
        monkeypatch.setattr(sqlite_thread, "_SETTINGS", "pragma wal_autocheckpoint = 1")
        monkeypatch.setattr(sqlite3, "connect", lambda *given, **options: connect(*given, factory=factory, **options))
        with Ledger(url, config={"pricing": {"markup_bps": 1}}, background=False) as ledger:
            ledger.create_account("acme", credit_limit=10)
            ledger.settle(ledger.reserve("acme", amount=5).id, amount=3, defer=True)
            ledger.portal_link("acme", base_url="https://example.com")
            assert ledger.audit().ok
        another_process.executescript(WRITE)
        assert not back_up(Path(url), tmp_path / "copy.db", lambda done: None).ok
        assert asyncio.run(rebuild(url, lambda change: None, lambda done: None)).ok
    assert set(changes) == {("commit", True), ("execute", True)}


@in_a_loop
async def test_connections_that_take_no_turn_cannot_write(ledger, url):
    database = database_at(url)
    for attempt in (database.rows(WRITE), read_for(CALLS, database.rows(WRITE)), database.snapshot([WRITE])):
        with pytest.raises(Unavailable, match="readonly"):
            await attempt
    await database.close()
    with pytest.raises(Unavailable, match="readonly"), sqlite_ledger(Path(url)) as connection:
        connection.execute(WRITE)


def test_another_process_closes_without_a_checkpoint_while_a_ledger_is_open(funded, url, tmp_path):
    before = Path(url).stat()
    with tillbook("--database", url, "backup", tmp_path / "copy.db") as process:
        assert process.wait() == 0
    assert (Path(url).stat().st_mtime_ns, Path(url).stat().st_size) == (before.st_mtime_ns, before.st_size)
    assert run_sql(str(tmp_path / "copy.db"), "select balance from accounts") == [(10_000_000,)]


def test_writers_still_take_turns_after_the_lock_file_was_deleted(url, monkeypatch):
    with Ledger(url, background=False) as ledger:
        ledger.create_account("acme")
        Path(f"{url}.lock").unlink()
        with sqlite_transaction(Path(url)) as other:
            other.commit()  # SQLite's own lock has ended, as it has during the checkpoint.
            monkeypatch.setattr(sqlite_thread, "PATIENCE", 0)
            with pytest.raises(Unavailable, match="locked"):
                ledger.create_account("bolt")
        assert ledger.create_account("bolt").id == "bolt"
