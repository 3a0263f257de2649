"""The spool that a ledger has when nothing is said, and how it keeps ledgers apart."""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.processes import python
from tests.servers import server_process
from tests.support import NOON, eventually, in_a_loop, journal, run_sql
from tillbook import AsyncLedger, Forbidden, Ledger, NotFound, Unauthorized, Unavailable
from tillbook.backends.spool.places import address_of
from tillbook.cli.main import app
from tillbook.upkeep.copy import copy_to_postgres


@pytest.fixture
def waiting(state_folder):
    return lambda: sorted(state_folder.glob("spool/*/*"))


@contextmanager
def outage(database, table="accounts"):
    run_sql(database, f"alter table {table} rename to away")
    try:
        yield
    finally:
        run_sql(database, f"alter table away rename to {table}")


def opened(database, **options):
    ledger = Ledger(database, **{"background": False} | options)
    ledger.create_account("acme", credit_limit=100)
    return ledger


def leave_calls(database, **options):
    """Leave a settle of 7 and a record of 3 in the spool."""
    with opened(database, **options) as ledger:
        hold = ledger.reserve("acme", amount=9)
        with outage(database):
            assert {ledger.settle(hold.id, amount=7).status, ledger.record("acme", amount=3).status} == {"pending"}


def billed_after_delivery(database, **options):
    with opened(database, **options) as ledger:
        ledger.run_due()
        return sorted(charge.amount for charge in ledger.charges("acme"))


def copy_of(database, target):
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)
    return str(target)


@pytest.mark.parametrize("place", ["sqlite", "postgres"])
def test_a_meter_a_record_and_a_release_outlast_an_outage_of_the_database(new_url, clock, waiting):
    with opened(database := new_url(), clock=clock) as ledger:
        unused = ledger.reserve("acme", amount=20)
        with ledger.meter("acme", amount=9) as call, outage(database):
            assert call.settle(amount=7).status == "pending"
            recorded = ledger.record("acme", amount=3, user="ann")
            assert ledger.release(unused.id).state == "open"
    assert ((recorded.status, recorded.amount, recorded.user), len(waiting())) == (("pending", 3, "ann"), 3)
    clock.advance(minutes=5)
    with opened(database, clock=clock) as ledger:
        ledger.run_due()
        assert sorted((c.amount, c.occurred_at) for c in ledger.charges("acme")) == [(3, NOON), (7, NOON)]
        assert (ledger.balance("acme").held, waiting(), ledger.audit().problems) == (0, [], [])


@pytest.mark.parametrize("key", [None, "order-1"])
def test_a_record_whose_answers_were_lost_is_booked_once(server, token, network, funded, clock, waiting, key):
    with Ledger(server, token=token, clock=clock, background=False) as remote:
        network.answers_to_lose = 4
        assert remote.record("acme", amount=3, idempotency_key=key).status == "pending"
        assert token.encode() not in waiting()[0].read_bytes()
        clock.advance(minutes=5)
        remote.run_due()
        assert not key or remote.record("acme", amount=3, idempotency_key=key).replayed
    assert (journal(funded)[1:], waiting()) == ([("charge", -3)], [])


def test_a_record_that_is_refused_is_not_kept_for_a_better_token(server, funded, tmp_path):
    reader = funded.create_token("reader", role="read-only").secret
    with Ledger(server, token=reader, spool=tmp_path / "spool") as remote, pytest.raises(Forbidden):
        remote.record("acme", amount=3)
    assert list((tmp_path / "spool").iterdir()) == []


@pytest.mark.parametrize("has_met_it", [False, True])
def test_a_process_that_starts_in_an_outage_spools_for_a_later_one_with_a_new_token(
    server, token, network, funded, waiting, has_met_it
):
    if has_met_it:
        with Ledger(server, token=token) as remote:
            remote.balance("acme")
    network.is_down = True
    with Ledger(server, token=token) as remote:
        assert remote.record("acme", amount=3).status == "pending"
    [path] = waiting()
    assert json.loads(path.read_text())["ledger"] == (funded._async._backend.ledger_id if has_met_it else None)
    network.is_down = False
    os.utime(path, (0, 0))
    with Ledger(server, token=funded.create_token("new", role="gateway").secret):  # Opening it is enough.
        assert (journal(funded)[1:], waiting()) == ([("charge", -3)], [])


def test_calls_stop_being_pending_at_a_url_where_no_ledger_has_ever_answered(server, token, waiting, caplog):
    with Ledger(f"{server}/mistyped", token=token, background=False) as remote:
        assert remote.record("acme", amount=3).status == "pending"
    assert "No ledger has ever answered at this URL" in caplog.text
    os.utime(waiting()[0], (time.time() - 601,) * 2)
    with Ledger(f"{server}/mistyped", token=token, background=False) as remote:
        with pytest.raises(Unavailable, match="answered 404"):
            remote.record("acme", amount=3)
        assert len(waiting()) == 1
        with pytest.raises(Unavailable, match="answered 404"):
            remote.settle("hold_0", amount=3)
        assert len(waiting()) == 2


