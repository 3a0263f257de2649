"""`ledger` and `funded` see the server's database directly; `remote` goes through the network."""

import pytest

from tests.backends.network import Network
from tests.servers import in_thread
from tillbook import Ledger
from tillbook.backends import remote as remote_module
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.server.app import create_app


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(remote_module, "RETRY_DELAYS", (0, 0, 0))


@pytest.fixture
def place():
    return "sqlite"


@pytest.fixture
def token(funded):
    return funded.create_token("ops", role="admin").secret


@pytest.fixture
def network(url, config, clock):
    return Network(create_app(Embedded(url, load_config(config), clock, background=False)))


@pytest.fixture
def server(network):
    with in_thread(network) as server:
        yield server


@pytest.fixture
def remote(server, token, clock):
    with Ledger(server, token=token, clock=clock) as remote:
        yield remote
