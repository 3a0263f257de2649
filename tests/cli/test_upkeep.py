from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import run_sql
from tillbook.upkeep import cli as upkeep


def test_backup_makes_a_ledger_and_never_overwrites(tillbook, acme):
    assert tillbook("backup 'night #1?.db'") == "Backed up to night #1?.db.\nThe audit passed.\n"
    acme.charge("acme", amount=1)
    assert "never overwrites" in tillbook("backup 'night #1?.db'", 1)
    assert tillbook.json("--database 'night #1?.db' balance acme")["balance"] == 10_000_000


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("backup tillbook.db", "never overwrites"),
        ("backup stale.db", "stale.db-wal exists"),
        ("backup nowhere/copy.db", "No such file or directory"),
        ("--database postgresql://127.0.0.1/unused backup copy.db", "pg_dump"),
        ("--database typo.db backup copy.db", "no ledger at"),
        ("--database notes.txt backup copy.db", "not a database"),
        ("--database stale.db-wal backup copy.db", "not a Tillbook ledger"),
        ("--database :memory: rebuild", "needs the database itself"),
        ("--database http://127.0.0.1 rebuild", "needs the database itself"),
        ("copy copy.db", "must be a postgresql:// URL"),
    ],
)
def test_refusals_name_their_cause(tillbook, command, cause):
    run_sql("tillbook.db", "create table tillbook_versions (version)")
    Path("notes.txt").write_text("These are notes, and no ledger.")
    Path("stale.db-wal").touch()
    assert cause in tillbook(command, 1)
    assert sorted(file.name for file in Path().iterdir()) == ["notes.txt", "stale.db-wal", "tillbook.db"]


def test_a_ledger_that_fails_its_audit_is_still_backed_up_and_copied_and_then_rebuilt(tillbook, acme, new_postgres_url):
    run_sql("tillbook.db", "update accounts set balance = 5")
    assert "its balance is 5" in tillbook("backup before.db", 1)
    assert run_sql("before.db", "select balance from accounts") == [(5,)]
    assert "its balance is 5" in tillbook(f"copy '{(url := new_postgres_url())}'", 1)
    change = {"account": "acme", "counter": "accounts.balance", "item": None, "before": 5, "after": 10_000_000}
    assert tillbook.json(f"--database '{url}' rebuild")["changes"] == [change]

    assert "Counters that would change: 1." in tillbook("rebuild --dry-run")
    assert tillbook("rebuild").splitlines()[1:] == [
        "acme     accounts.balance           5  10000000",
        "Counters changed: 1. Amounts are micro-dollars.",
        "The audit passed.",
    ]
    assert tillbook("rebuild") == "No counter needs rebuilding.\nThe audit passed.\n"


def test_copy_fails_only_if_the_source_was_written_to_meanwhile(tillbook, acme, new_postgres_url, monkeypatch):
    assert tillbook(f"copy '{new_postgres_url()}'").endswith(" rows.\nThe audit passed.\n")

    @contextmanager
    def calls_meanwhile(description):
        yield lambda done: acme.charge("acme", amount=1)

    monkeypatch.setattr(upkeep, "progress_bar", calls_meanwhile)
    assert "those writes are not in the target" in tillbook(f"copy '{new_postgres_url()}'", 1)
