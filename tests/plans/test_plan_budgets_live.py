"""A plan's budgets on real databases: the next call meets them, reads show them, and the audit passes."""

import asyncio

import pytest

from tests.servers import client, serving
from tests.support import in_a_loop, run_sql
from tillbook import AsyncLedger, BudgetExceeded, usd
from tillbook.core.budgets import drafts, jobs
from tillbook.core.budgets.operations.changes import CopyPlanBudgets
from tillbook.engine.queue import CommandQueue
from tillbook.upkeep.rebuild import rebuild


def set_plan(ledger, id, *budgets):
    return ledger.set_plan(id, price=0, credit=0, credit_limit="unlimited", budgets=list(budgets))


def room(ledger, **labels):
    with pytest.raises(BudgetExceeded) as refusal:
        ledger.reserve("acme", amount=usd(1), **labels)
    return refusal.value.available


@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("few_calls", [1, 1000])
def test_the_next_call_meets_the_limit_and_switching_plans_resets_nothing(ledger, url, monkeypatch, few_calls):
    monkeypatch.setattr(drafts, "FEW_CALLS", few_calls)
    set_plan(ledger, "open")
    set_plan(ledger, "team")
    ledger.subscribe("acme", "team")
    for user in ("ann", "ann", "bob"):
        ledger.charge("acme", amount=10, user=user)

    set_plan(ledger, "team", {"limit": 500}, {"limit": 100, "per": "user"})
    assert (room(ledger), ledger.budgets("acme", user="ann")[-1].spent) == (470, 20)
    set_plan(ledger, "team", {"limit": 50, "per": "user"})
    assert (room(ledger, user="ann"), room(ledger, user="bob")) == (30, 40)

    ledger.change_plan("acme", "open")
    ledger.charge("acme", amount=25, user="ann")
    assert ledger.budgets("acme") == []
    ledger.change_plan("acme", "team")
    assert room(ledger, user="ann") == 5
    assert ledger.audit().problems == []
    run_sql(url, "update tallies set spent = 0")
    assert asyncio.run(rebuild(url, lambda change: None, lambda done: None)).ok
    assert room(ledger, user="ann") == 5


@pytest.mark.sqlite_is_enough
def test_reads_show_them_before_any_call(ledger, url, clock):
    set_plan(ledger, "team", {"limit": 500}, {"limit": 9, "window": "day"})
    ledger.subscribe("acme", "team")
    with serving(url, clock=clock) as server, client(server, ledger.create_key("acme").secret) as api:
        assert [budget["limit"] for budget in api.get("/v1/me").json()["budgets"]] == [9, 500]
    set_plan(ledger, "team", {"limit": 400}, {"limit": 9, "window": "day"})
    assert ledger.get_budget("from-plan:month").limit == 400
    ledger.set_budget("own", account="acme", limit=20, window="day")
    assert [(budget.id, budget.limit) for budget in ledger.budgets("acme")] == [
        ("from-plan:month", 400),
        ("own", 20),
    ]


def test_the_background_reaches_an_account_that_only_records(ledger, url):
    set_plan(ledger, "team", {"limit": 500, "alert_only": True})
    ledger.subscribe("acme", "team")
    ledger.create_account("other")
    ledger.run_due()
    assert run_sql(url, "select id from budgets") == [("from-plan:month-alert",)]
    set_plan(ledger, "team")
    ledger.run_due()
    assert run_sql(url, "select id from budgets") == []


@in_a_loop
async def test_calls_at_once_from_two_ledgers_stay_within_a_new_limit(url, clock):
    async with (
        AsyncLedger(url, clock=clock, background=False) as one,
        AsyncLedger(url, clock=clock, background=False) as other,
    ):
        await one.set_plan("free", price=0, credit=usd(1), default=True, budgets=[{"limit": 100}])
        await one.create_account("acme")
        calls = [ledger.charge("acme", amount=10) for _ in range(15) for ledger in (one, other)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes if isinstance(outcome, Exception)] == [BudgetExceeded] * 20
        assert (await one.audit()).problems == []


@pytest.mark.sqlite_is_enough
@in_a_loop
async def test_renewals_do_not_fill_the_queue_ahead_of_other_calls(url, monkeypatch):
    queued, lengths, submit = set(), [], CommandQueue.submit

    async def watched(engine, command):
        if isinstance(command, CopyPlanBudgets):
            queued.add(command.account)
            lengths.append(len(queued))
        try:
            return await submit(engine, command)
        finally:
            queued.discard(command.account)

    monkeypatch.setattr(jobs, "_QUEUED_RENEWALS", 2)
    monkeypatch.setattr(CommandQueue, "submit", watched)
    async with AsyncLedger(url, background=False) as ledger:
        await ledger.set_plan("free", price=0, credit=9, default=True, budgets=[{"limit": 5}])
        await asyncio.gather(*map(ledger.create_account, accounts := [f"account-{n}" for n in range(20)]))
        await asyncio.gather(*(ledger.reserve(account, amount=1) for account in accounts))
    assert (len(lengths), max(lengths) <= 2) == (20, True)
