import gc
import os
import sys
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests import STATE_FOLDER
from tests.postgres_server import PostgresServer, find_binaries
from tests.server.outside import running
from tests.support import NOON, Clock, run_sql
from tillbook import Ledger, usd

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_names, _states = count(), count()
_RECURSION_LIMIT = sys.getrecursionlimit()
_EMPTY_THE_TABLES = """
    do $$ declare name text; begin
        create schema if not exists reused;
        set local session_replication_role = replica;  -- Or the journal would refuse.
        for name in select tablename from pg_tables where schemaname = 'reused' and tablename <> 'tillbook_versions'
        loop execute format('delete from reused.%I', name); end loop;
    end $$
"""


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the SDKs that the tests import.


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    """The x402 client raises it so far that deep JSON overflows the stack of a server in this process."""
    sys.setrecursionlimit(_RECURSION_LIMIT)


@pytest.fixture(autouse=True)
def state_folder(monkeypatch):
    """Each test has its own part of the temporary state folder, so none finds the spool of another."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := STATE_FOLDER / str(next(_states))))
    return folder / "tillbook"


@pytest.fixture(scope="session")
def postgres_binaries():
    if binaries := find_binaries():
        return binaries
    if os.environ.get("TILLBOOK_REQUIRE_POSTGRES"):
        pytest.fail("PostgreSQL is required, and its initdb was not found")
    pytest.skip("PostgreSQL is not installed, so only SQLite is tested")


@pytest.fixture(scope="session")
def postgres(postgres_binaries):
    # It gets a schema for each test, and none is used for long enough to need a vacuum or a standby.
    settings = "autovacuum = off\nwal_level = minimal\nmax_wal_senders = 0\n"
    with PostgresServer(postgres_binaries, settings) as server:
        yield server


@pytest.fixture
def new_postgres_url(postgres):
    """Makes empty databases: a schema each."""

    def make():
        schema = f"test_{next(_names)}"
        run_sql(postgres.url, f"create schema {schema}")
        return f"{postgres.url}&search_path={schema}"

    return make


@pytest.fixture
def emptied_postgres_url(postgres):
    """For a test that leaves the tables' definitions alone. Making them takes longer than most tests."""
    run_sql(postgres.url, _EMPTY_THE_TABLES)
    return f"{postgres.url}&search_path=reused"


@pytest.fixture(params=["sqlite", "postgres"])
def new_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("new_postgres_url")
    return lambda: str(tmp_path / f"ledger{next(_names)}.db")


@pytest.fixture
def url(new_url):
    return new_url()


@pytest.fixture(scope="module")
def stand_ins():
    with running(NOON.date()) as outside:
        yield outside


@pytest.fixture
def outside(stand_ins, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    yield stand_ins
    stand_ins.empty()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def config():
    return None


@pytest.fixture
def ledger(url, clock, config):
    """With one empty account, acme. Whatever a test does to it, the audit must pass afterwards."""
    with Ledger(url, clock=clock, config=config, background=False) as ledger:
        ledger.create_account("acme")
        yield ledger
        assert ledger.audit().problems == []


@pytest.fixture
def funded(ledger):
    ledger.grant("acme", usd("10"), reason="top-up", kind="purchased")
    return ledger
