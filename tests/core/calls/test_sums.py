"""Sums come from rollups, and must equal a plain sum over the calls at every moment and in every time zone."""

import asyncio
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import in_a_loop, run_sql
from tillbook import AsyncLedger, Ledger, Usage
from tillbook.core.calls.rollups import summing
from tillbook.core.calls.sums import spend_of_accounts, sum_calls
from tillbook.db.connect import database_at
from tillbook.db.parameters import Parameters

ZONES = ["UTC", "Asia/Tokyo", "Asia/Kolkata", "Asia/Kathmandu", "America/New_York", "Europe/London"]
ZONES += ["Australia/Lord_Howe", "America/Santiago", "Pacific/Kiritimati"]
LABELS = {
    "account": ["acme", "acme", "acme", "bob", "eve"],
    "model": ["openai/gpt-4o-mini", "openai/gpt-4o", "anthropic/claude-haiku-4-5"],
    "user": [None, "ann", "ann", "Zoë"],
    "key": [None, "key_a", "key_a", "key_b"],
    "feature": [None, "chat", "search"],
}
GROUPS = [[], ["day"], ["month"], ["provider"], ["day", "model"], ["month", "account"], ["month", "provider"]]
GROUPS += [["day", "feature"], ["model", "user"], *([label] for label in LABELS)]
NOW = datetime(2025, 4, 20, 10, tzinfo=UTC)
"""The months before it have changes of daylight saving in both directions."""


def some_time(chance, now):
    """Half of them lie at an edge: a quarter hour near a month's end or a change of the clocks, or just before it."""
    if chance.random() < 0.5:
        return now - timedelta(seconds=chance.uniform(-86_400, 100 * 86_400))
    day = datetime(2025, *chance.choice([(2, 1), (3, 1), (3, 9), (3, 10), (3, 30), (4, 1), (4, 6)]), tzinfo=UTC)
    return day + timedelta(minutes=15 * chance.randrange(-60, 60), microseconds=-chance.randrange(2))


async def change_something(ledger, calls, chance, now):
    usage = Usage(input_tokens=chance.randrange(100, 9000), output_tokens=chance.randrange(900), cache_read_tokens=7)
    labels = {label: chance.choice(values) for label, values in LABELS.items()}
    if not calls or chance.random() < 0.75:
        labels["key_id"] = labels.pop("key")
        call = await ledger.record(**labels, usage=usage, at=some_time(chance, now), byok=chance.random() < 0.1)
    elif (call := chance.choice(list(calls.values()))).amount > call.refunded and chance.random() < 0.5:
        await ledger.refund(call.id, amount=chance.randint(1, call.amount - call.refunded), reason="goodwill")
    else:
        await ledger.correct(call.id, usage=usage, model=labels["model"], reason="the provider's report")
    calls[call.id] = await ledger.get_charge(call.id)


def plain_sum(calls, by, only, since, until, zone):
    sums = defaultdict(lambda: [0] * 6, {} if by else {(): [0] * 6})
    for call in calls:
        day = call.occurred_at.astimezone(zone).date().isoformat()
        labels = {"day": day, "month": day[:7], "provider": call.model.split("/")[0], "key": call.key_id}
        labels |= {name: getattr(call, name) for name in ("account", "model", "user", "feature")}
        is_in_period = (not since or since <= call.occurred_at) and (not until or call.occurred_at < until)
        if is_in_period and only.items() <= labels.items():
            tokens, own = (call.usage.input_tokens, call.usage.output_tokens), call.cost * call.byok
            for position, figure in enumerate((1, *tokens, call.cost - own, call.amount - call.refunded, own)):
                sums[tuple(labels[name] for name in by)][position] += figure
    return dict(sums)


