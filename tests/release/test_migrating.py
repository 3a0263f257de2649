"""An upgrade may take minutes: it survives a kill and time limits, and other processes wait for it."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

from tests.processes import python
from tests.release import stored
from tests.support import is_postgres, run_sql
from tillbook import IncompatibleDatabase, Ledger

RELEASE = stored.STORED / "0.1.0"
MIGRATE_UNTIL_TOLD = """
    import asyncio, sys
    from tillbook.db.connect import database_at
    from tillbook.upkeep.model_names import mend_data

    async def mend_and_wait(dialect, version, query):
        await mend_data(dialect, version, query)
        if dialect == "sqlite":  # A large ledger's changes are on disk before the commit, as they overflow the cache.
            await query("pragma cache_size = 1")
            await query("update charges set description = description")
        else:
            assert tuple(*await query("show statement_timeout")) == ("0",)
        print("uncommitted")
        if sys.argv[2:] and dialect == "postgres":
            await query("select pg_sleep(600)")
        input()

    async def migrate(database):
        await database.migrate(mend_and_wait)
        await database.close()

    asyncio.run(migrate(database_at(sys.argv[1])))
"""


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path):
    return stored.copy_of(RELEASE, request.param, request, tmp_path)


def everything(url):
    return {name: sorted(map(repr, run_sql(url, f"select * from {name}"))) for name in stored.tables(url)}


def audit(url):
    with Ledger(url, background=False) as ledger:
        return ledger.audit().problems


def test_a_kill_in_the_middle_of_a_statement_leaves_every_row_and_frees_the_tables(old, caplog):
    before = everything(old)
    with python(MIGRATE_UNTIL_TOLD, old, "in a long statement") as migrating:
        assert migrating.stdout.readline() == "uncommitted\n"
    assert everything(old) == before
    assert audit(old) == []
    assert "upgraded from format 1" in caplog.text


def test_a_second_process_waits_for_longer_than_any_time_limit(old, monkeypatch):
    limited = old
    if is_postgres(old):
        limited += "&statement_timeout=60000&lock_timeout=100"
    else:
        monkeypatch.setattr("tillbook.db.sqlite.thread.PATIENCE", 0.3)
        with closing(sqlite3.connect(old)) as backup:
            backup.execute("pragma journal_mode = delete")

    def open_and_close():
        Ledger(limited, background=False).close()

    with ThreadPoolExecutor(1) as thread, python(MIGRATE_UNTIL_TOLD, limited) as migrating:
        assert migrating.stdout.readline() == "uncommitted\n"
        second = thread.submit(open_and_close)
        assert not wait([second], timeout=0.8).done
        migrating.communicate("\n")
        second.result()
    assert migrating.returncode == 0


def test_the_log_of_an_upgrade_does_not_stay_on_the_disk(tmp_path):
    with Ledger(url := stored.copy_of(RELEASE, "sqlite", None, tmp_path), background=False):
        assert Path(f"{url}-wal").stat().st_size < Path(url).stat().st_size / 2


def test_an_old_sqlite_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 38, 5))
    with pytest.raises(IncompatibleDatabase, match=r"SQLite 3\.39"):
        Ledger(tmp_path / "ledger.db")
