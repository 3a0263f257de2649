"""A primary, its synchronous standby, and a URL that names both."""

import asyncio
import socket

import pytest

from benchmarks.chaos.clients import Clients
from tests.machines.recipes import promote, replicated, url_of
from tests.support import in_a_loop
from tillbook import AsyncLedger, Ledger, Unavailable


async def crash(primary, standby):
    await asyncio.to_thread(primary.stop)


async def crash_ahead_of_the_standby(primary, standby):
    """Whatever the primary commits alone is lost with it, so none of that may have been acknowledged."""
    await asyncio.to_thread(standby.stop)
    await asyncio.sleep(0.5)
    await asyncio.to_thread(primary.stop)
    await asyncio.to_thread(standby.start)


@pytest.mark.parametrize(
    ("failure", "settings"), [(crash, ""), (crash_ahead_of_the_standby, "synchronous_commit = local\n")]
)
@in_a_loop
async def test_nothing_acknowledged_is_lost_or_doubled(postgres_binaries, failure, settings):
    clients, accounts = Clients(10**9), ["acme", "bolt"]
    with replicated(postgres_binaries, settings) as (primary, standby):

        async def fail_over():
            await clients.reach(300)
            await failure(primary, standby)
            await asyncio.to_thread(promote, standby)
            clients.calls = len(clients.billed) + 300

        async with (
            AsyncLedger(url_of(primary.port, standby.port)) as one,
            AsyncLedger(url_of(standby.port, primary.port), leases=True) as other,
        ):
            await clients.open_accounts(other, accounts)
            await asyncio.gather(clients.run(one, accounts, 16), clients.run(other, accounts, 16), fail_over())
            await one.run_due()
            assert (await clients.differences(standby.url), (await other.audit()).problems) == ([], [])


def test_a_host_that_never_answers_is_passed_over(postgres, new_postgres_url):
    """A machine that has died refuses nothing."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = new_postgres_url().replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        with Ledger(f"{url}&connect_timeout=1", background=False) as ledger:
            assert ledger.create_account("acme").id == "acme"


def test_hosts_that_take_no_writes_are_refused(postgres):
    with pytest.raises(Unavailable, match="read-write"):
        Ledger(f"{url_of(postgres.port, postgres.port)}&default_transaction_read_only=on")
