import pytest

from tests.servers import client, serving


@pytest.fixture
def url(request, tmp_path):
    """SQLite, unless a test is marked `on_both_databases`."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("new_postgres_url")()
    return str(tmp_path / "ledger.db")


@pytest.fixture
def server(funded, url, config, clock):
    with serving(url, config, clock) as server:
        yield server


@pytest.fixture
def api(server, ledger):
    with client(server, ledger.create_token("ops", role="admin").secret) as api:
        yield api
