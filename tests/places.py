"""Every behaviour holds on both databases, and through a server."""

import pytest

from tests.servers import serving
from tillbook import Ledger


@pytest.fixture(params=["sqlite", "postgres", "remote"])
def place(request):
    return request.param


@pytest.fixture
def url(place, request, tmp_path):
    return request.getfixturevalue("emptied_postgres_url") if place == "postgres" else str(tmp_path / "ledger.db")


@pytest.fixture
def ledger(place, url, clock, config):
    """With one empty account, acme. Whatever a test does to it, the audit must pass afterwards."""
    with Ledger(url, clock=clock, config=config, background=False) as local:
        local.create_account("acme")
        if place == "remote":
            token = local.create_token("ops", role="admin").secret
            with serving(url, config, clock) as server, Ledger(server, token=token, clock=clock) as remote:
                yield remote
        else:
            yield local
        assert local.audit().problems == []