async def check_a_sum(database, calls, chance, now):
    by, zone = chance.choice(GROUPS), ZoneInfo(chance.choice(ZONES))
    names = chance.choice(
        [[], [], ["account"], ["account", chance.choice(list(LABELS))], [chance.choice(list(LABELS))]]
    )
    only = {name: chance.choice(LABELS[name][-2:] + LABELS[name][1:2]) for name in names}
    since, until = (chance.choice([None, at, at]) for at in sorted(some_time(chance, now) for _ in range(2)))
    if chance.random() < 0.2:
        by, only, since, until = ["account"], {}, now - timedelta(days=chance.choice([6, 7, 29, 30, 89, 90])), None
        parameters = Parameters()
        spent = await database.rows(await spend_of_accounts(database, since, parameters), *parameters)
        expected = plain_sum(calls, by, only, since, until, zone)
        assert {row for row in spent if row[1]} == {(id, sums[4]) for (id,), sums in expected.items() if sums[4]}
        top = await sum_calls(database, by, since=since, limit=2, largest_first=True)
        assert [(-row.amount, row.account) for row in top] == sorted(
            (-sums[4], id) for (id,), sums in expected.items()
        )[:2]
    rows = await sum_calls(database, by, only=only, since=since, until=until, zone=zone)
    figures = ("calls", "input_tokens", "output_tokens", "cost", "amount", "byok_cost")
    found = {tuple(getattr(row, name) for name in by): [getattr(row, name) for name in figures] for row in rows}
    assert found == plain_sum(calls, by, only, since, until, zone), (by, only, since, until, zone)


@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("seed", range(2))
@in_a_loop
async def test_sums_equal_the_calls_before_during_and_after_summing(url, monkeypatch, seed):
    monkeypatch.setattr(summing, "BUSY", 12)
    monkeypatch.setattr(summing, "CALLS_AT_ONCE", 20)
    chance, calls, now, database = random.Random(seed), {}, NOW, database_at(url)
    take_turn = database.take_turn

    async def after_other_work(*arguments):
        await change_something(ledger, calls, chance, now)
        await check_a_sum(database, calls.values(), chance, now)
        return await take_turn(*arguments)

    monkeypatch.setattr(database, "take_turn", after_other_work)
    async with AsyncLedger(url, clock=lambda: now, background=False) as ledger:
        for account in set(LABELS["account"]):
            await ledger.create_account(account, credit_limit="unlimited")
        for _ in range(4):
            for _ in range(35):
                await change_something(ledger, calls, chance, now)
            await summing.sum_up(database, now, ZoneInfo(chance.choice(ZONES)))
            for _ in range(5):
                await change_something(ledger, calls, chance, now)
            for _ in range(50):
                await check_a_sum(database, calls.values(), chance, now)
            assert (await ledger.audit()).problems == []
            now += timedelta(days=chance.choice([1, 3, 12]))
    scopes = {scope for (scope,) in await database.rows("select distinct scope from rollups")}
    await database.close()
    assert scopes >= {"service", "account:acme", "user:ann", "key:key_a", "recent:90"}


@in_a_loop
async def test_processes_that_sum_at_once_count_each_call_once(url, monkeypatch):
    monkeypatch.setattr(summing, "BUSY", 12)
    monkeypatch.setattr(summing, "CALLS_AT_ONCE", 7)
    databases = [database_at(url) for _ in range(3)]
    async with AsyncLedger(url, clock=lambda: NOW, background=False) as ledger:
        await ledger.create_account("acme", credit_limit="unlimited")

        async def call_and_sum(database, zone):
            for round in range(4):
                ages = (timedelta(days=10 * round, hours=hours) for hours in range(10))
                await asyncio.gather(*(ledger.record("acme", amount=3, at=NOW - age) for age in ages))
                await summing.sum_up(database, NOW, ZoneInfo(zone))
            await database.close()

        await asyncio.gather(*map(call_and_sum, databases, ZONES))
        assert [row.amount for row in await ledger.usage(account="acme")] == [360]
        assert (await ledger.audit()).problems == []


