"""On PostgreSQL, a call from the cache is one statement, which commits by itself."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest

from tests.db.locks import is_any_waiting
from tests.db.network import Network
from tests.engine.commits import CACHED, STALE, watch, writer_of
from tests.support import MINI, chat_response, eventually, in_a_loop, journal, run_sql
from tillbook import AsyncLedger, BudgetExceeded, Ledger
from tillbook.db.citus import facts, layout

NOT_STORED = b"SELECT 0", b"D\0\0\0\n\0\1\xff\xff\xff\xff"
"""The answer has no row or, with Citus's tables, a null."""
NOTE_SETTINGS = """
    alter table entries add column settings text
    default current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')
"""


@pytest.fixture(params=["postgres"])
def place(request):
    return request.param


@asynccontextmanager
async def warm(url, clock):
    """A ledger that has billed 1 and 2, and has prepared the statement for more."""
    async with Network.before(url) as (network, url), AsyncLedger(url, clock=clock, background=False) as ledger:
        for amount in (1, 2):
            await ledger.charge("acme", amount=amount)
        yield ledger, network


async def refresh_facts(connection):
    if await layout.is_sharded(connection):
        await facts.refresh(connection)


def billed(ledger):
    return [-amount for kind, amount in journal(ledger) if kind == "charge"]


@in_a_loop
async def test_a_reserve_and_a_settle_are_one_round_trip_each(funded, url, clock):
    async with warm(url, clock) as (ledger, network):
        for _ in range(3):
            network.sent.clear()
            hold = await ledger.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=1000)
            await ledger.settle(hold.id, response=chat_response())
        # Each is one Bind, one Execute and a Sync.
        assert [(data[:1], data.count(b"E\0\0\0\x09"), data[-5:]) for data in network.sent] == [
            (b"B", 1, b"S\0\0\0\4")
        ] * 2


@pytest.mark.parametrize("fault", ["lost", "unanswered"])
@in_a_loop
async def test_a_statement_of_unknown_outcome_books_once(funded, url, clock, fault):
    async with warm(url, clock) as (ledger, network):
        commits = watch(ledger)
        network.fail(fault)
        await ledger.charge("acme", amount=3)
        assert (commits == [CACHED]) == (fault == "unanswered")
        await ledger.charge("acme", amount=4)
        assert commits[-1] == CACHED
    assert billed(funded) == [1, 2, 3, 4]


@in_a_loop
async def test_a_statement_that_arrives_after_the_probe_does_nothing(funded, url, clock):
    """It comes before the call is run again, so the account still has the version that it expects."""
    async with warm(url, clock) as (ledger, network):
        database, answers = writer_of(ledger), []
        transact = database.transact

        async def after_the_late_one(batch, *, wait):
            answers.append(await network.deliver())
            await transact(batch, wait=wait)

        database.transact = after_the_late_one
        network.fail("late")
        await ledger.charge("acme", amount=3)
    assert ([any(no in answer for no in NOT_STORED) for answer in answers], billed(funded)) == ([True], [1, 2, 3])


@in_a_loop
async def test_a_statement_that_waited_for_a_new_service_budget_sees_it(funded, url, clock):
    """The budget is stored under a lock on all accounts, and the statement must take its view after that wait."""
    funded.set_budget("all", limit=5, window="lifetime")
    connection = await asyncpg.connect(url)
    await connection.execute("create temporary table kept as select * from budgets; delete from budgets")
    await refresh_facts(connection)
    async with warm(url, clock) as (ledger, _):
        commits = watch(ledger)
        await connection.execute("begin; lock table accounts in exclusive mode")
        call = asyncio.create_task(ledger.charge("acme", amount=6))
        await asyncio.to_thread(eventually, lambda: is_any_waiting(url))
        await connection.execute("insert into budgets select * from kept")
        await refresh_facts(connection)
        await connection.execute("commit")
        with pytest.raises(BudgetExceeded):
            await call
        assert commits[0] == STALE
    await connection.close()
    funded.delete_budget("all")


def test_the_statement_is_durable_whatever_the_server_says(funded, url, clock):
    run_sql(url, NOTE_SETTINGS)
    careless = f"{url}&synchronous_commit=off&default_transaction_isolation=serializable"
    assert run_sql(careless, "show synchronous_commit") == [("off",)]
    with Ledger(careless, clock=clock, background=False) as ledger:
        commits = watch(ledger)
        for amount in (1, 2):
            ledger.charge("acme", amount=amount)
    assert commits[-1] == CACHED
    assert run_sql(url, "select settings from entries where kind = 'charge'") == [("on, read committed",)] * 2
