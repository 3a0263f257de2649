"""`ledger` sees the database directly. A gateway has leases, and a clock of its own that agrees until it is moved."""

from contextlib import ExitStack
from datetime import timedelta

import pytest

from tests.backends.conftest import network, quick_retries, server  # noqa: F401
from tests.leases.gateways import Ticks
from tillbook import Ledger
from tillbook.leases import gateway as gateway_side
from tillbook.leases import local_lease, sizer


@pytest.fixture(autouse=True)
def ticks(monkeypatch):
    ticks = Ticks()
    for module in (gateway_side, local_lease, sizer):
        monkeypatch.setattr(module, "time", ticks)
    monkeypatch.setattr(gateway_side, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(gateway_side, "RECALLS_EVERY", 0.02)
    # A lease's timer runs on the real clock. Unless a test has made it short, it must not end a slow test's lease.
    wait = gateway_side._wait
    monkeypatch.setattr(gateway_side, "_wait", lambda event, seconds: wait(event, seconds if seconds < 1 else None))
    return ticks


@pytest.fixture
def place():
    return "sqlite"


@pytest.fixture
def credit():
    return 10_000


@pytest.fixture
def connect(place, url, ledger, credit, clock, request):
    if credit:
        ledger.grant("acme", credit, reason="top-up")
    token = ledger.create_token("gateway", role="gateway").secret if place == "remote" else None
    address = request.getfixturevalue("server") if token else url

    def connect(skew=timedelta(0), **options):
        options = {"clock": lambda: clock() + skew, "background": False, "leases": True} | options
        return stack.enter_context(Ledger(address, token=token, **options))

    with ExitStack() as stack:
        yield connect


@pytest.fixture
def gateway(connect):
    return connect()
