"""On PostgreSQL, a large batch of several accounts is committed as two transactions side by side."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.db.locks import locked
from tests.support import in_a_loop, poison_entries, run_sql
from tillbook import AsyncLedger, Ledger, Usage, usd

ACCOUNTS = [f"account-{number}" for number in range(40)]


@pytest.fixture(params=["postgres"])
def place(request):
    return request.param


@pytest.fixture
def ledger(ledger):
    for account in ACCOUNTS:
        ledger.create_account(account, credit_limit=100)
    return ledger


async def for_each_account(url, calls, before=lambda batched: batched.resume("acme")):
    async with AsyncLedger(url, background=False) as batched:
        await before(batched)
        answers = await asyncio.gather(*(c for id in ACCOUNTS for c in calls(batched, id)), return_exceptions=True)
    return [getattr(answer, "code", "done") for answer in answers]


@pytest.mark.not_on_citus("It counts the transactions of one server.")
def test_each_accounts_commands_stay_in_order(ledger, url):
    def calls(batched, id):
        return batched.charge(id, amount=101), batched.grant(id, 1, reason="more"), batched.charge(id, amount=101)

    assert asyncio.run(for_each_account(url, calls)) == ["insufficient_credit", "done", "done"] * len(ACCOUNTS)
    assert run_sql(url, "select count(distinct xmin::text), count(*) from entries") == [(2, 2 * len(ACCOUNTS))]


def test_one_process_never_passes_a_budget_for_the_whole_service_that_another_has_just_set(ledger, url):
    async def before(batched):
        await batched.resume("acme")
        await asyncio.to_thread(ledger.set_budget, "all", limit=25, window="lifetime")

    answers = asyncio.run(for_each_account(url, lambda batched, id: [batched.charge(id, amount=1)], before))
    assert sorted(answers) == ["budget_exceeded"] * 15 + ["done"] * 25


def test_both_halves_count_towards_a_volume_tier(ledger, url):
    tiers = {"local": {"base": 0, "tiers": [{"start": "20", "bps": 5000}]}}
    config = {"pricing": {"models": {"local/llama": {"input_mtok": "1"}}, "discount_bps": tiers}}

    async def before(batched):
        await batched.resume("acme")
        await asyncio.to_thread(lambda: Ledger(url, config=config, background=False).close())

    def calls(batched, id):
        return [batched.record(id, model="local/llama", usage=Usage(input_tokens=10**6))]

    asyncio.run(for_each_account(url, calls, before))
    assert Counter(call.cost for call in ledger.calls()) == {usd(1): 20, usd("0.50"): 20}


def test_a_command_that_the_database_rejects_fails_alone_in_either_half(ledger, url):
    def calls(batched, id):
        return [batched.grant(id, 1, reason="poison" if id in ACCOUNTS[:2] else "fine")]

    with poison_entries(url, "reason"):
        assert asyncio.run(for_each_account(url, calls)) == ["invalid_request"] * 2 + ["done"] * 38


def test_a_payment_that_both_halves_claim_credits_once(ledger, url):
    def calls(batched, id):
        return [batched.grant(id, 5, reason="paid", kind="purchased", payment_id="wire-1")]

    assert sorted(asyncio.run(for_each_account(url, calls))) == ["done"] + ["idempotency_conflict"] * 39


def test_a_locked_account_in_each_half_waits_alone(ledger, url):
    @in_a_loop
    async def charge_all(unlock):
        async with AsyncLedger(url, background=False) as batched:
            await batched.resume("acme")
            first, second, *rest = [asyncio.create_task(batched.charge(id, amount=1)) for id in ACCOUNTS]
            await asyncio.gather(*rest)
            assert [first.done(), second.done()] == [False, False]
            await asyncio.to_thread(unlock)
            await asyncio.gather(first, second)

    with ExitStack() as locks:
        for account in ACCOUNTS[:2]:
            locks.enter_context(locked(url, account))
        charge_all(locks.close)
    assert {ledger.balance(account).balance for account in ACCOUNTS} == {-1}
