import os
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from tests.docs.business import Business, save_config
from tests.docs.reader import Reader
from tests.payments.rails.till import Host
from tests.server.outside import running
from tests.servers import in_thread
from tests.support import Clock
from tillbook import Ledger
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.server import processes
from tillbook.server.app import create_app
from tillbook.server.demo import stand_ins

_SERVER = r"http://127\.0\.0\.1:8400|https://billing\.example\.com"


@pytest.fixture(scope="package")
def servers():
    """Tillbook's own, a provider, and the other outside services."""
    day = datetime.now(UTC).date() - timedelta(days=3)  # Of the exchange rates. Some troubles begin that long ago.
    with Host().running() as host, in_thread(stand_ins.create_app(set())) as provider, running(day) as outside:
        yield host, provider, outside


@pytest.fixture
def reader(servers, tmp_path, monkeypatch):
    """In an empty folder, but for a configuration that leaves no default outside address in force."""
    _, provider, outside = servers
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TILLBOOK_")]:
        monkeypatch.delenv(name)
    variables = {"OPENAI_BASE_URL": f"{provider}/v1", "OPENAI_API_KEY": "stand-in", "XDG_CONFIG_HOME": str(tmp_path)}
    for name, value in (variables | {"no_proxy": "*"}).items():
        monkeypatch.setenv(name, value)
    save_config({name: outside.config()[name] for name in ("rates", "price_updates")})

    with ExitStack() as stack:
        reader = Reader(monkeypatch, stack)

        def serve(database, config, *address_and_workers):
            """In a thread, on a free port of loopback. The page's requests go to the first server."""
            app = create_app(Embedded(database, load_config(config), background=False))
            reader.addresses.setdefault(_SERVER, stack.enter_context(in_thread(app)))

        monkeypatch.setattr(processes, "check_port", lambda host, port: None)
        monkeypatch.setattr(processes, "serve", serve)
        yield reader
        for opened in reader.names.values():
            if isinstance(opened, Ledger):
                opened.close()


@pytest.fixture
def business(reader, servers):
    """The reader's ledger, with an empty account, acme, and a server."""
    host, _, outside = servers
    reader.addresses[_SERVER] = host.url
    with ExitStack() as stack:
        business = Business(host, outside, Clock(datetime.now(UTC)), stack)
        reader.has_open(business.ledger)
        yield business
    host.stop()
    outside.empty()
    for report in outside.reports.iterdir():
        report.unlink()
