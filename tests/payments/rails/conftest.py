"""A server with one empty account, acme, and the rails that a test asks for. The audit must pass afterwards."""

import shutil
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from importlib import import_module

import pytest

from tests.payments.rails.till import FEE, Host, Till
from tests.support import Clock, run_sql
from tillbook import Ledger
from tillbook.backends import remote
from tillbook.payments.rails.registry import load_rail


def prepare(database):
    with Ledger(database, background=False) as ledger:
        ledger.create_account("acme")
        return database, ledger.create_token("ops", role="admin").secret


@pytest.fixture(scope="session")
def stand_ins():
    """By name. Each is imported and started when it is first needed."""
    with ExitStack() as stack:

        @cache
        def start(name):
            rail, _ = load_rail(name)
            kind = getattr(import_module(f"tests.payments.rails.stand_ins.{name}"), f"{rail.__name__}StandIn")
            return stack.enter_context(kind().running())

        yield start


@pytest.fixture(scope="session")
def host():
    with Host().running() as host:
        yield host


@pytest.fixture(scope="session")
def prepared_file(tmp_path_factory):
    return prepare(str(tmp_path_factory.mktemp("rails") / "ledger.db"))


@pytest.fixture
def database(request, prepared_file, tmp_path):
    """With an admin's token. SQLite, unless a test is marked `on_both_databases`."""
    if getattr(request, "param", None) == "postgres":
        return prepare(request.getfixturevalue("reused_schema").emptied())
    path, token = prepared_file
    copy = str(shutil.copy(path, tmp_path))
    run_sql(copy, "delete from restore_watch")  # Or else it would seem to have been switched off since it was made.
    return copy, token


@pytest.fixture
def till(host, database, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS", ())
    (url, token), clock = database, Clock(datetime.now(UTC))
    with Ledger(host.url, token=token, clock=clock, background=False) as ledger:
        till = Till(host, url, clock, ledger, tmp_path)
        till.token = token
        yield till
        problems = ledger.audit().problems
    host.stop()
    assert problems == []


@pytest.fixture
def connect(till, stand_ins):
    """Sets a rail up, with a fee, and answers with its stand-in."""
    used = []

    def connect(name):
        used.append(stand_in := stand_ins(name))
        stand_in.reset()
        till.set_up(name, stand_in.settings() | ({} if name == "routable" else FEE))
        return stand_in

    yield connect
    assert [violation for stand_in in used for violation in stand_in.violations] == []


@pytest.fixture
def provider(request, connect):
    return connect(request.param)