@in_a_loop
async def test_a_scope_that_moves_splits_no_second(url, monkeypatch):
    monkeypatch.setattr(summing, "CALLS_AT_ONCE", 2)
    database = database_at(url)
    async with AsyncLedger(url, clock=lambda: NOW, background=False) as ledger:
        await ledger.create_account("acme", credit_limit="unlimited")
        times = [NOW - timedelta(milliseconds=300 * step) for step in range(1, 9)]
        for now in (NOW, NOW + timedelta(days=8)):
            for _ in range(8):
                await asyncio.gather(*(ledger.record("acme", amount=3, at=at) for at in times))
                await database.take_turn("coverage", summing._move_a_scope)
                await summing.sum_up(database, now, ZoneInfo("UTC"), 1)
            await summing.sum_up(database, now, ZoneInfo("UTC"))
            assert (await ledger.audit()).problems == []
    await database.close()


@pytest.mark.sqlite_is_enough
def test_background_work_leaves_nothing_unsummed_and_sums_then_need_no_calls(funded, url, clock):
    for days in range(3):
        funded.record("acme", amount=5, model="openai/gpt-4o", at=clock() - timedelta(days=days))
    funded.run_due()
    assert run_sql(url, "select count(*) from unsummed") == [(0,)]
    run_sql(url, "update charges set amount = amount + 1")
    assert [row.amount for row in funded.usage(by="day", timezone="Asia/Kathmandu")] == [5, 5, 5]
    run_sql(url, "update charges set amount = amount - 1")


@pytest.mark.parametrize("background", [True, False])
def test_scripts_that_end_before_any_job_starts_leave_few_rows_unsummed(url, clock, monkeypatch, background):
    monkeypatch.setattr(summing, "CALLS_AT_ONCE", 4)
    for _ in range(6):
        with Ledger(url, clock=clock, background=background) as ledger:
            ledger.create_account("acme", credit_limit="unlimited")
            for _ in range(3):
                ledger.record("acme", amount=5)
            total = ledger.usage()[0].amount
        clock.advance(minutes=5)
    assert (total, run_sql(url, "select count(*) <= 6 from unsummed")) == (90, [(True,)])


def test_an_import_with_no_background_work_sums_its_own_calls(url, clock, monkeypatch):
    monkeypatch.setattr(summing, "CALLS_AT_ONCE", 2)
    with Ledger(url, clock=clock, background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        for _ in range(15):
            ledger.record("acme", amount=5)
    assert run_sql(url, "select count(*) from unsummed") == [(0,)]


def test_a_call_on_the_last_day_of_time_counts_once_its_account_is_busy(funded, monkeypatch):
    monkeypatch.setattr(summing, "BUSY", 2)
    for at in (datetime(9999, 12, 31, tzinfo=UTC), None, None):
        funded.record("acme", amount=5, at=at)
        funded.run_due()
    assert funded.audit().problems == []


@pytest.mark.parametrize("year", [1, 1969, 1971, 9999])
def test_a_call_at_an_odd_time_is_summed_in_its_day(funded, year):
    """Monrovia was 44 minutes and 30 seconds behind UTC until 1972, so no rollup fits its days."""
    funded.record("acme", amount=5, at=datetime(year, 6, 2, 0, 44, 29, 999_999, UTC))
    funded.record("acme", amount=7, at=datetime(year, 6, 2, 0, 44, 30, 0, UTC))
    funded.run_due()
    zone = "Africa/Monrovia" if 1900 < year < 2000 else "Etc/GMT+1"
    days = [(row.day[5:], row.amount) for row in funded.usage(by="day", timezone=zone)]
    assert days == ([("06-01", 5), ("06-02", 7)] if "Monrovia" in zone else [("06-01", 12)])


@pytest.mark.parametrize("config", [{"timezone": "Asia/Tokyo"}])
def test_months_are_those_of_the_configured_zone_unless_another_is_named(funded):
    funded.record("acme", amount=100, at=datetime(2025, 1, 31, 15, tzinfo=UTC))
    funded.record("acme", amount=10, at=datetime(2025, 2, 10, tzinfo=UTC))
    funded.record("acme", amount=1, at=datetime(2025, 2, 28, 15, tzinfo=UTC))
    assert [(row.month, row.amount) for row in funded.usage(by="month")] == [("2025-02", 110), ("2025-03", 1)]
    in_utc = funded.usage(by="month", timezone="UTC")
    assert [(row.month, row.amount) for row in in_utc] == [("2025-01", 100), ("2025-02", 11)]