def test_a_long_outage_of_a_ledger_that_has_answered_refuses_no_record(server, token, network, waiting):
    with Ledger(server, token=token, background=False) as remote:
        remote.balance("acme")
    network.is_down = True
    for _ in range(2):
        with Ledger(server, token=token, background=False) as remote:
            assert remote.record("acme", amount=3).status == "pending"
        os.utime(waiting()[0], (0, 0))


def test_a_record_with_a_wrong_token_raises_and_leaves_no_file(server, waiting):
    with Ledger(server, token="tbt_wrong") as remote, pytest.raises(Unauthorized):
        remote.record("acme", amount=3)
    assert waiting() == []


def test_files_that_were_written_while_the_clock_was_ahead_do_not_wait_for_that_time(url, waiting):
    leave_calls(url)
    for path in waiting():
        os.utime(path, (time.time() + 40 * 24 * 3600,) * 2)
    with Ledger(url) as ledger:
        assert (len(journal(ledger)), waiting()) == (2, [])


def test_a_ledger_that_meets_no_outage_makes_no_folder(url, state_folder):
    with opened(url) as ledger:
        ledger.record("acme", amount=3)
    assert CliRunner().invoke(app, ["--database", url, "spool"]).stdout == "Nothing waits in a spool.\n"
    assert not state_folder.exists()


def test_a_url_that_leads_to_another_ledger_books_nothing_there(url, tmp_path, waiting, caplog):
    leave_calls(url)
    first = copy_of(url, tmp_path / "first.db")
    Path(url).unlink()
    assert (billed_after_delivery(url), len(waiting())) == ([], 2)
    assert "may be another ledger's" in caplog.text
    copy_of(first, url)
    assert (billed_after_delivery(url), waiting()) == ([3, 7], [])


@pytest.mark.parametrize("is_one_folder", [False, True])
def test_a_copy_of_production_never_bills_production(url, tmp_path, is_one_folder):
    options = {"spool": tmp_path / "spool"} if is_one_folder else {}
    opened(url).close()
    leave_calls(staging := copy_of(url, tmp_path / "staging.db"), **options)
    assert (billed_after_delivery(url, **options), billed_after_delivery(staging, **options)) == ([], [3, 7])


def test_a_successor_at_another_address_books_the_files_and_leaves_them_for_the_original(url, tmp_path, waiting):
    leave_calls(url)
    successor = copy_of(url, tmp_path / "standby.db")
    assert [billed_after_delivery(successor) for _ in range(2)] == [[3, 7]] * 2
    assert (billed_after_delivery(url), waiting()) == ([3, 7], [])


def test_the_files_follow_a_ledger_that_is_copied_to_postgresql(url, new_postgres_url, waiting):
    leave_calls(url)
    asyncio.run(copy_to_postgres(Path(url), target := new_postgres_url(), lambda done: None))
    for path in waiting():
        os.utime(path, (0, 0))
    assert (billed_after_delivery(target), waiting()) == ([3, 7], [])


def test_a_person_can_list_files_and_book_them_in_another_ledger(url, tmp_path, waiting):
    opened(url).close()
    restored = copy_of(url, tmp_path / "restored.db")
    leave_calls(url)
    listed = json.loads(CliRunner().invoke(app, ["--database", restored, "spool", "--json"]).stdout)
    assert [(row["operation"], row["state"]) for row in listed] == [
        (op, "for another URL") for op in ("settle", "record")
    ]
    booked = CliRunner().invoke(app, ["--database", restored, "spool", "book", *(row["file"] for row in listed)])
    assert (booked.stdout, waiting(), billed_after_delivery(restored)) == ("Booked 2 files.\n", [], [3, 7])


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("postgresql://u:old@a/db?sslmode=require", "postgres://u:n%40ew@A/db?password=x", True),
        ("postgresql://u@a,b/db", "postgresql://u@b,a/db", True),
        ("https://billing.example.com", "https://billing.example.com/", True),
        ("sqlite:///ledger.db", "./ledger.db", True),
        ("postgresql://u@a/db", "postgresql://u@a/staging", False),
        ("postgresql://u@a:1/db", "postgresql://u@a:2/db", False),
        ("postgresql://u.production:p@pooler/db", "postgresql://u.staging:p@pooler/db", False),
        ("postgresql://u@a/db?search_path=x", "postgresql://u@a/db?search_path=y", False),
        ("postgresql://u@a/db", "postgresql+asyncpg://u@a/db", True),
        ("postgresql://u:old?1@a/db", "postgresql://u:new?2@a/db", True),
        ("postgresql://u:p?1@a/db", "postgresql://u:p?1@staging/db", False),
        ("postgresql+asyncpg://u@a/db", "postgresql+asyncpg://u@staging/db", False),
        ("jdbc:postgresql://a/db?currentSchema=x", "jdbc:postgresql://a/db?currentSchema=y", False),
        ("postgresql://u@a/db?schema=x", "postgresql://u@a/db?schema=y", False),
        ("postgresql:///db?host=/one", "postgresql:///db?host=/other", False),
        ("https://example.com/production", "https://example.com/staging", False),
    ],
)
def test_an_address_depends_on_which_ledger_a_url_means_and_on_no_secret(one, other, is_same):
    assert (address_of(one) == address_of(other)) == is_same


