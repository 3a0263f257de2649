"""The comparison behind `make chaos` and these recipes can fail."""

import asyncio

import pytest

from benchmarks.chaos.clients import Clients
from tests.support import run_sql
from tillbook import AsyncLedger, Ledger


@pytest.fixture
def url(new_postgres_url):
    return new_postgres_url()


@pytest.fixture
def clients(url):
    async def call():
        async with AsyncLedger(url) as ledger:
            await clients.open_accounts(ledger, ["acme"])
            await clients.run(ledger, ["acme"], 4)
        assert await clients.differences(url) == []

    clients = Clients(10)
    asyncio.run(call())
    return clients


def test_a_charge_that_is_removed(clients, url):
    run_sql(url, "delete from charges where request_id = '3'")
    assert asyncio.run(clients.differences(url)) == ["call 3 is lost"]


def test_a_charge_that_is_doubled_in_a_ledger_that_passes_its_audit(clients, url):
    (_, amount), balance = clients.billed["3"], clients.balances["acme"]
    with Ledger(url) as ledger:
        ledger.record("acme", amount=amount, request_id="3")
        assert ledger.audit().ok
    assert asyncio.run(clients.differences(url)) == [
        "call 3 is doubled",
        f"acme has {balance - amount}, and should have {balance}",
    ]
