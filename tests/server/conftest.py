import pytest

from tests.servers import client, serving


@pytest.fixture
def place():
    """A test that is marked `on_both_databases` has PostgreSQL too."""
    return "sqlite"


@pytest.fixture
def server(funded, url, config, clock):
    with serving(url, config, clock) as server:
        yield server


@pytest.fixture
def api(server, ledger):
    with client(server, ledger.create_token("ops", role="admin").secret) as api:
        yield api