@pytest.mark.parametrize("variable", ["PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"])
def test_an_address_follows_the_variables_that_fill_a_url_in(monkeypatch, variable):
    full = "postgresql://u@a:1/db?service=s"
    before = address_of("postgresql://"), address_of(full)
    monkeypatch.setenv(variable, "2")
    assert (address_of("postgresql://") == before[0], address_of(full) == before[1]) == (False, True)


@pytest.mark.parametrize("options", [{"spool": False}, {"config": {"spool": False}}])
def test_the_spool_can_be_switched_off(url, state_folder, options):
    with opened(url, **options) as ledger, outage(url), pytest.raises(Unavailable):
        ledger.record("acme", amount=3)
    assert not state_folder.exists()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_folder_that_cannot_be_written_is_reported_and_promises_nothing(url, tmp_path, monkeypatch, caplog, is_named):
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    with opened(url, spool=blocked / "spool" if is_named else None) as ledger:
        assert (f"The spool {blocked}" in caplog.text, ledger.record("acme", amount=3).status) == (True, "booked")
        with outage(url), pytest.raises(Unavailable, match="database"):
            ledger.record("acme", amount=3)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_user_with_no_home_folder_can_open_a_ledger(url, tmp_path, monkeypatch, caplog, is_named):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    if is_named:
        leave_calls(url, spool=tmp_path / "spool")
    assert billed_after_delivery(url, spool=tmp_path / "spool" if is_named else None) == [3, 7] * is_named
    assert ("no home folder" in caplog.text) != is_named


def test_a_call_whose_hold_a_failover_lost_is_billed(url, tmp_path):
    with opened(url) as ledger:
        before = copy_of(url, tmp_path / "standby.db")
        with ledger.meter("acme", amount=9) as call:
            copy_of(before, url)
            assert call.settle(amount=7).status == "booked"
        assert (journal(ledger), ledger.audit().problems) == ([("charge", -7)], [])


def test_a_release_of_a_hold_that_is_gone_leaves_no_file(url, waiting):
    with opened(url) as ledger:
        with outage(url, "holds"), pytest.raises(Unavailable, match="waits in the spool"):
            ledger.release("hold_0")
        ledger.run_due()
        with pytest.raises(NotFound):
            ledger.release("hold_0")
    assert waiting() == []


@in_a_loop
async def test_a_cancelled_record_is_kept(server, token, network, funded, waiting):
    async with AsyncLedger(server, token=token, background=False) as remote:
        network.is_down = True
        recording = asyncio.create_task(remote.record("acme", amount=3))
        await asyncio.sleep(0)
        recording.cancel()
        await asyncio.wait([recording])
        assert len(waiting()) == 1


def test_forks_that_are_killed_while_the_database_is_locked_lose_nothing(url, waiting):
    script = """
        import os, sys, threading
        from tillbook import Ledger
        ledger = Ledger(sys.argv[1], background=False)
        input("ready\\n")
        child = os.fork()
        threading.Thread(target=ledger.record, args=["acme"], kwargs={"amount": 7 if child else 3}).start()
        if child:
            input()
            os.kill(child, 9)
            os.waitpid(child, 0)
            os.kill(os.getpid(), 9)
        threading.Event().wait(60)
    """
    opened(url).close()
    with python(script, url) as process, closing(sqlite3.connect(url)) as lock:
        assert process.stdout.readline()
        lock.execute("begin immediate")
        print(file=process.stdin, flush=True)
        eventually(lambda: sum(bool(path.stat().st_size) for path in waiting()) == 2)
        print(file=process.stdin, flush=True)
        assert process.wait() == -9
    assert (billed_after_delivery(url), waiting()) == ([3, 7], [])


def test_a_proxy_books_the_default_folder_of_release_0_1_0(url, tmp_path, waiting):
    leave_calls(url)
    (earlier := Path(f"{url}.spool")).mkdir()
    (earlier / "0.json").write_text(json.dumps(json.loads(waiting()[0].read_text())["command"]))
    os.utime(earlier / "0.json", (0, 0))
    shutil.rmtree(waiting()[0].parent)
    (config := tmp_path / "tillbook.toml").write_text('providers.local.base_url = "http://127.0.0.1:1"')
    with server_process(url, before=("--config", config)):
        eventually(lambda: not list(earlier.iterdir()))
    assert billed_after_delivery(url) == [7]
