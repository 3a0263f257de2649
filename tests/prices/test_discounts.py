"""Providers' discounts lower the cost, and leave the customer's price."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.pricing.catalogs import USAGE
from tillbook import AsyncLedger, InvalidRequest, Ledger, Usage

on_one_database = pytest.mark.parametrize("place", ["sqlite"])
on_both_databases = pytest.mark.parametrize("place", ["sqlite", "postgres"])

FLAT, TIERED, OTHER = "flat/a", "tiered/a", "tiered-not/a"
MODELS = {name: {"input_mtok": "1", "output_mtok": "10"} for name in (FLAT, TIERED, "Tiered/B", OTHER)}
"""Each lists at 2,000 µ$."""


@pytest.fixture
def config():
    tiers = [{"start": "0.0066", "bps": 7500}, {"start": "0.0036", "bps": 5000}]
    discounts = {"flat": 500, "tiered": {"base": 1000, "tiers": tiers}}
    return {"pricing": {"markup_bps": 1000, "models": MODELS, "discount_bps": discounts}}


def cost(ledger, model=TIERED, account="acme", **terms):
    return ledger.record(account, model=model, usage=USAGE, **terms).cost


def test_a_flat_discount_changes_only_the_cost(funded):
    hold = funded.reserve("acme", model=FLAT, input_tokens=1_000, max_output_tokens=100)
    charge, quote = funded.settle(hold.id, usage=USAGE), funded.price(FLAT, usage=USAGE)
    assert (hold.amount, charge.amount, charge.cost, charge.discount_bps) == (2_200, 2_200, 1_900, 500)
    assert ([line.cost for line in charge.lines], quote.lines, cost(funded, OTHER)) == ([950, 950], charge.lines, 2_000)
    given = funded.charge("acme", model=FLAT, cost=1_000)
    assert (given.amount, given.cost) == (1_100, 1_000)


@on_both_databases
def test_tiers_follow_the_months_discounted_cost_with_that_provider(funded, clock):
    funded.create_account("other")
    cost(funded, OTHER), cost(funded, FLAT), cost(funded, at=clock.after(days=-30))
    first = funded.charge("acme", model=TIERED, usage=USAGE)
    assert (first.cost, cost(funded, "tiered/b", "other")) == (1_800, 1_800)
    assert funded.price(TIERED, usage=USAGE).cost == 1_000
    assert [cost(funded) for _ in range(4)] == [1_000, 1_000, 1_000, 500]
    assert funded.correct(first.id, usage=Usage(input_tokens=3_000), reason="more").cost == 2_700

    clock.now = clock.now.replace(day=31, hour=23, minute=59)
    hold = funded.reserve("acme", model=TIERED, input_tokens=1_000)
    clock.advance(minutes=1)
    assert (funded.settle(hold.id, usage=USAGE).cost, cost(funded)) == (500, 1_800)


@on_both_databases
def test_calls_in_one_batch_pass_the_tiers_as_they_would_alone(funded, url, clock):
    async def together():
        async with AsyncLedger(url, clock=clock, background=False) as ledger:
            return await asyncio.gather(*(ledger.charge("acme", model=TIERED, usage=USAGE) for _ in range(6)))

    assert [charge.cost for charge in asyncio.run(together())] == [1_800, 1_800, 1_000, 1_000, 1_000, 500]


@pytest.mark.parametrize("place", ["postgres"])
def test_calls_of_several_processes_pass_the_tiers_as_they_would_in_one(funded, url, clock):
    accounts = [funded.create_account(f"account-{number}").id for number in range(4)]

    async def together():
        async with AsyncExitStack() as stack:
            ledgers = [
                await stack.enter_async_context(AsyncLedger(url, clock=clock, background=False)) for _ in accounts
            ]
            await asyncio.gather(*map(AsyncLedger.resume, ledgers, accounts))  # Each now has its connection.
            calls = (one.record(id, model=TIERED, usage=USAGE) for one, id in zip(ledgers, accounts, strict=True))
            return await asyncio.gather(*calls)

    assert sorted(charge.cost for charge in asyncio.run(together())) == [1_000, 1_000, 1_800, 1_800]


@on_one_database
def test_settles_that_waited_in_the_outbox_pass_the_tiers_as_they_are_booked(funded):
    holds = [funded.reserve("acme", model=TIERED, input_tokens=1_000) for _ in range(3)]
    assert {funded.settle(hold.id, usage=USAGE, defer=True).status for hold in holds} == {"pending"}
    funded.run_due()
    charges = sorted((funded.get_charge(hold.id) for hold in holds), key=lambda charge: charge.entry_number)
    assert [(charge.cost, charge.discount_bps) for charge in charges] == [(1_800, 1000), (1_800, 1000), (1_000, 5000)]
    assert [(charge.amount, sum(line.cost for line in charge.lines)) for charge in charges[1:]] == [
        (2_200, 1_800),
        (2_200, 1_000),
    ]


@on_one_database
@pytest.mark.parametrize("config", [{"pricing": {"models": MODELS}}])
def test_a_call_from_before_the_agreement_counts_for_the_next_in_its_batch(funded, url, clock):
    hold = funded.reserve("acme", model=TIERED, input_tokens=1_000)
    discounts = {"tiered": {"base": 0, "tiers": [{"start": "0.002", "bps": 5000}]}}

    async def together():
        config = {"pricing": {"models": MODELS, "discount_bps": discounts}}
        async with AsyncLedger(url, config=config, clock=clock, background=False) as ledger:
            settle = ledger.settle(hold.id, account="acme", usage=USAGE)
            return await asyncio.gather(settle, ledger.record("acme", model=TIERED, usage=USAGE))

    assert [charge.cost for charge in asyncio.run(together())] == [2_000, 1_000]


@on_both_databases
def test_a_hold_keeps_the_agreement_and_its_tier_is_that_of_when_it_is_billed(funded, url, clock):
    settled, stored, expired = (funded.reserve("acme", model=TIERED, input_tokens=1_000) for _ in range(3))
    funded.heartbeat(expired.id, usage_so_far=USAGE)
    cost(funded), cost(funded)
    with Ledger(url, config={"pricing": {"models": MODELS}}, background=False) as reopened:
        assert reopened.price(TIERED, usage=USAGE).cost == 2_000
    funded.settle(settled.id, usage=USAGE)
    funded.settle(stored.id, usage=USAGE, defer=True)
    clock.advance(hours=1)
    funded.run_due()
    assert [funded.get_charge(hold.id).cost for hold in (settled, stored, expired)] == [1_000] * 3


@on_one_database
def test_a_reserve_that_expires_a_call_and_a_release_that_undoes_that_count_in_the_tiers(funded, clock):
    cost(funded)
    hold = funded.reserve("acme", model=TIERED, input_tokens=1_000)
    funded.heartbeat(hold.id, usage_so_far=USAGE)
    clock.advance(hours=1)
    funded.reserve("acme", amount=1)
    assert funded.price(TIERED, usage=USAGE).cost == 1_000
    funded.release(hold.id)
    assert funded.price(TIERED, usage=USAGE).cost == 1_800


@on_one_database
def test_a_correction_has_the_discount_of_the_provider_that_it_names(funded):
    charge = funded.charge("acme", model=FLAT, usage=USAGE)
    assert funded.correct(charge.id, model=OTHER, usage=USAGE, reason="it fell back").cost == 2_000
    guessed = funded.charge("acme", model=FLAT, amount=5)
    assert funded.correct(guessed.id, usage=USAGE, reason="its usage is known").cost == 1_900


@pytest.mark.parametrize(
    ("discounts", "cause"),
    [
        ({"opnai": 1}, "opnai"),
        ({"google": 1, "gemini": 2}, "both mean google"),
        ({"openai": 10_001}, "10000"),
        ({"openai": {"tiers": [{"start": "1", "bps": 1}, {"start": 1, "bps": 2}]}}, "same start"),
        ({"openai": {"tiers": [{"start": "-1", "bps": 1}]}}, "discount_bps.openai"),
    ],
)
def test_a_wrong_discount_is_refused(discounts, cause):
    with (
        pytest.raises(InvalidRequest, match=cause),
        Ledger(":memory:", config={"pricing": {"discount_bps": discounts}}),
    ):
        pass
