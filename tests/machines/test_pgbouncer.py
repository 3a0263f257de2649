"""Every kind of connection, behind PgBouncer in transaction mode."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import pytest

from benchmarks.chaos.clients import Clients
from tests.support import in_a_loop
from tillbook import AsyncLedger, Unavailable
from tillbook.upkeep.copy import copy_to_postgres
from tillbook.upkeep.rebuild import rebuild

LEFT_BEHIND = """
    select name from pg_prepared_statements
    union all select name from pg_settings where source = 'session' and setting <> reset_val
    union all select 'a lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()
"""


@asynccontextmanager
async def transaction(url):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        async with connection.transaction():
            yield connection
    finally:
        await connection.close()


async def left_behind(url):
    """On all three of the pooler's connections, for the next client to trip over."""
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(transaction(url)) for _ in range(3)]
        return [name for connection in connections for (name,) in await connection.fetch(LEFT_BEHIND)]


@in_a_loop
async def test_ledgers_migrate_together_and_then_bill_read_and_audit(pooled_url):
    clients, ledgers = Clients(600), [AsyncLedger(pooled_url) for _ in range(3)]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, ledgers))
        await clients.open_accounts(ledgers[0], ["acme", "bolt"])

        async def read(ledger):
            while len(clients.billed) < clients.calls:
                assert (await ledger.balance("acme")).balance > 0
                assert (await ledger.audit()).problems == []

        await asyncio.gather(read(ledgers[0]), *(clients.run(ledger, ["acme", "bolt"], 16) for ledger in ledgers))
        assert [row.calls for row in await ledgers[1].usage()] == [600]
    assert (clients.retries, await clients.differences(pooled_url), await left_behind(pooled_url)) == (0, [], [])


@in_a_loop
async def test_a_locked_account_is_waited_for_and_its_settle_is_stored(pooled_url):
    async with AsyncLedger(pooled_url, background=False) as ledger:
        await ledger.create_account("acme", credit_limit=100)
        hold = await ledger.reserve("acme", amount=9)
        async with transaction(pooled_url) as locker:
            await locker.execute("select from accounts for no key update")
            waiting = asyncio.create_task(ledger.charge("acme", amount=1))
            assert (await ledger.settle(hold.id, amount=7, defer=True)).status == "pending"
            assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        await waiting
        await ledger.run_due()
        assert (await ledger.balance("acme")).balance == -8
    assert await left_behind(pooled_url) == []


@in_a_loop
async def test_a_ledger_is_copied_in_and_rebuilt(pooled_url, tmp_path):
    clients, changes = Clients(20), []
    async with AsyncLedger(tmp_path / "ledger.db") as ledger:
        await clients.open_accounts(ledger, ["acme"])
        await clients.run(ledger, ["acme"], 4)
    assert (await copy_to_postgres(tmp_path / "ledger.db", pooled_url, lambda done: None)).audit.ok
    assert await left_behind(pooled_url) == []
    async with transaction(pooled_url) as connection:
        await connection.execute("update accounts set balance = 1 where id = 'acme'; update tallies set spent = 1")
    assert (await rebuild(pooled_url, changes.append, lambda done: None)).ok
    assert [change.counter for change in changes] == ["accounts.balance", "tallies.spent"]
    assert (await clients.differences(pooled_url), await left_behind(pooled_url)) == ([], [])


@in_a_loop
async def test_a_schema_in_the_url_is_refused_by_name(pooled_url):
    with pytest.raises(Unavailable, match="search_path"):
        await AsyncLedger(f"{pooled_url}&search_path=billing").__aenter__()
