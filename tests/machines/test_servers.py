"""Servers keep no money in memory, so any of them may take any request."""

import asyncio

import pytest

from benchmarks.chaos.clients import Clients
from tests.servers import ADMIN_TOKEN, server_process
from tillbook import AsyncLedger, InsufficientCredit, Ledger


@pytest.fixture(params=["direct", "pooled"])
def database(request):
    is_pooled = request.param == "pooled"
    return request.getfixturevalue("pooled_url") if is_pooled else request.getfixturevalue("new_postgres_url")()


def test_two_servers_are_one_ledger(database):
    async def spend_through_both(*urls):
        clients = Clients(400)
        async with AsyncLedger(urls[0], token=ADMIN_TOKEN) as one, AsyncLedger(urls[1], token=ADMIN_TOKEN) as other:
            await clients.open_accounts(one, ["busy"])
            await asyncio.gather(clients.run(one, ["busy"], 32), clients.run(other, ["busy"], 32))
            assert await clients.differences(database) == []

            await one.create_account("acme")
            await other.grant("acme", 100, reason="top-up")
            attempts = [ledger.reserve("acme", amount=10) for ledger in [one, other] * 15]
            outcomes = await asyncio.gather(*attempts, return_exceptions=True)
            return [outcome for outcome in outcomes if not isinstance(outcome, InsufficientCredit)]

    with (
        server_process(database) as (first, first_url),
        server_process(database) as (_, second_url),
        Ledger(first_url, token=ADMIN_TOKEN) as one,
        Ledger(second_url, token=ADMIN_TOKEN) as other,
    ):
        holds = asyncio.run(spend_through_both(first_url, second_url))
        assert len(holds) == 10
        charge = one.settle(holds[0].id, amount=7)
        first.kill()
        again, *rest = [other.settle(hold.id, amount=7) for hold in holds]
        assert (again.id, again.replayed, any(charge.replayed for charge in rest)) == (charge.id, True, False)
        assert (other.balance("acme").available, other.audit().problems) == (30, [])
