"""A `Ledger` in a program that gevent has patched, whenever the patch comes."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import asyncpg
import pytest

from tests.processes import python
from tests.servers import client, serving
from tillbook import Ledger

pytestmark = pytest.mark.skipif(os.name != "posix", reason="gunicorn needs fork")


@pytest.fixture
def ledgers(tmp_path, new_postgres_url):
    """Each kind's URL and token. The server shares the SQLite file, and is found by name."""
    file, postgres = str(tmp_path / "ledger.db"), new_postgres_url()
    for url in (postgres, file):
        with Ledger(url, background=False) as ledger:
            ledger.create_account("acme", credit_limit="unlimited")
            token = ledger.create_token("app", role="admin").secret
    with serving(file) as server:
        remote = server.replace("127.0.0.1", "localhost")
        yield {"sqlite": (file, None), "postgres": (postgres, None), "remote": (remote, token)}


@contextmanager
def gunicorn(ledgers, when, *options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "--no-control-socket", *options]
        command += ["-b", f"fd://{listener.fileno()}", "--pythonpath", Path(__file__).parent, "gevent_app:app"]
        environment = os.environ | {"LEDGERS": json.dumps(ledgers), "WHEN": when}
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as process:
            try:
                with client(f"http://127.0.0.1:{listener.getsockname()[1]}", token=None) as http:
                    yield lambda path: http.get(path).json()
            finally:
                process.terminate()


@contextmanager
def locked(url):
    if not url.startswith("postgres"):
        with closing(sqlite3.connect(url, isolation_level=None)) as connection:
            connection.execute("begin immediate")
            yield
        return
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(url))
        runner.run(connection.execute("begin; select from accounts for update"))
        yield
        runner.run(connection.close())


@pytest.mark.parametrize(
    ("when", "options"), [("make use", ["--preload"]), ("patch make use", ["--preload"]), ("make", [])]
)
def test_gunicorn_serves_calls_and_one_that_waits_holds_up_no_other_greenlet(ledgers, when, options):
    with gunicorn(ledgers, when, *options) as get:
        for name, (url, token) in ledgers.items():
            assert get(f"/calls/{name}") == [7] * 20
            with locked(ledgers["sqlite"][0] if token else url):
                get(f"/start/{name}")
                assert get("/look/") == {"is_done": False, "sees_a_loop": False}
            assert get("/finish/") == 7
    for name, calls in ("sqlite", 42), ("postgres", 21):
        with Ledger(ledgers[name][0], background=False) as ledger:
            assert (ledger.balance("acme").balance, ledger.audit().problems) == (-7 * calls, [])


PATCHED_LATE = """
    import json, os, sys, time
    from tillbook import Ledger

    places = json.loads(sys.argv[1]).values()
    early = [Ledger(url, token=token) for url, token in places]
    from gevent import monkey, spawn
    monkey.patch_all()

    def use_and_close(ledgers):
        for ledger in ledgers:
            with ledger:
                calls = [spawn(ledger.charge, "acme", amount=1) for _ in range(5)]
                print(sum(call.get().amount for call in calls), ledger.audit().problems)

    use_and_close(early)
    descriptors = len(os.listdir("/dev/fd"))
    use_and_close(Ledger(url, token=token) for url, token in places)
    while len(os.listdir("/dev/fd")) > descriptors:
        time.sleep(0.01)
"""


def test_a_ledger_that_is_open_outlives_the_patch_and_a_closed_one_keeps_no_descriptor(ledgers):
    with python(PATCHED_LATE, json.dumps(ledgers)) as process:
        assert (process.communicate(timeout=60)[0], process.returncode) == ("5 []\n" * 6, 0)
