"""A closed month stays right when a commit is slow, a clock lags or two processes add up at once."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial, partialmethod

import pytest

from tests.creators.owners import list_app
from tests.support import in_a_loop
from tillbook import AsyncLedger, usd
from tillbook.db.citus.batches import _Transaction
from tillbook.db.citus.cluster import Worker
from tillbook.db.connect import database_at
from tillbook.db.postgres import batches
from tillbook.db.postgres.database import Postgres
from tillbook.db.sqlite.database import Sqlite
from tillbook.statements.month_end import running_totals

MARCH, APRIL = "2025-03", "2025-04"
MIDNIGHT = datetime(2025, 4, 1, tzinfo=UTC)


@in_a_loop
async def test_two_processes_that_add_up_around_a_slow_commit_keep_it_in_its_month(url, clock, monkeypatch):
    database = database_at(url)
    snapshot = database.snapshot

    async def record(dollars, seconds):
        clock.now = MIDNIGHT + timedelta(seconds=seconds)
        await ledger.record("acme", amount=usd(dollars))

    async def after_the_other_process(*arguments):
        monkeypatch.undo()
        clock.now = MIDNIGHT + timedelta(seconds=11)
        await ledger.income()
        await record(10, -1)
        await record(100, 12)
        return await snapshot(*arguments)

    async with AsyncLedger(url, clock=clock, background=False) as ledger:
        await ledger.create_account("acme", credit_limit="unlimited")
        await record(1, -2)
        monkeypatch.setattr(database, "snapshot", after_the_other_process)
        clock.now = MIDNIGHT + timedelta(seconds=30)
        await running_totals.read(database, now=clock.now)
        await database.close()
        clock.advance(hours=1)
        assert [(await ledger.income(month=month)).revenue for month in (MARCH, APRIL)] == [usd(11), usd(100)]
        assert (await ledger.audit()).problems == []


def test_a_lagging_clock_books_a_calls_cost_and_shares_in_the_month_of_its_revenue(funded, clock):
    list_app(funded)
    clock.now = MIDNIGHT
    funded.record("acme", amount=usd(1))
    march = funded.income(month=MARCH)
    clock.advance(seconds=-1)
    funded.record("acme", cost=usd(1), app="app")
    clock.advance(seconds=1)
    assert funded.income(month=MARCH) == march
    april = funded.income(month=APRIL)
    assert (april.revenue, april.provider_cost, april.creators_shares) == (usd(3), usd(1), usd("0.70"))


@pytest.mark.sqlite_is_enough
def test_a_month_is_not_closed_while_its_last_commits_can_still_arrive(funded, clock):
    clock.now = MIDNIGHT + timedelta(seconds=30)
    assert not funded.income(month=MARCH).is_closed
    clock.advance(seconds=30)
    assert funded.income(month=MARCH).is_closed


async def _income(ledger):
    income = await ledger.income(month=MARCH)
    assert income.is_closed
    return income.revenue


async def _statement(ledger):
    return -(await ledger.statement("acme", month=MARCH)).used.total


async def _journal(ledger):
    return -sum([entry.amount async for entry in ledger.journal(until=MIDNIGHT)])


async def _invoice(ledger):
    total = (await ledger.invoice("acme", MARCH)).total
    assert await _statement(ledger) == total
    return total


@pytest.mark.parametrize("march", [_income, _statement, _journal, _invoice])
@in_a_loop
async def test_a_commit_that_stalls_until_its_month_is_closed_is_booked_in_the_next(url, clock, monkeypatch, march):
    seen = []

    async def stalled(writer, *arguments):
        monkeypatch.undo()
        clock.now = MIDNIGHT + timedelta(minutes=5)
        seen.append(await march(reader))
        return await writer.write_if(*arguments)

    options = {"clock": clock, "background": False}
    async with AsyncLedger(url, **options) as ledger, AsyncLedger(url, **options) as reader:
        await ledger.create_account("acme", credit_limit="unlimited")
        clock.now = MIDNIGHT - timedelta(seconds=1)
        for _ in range(2):
            await ledger.record("acme", amount=usd(1))
        for writer in (Sqlite, Postgres, Worker):
            monkeypatch.setattr(writer, "write_if", stalled)
        await ledger.record("acme", amount=usd(10))
        assert [*seen, await march(reader)] == [usd(2), usd(2)]
        assert (await reader.income(month=APRIL)).revenue == usd(10)
        assert (await reader.audit()).problems == []


@pytest.mark.parametrize("place", ["postgres"])
@pytest.mark.parametrize("march", [_income, _statement])
@in_a_loop
async def test_closing_a_month_waits_for_a_commit_that_stalls_under_its_lock(url, clock, monkeypatch, march):
    reports = []

    async def stalled(write, *arguments):
        monkeypatch.undo()
        is_written = await write(*arguments)
        clock.now = MIDNIGHT + timedelta(minutes=5)
        reports.append(asyncio.ensure_future(march(reader)))
        await asyncio.wait(reports, timeout=0.3)
        return is_written

    options = {"clock": clock, "background": False}
    async with AsyncLedger(url, **options) as ledger, AsyncLedger(url, **options) as reader:
        await reader.create_account("acme", credit_limit="unlimited")
        await ledger.balance("acme")
        clock.now = MIDNIGHT - timedelta(seconds=1)
        monkeypatch.setattr(batches, "_write", partial(stalled, batches._write))
        monkeypatch.setattr(_Transaction, "write", partialmethod(partial(stalled, _Transaction.write)))
        await ledger.record("acme", amount=usd(10))
        assert await reports[0] == usd(10)
