"""Calls that were billed as a sum of money have no tokens, and a report must not book them again."""

import pytest

from tests.reconcile.runs.reports import (
    MODEL,
    NEXT_DAY,
    call,
    configured,
    found,
    on_sqlite,
    owed,
    spent,
    total,
)

OPEN = ("ambiguous", "reported", 0, 0)
FIRST_COST = ("variance", "booked", 0, 1000)


@pytest.fixture
def config():
    return configured(accounts={"own": "acme"})


def settle(ledger, model=MODEL, account="acme", **money):
    return ledger.settle(ledger.reserve(account, model=model, amount=5000).id, **money)


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("money", "price", "for_the_house"),
    [({"cost": 1000}, 1500, OPEN), ({"amount": 1200}, 1200, FIRST_COST), ({"amount": 0}, 0, FIRST_COST)],
)
def test_a_report_of_tokens_does_not_book_such_a_call_again(ledger, reconcile, money, price, for_the_house):
    call(ledger)
    settle(ledger, **money)
    assert found(reconcile(total(2000, key="own"), complete=True)) == [OPEN, for_the_house]
    assert (spent(ledger), owed(ledger)) == (1500 + price, 2000)


@on_sqlite
@pytest.mark.parametrize("model", [MODEL, "OpenAI/small", "small", "openai/unheard-of", None])
@pytest.mark.parametrize("reported", [{"tokens": 1000}, {"cost": "0.001"}, {"tokens": 1000, "cost": "0.001"}], ids=str)
def test_a_day_that_agrees_books_nothing_however_the_call_names_its_model(ledger, reconcile, model, reported):
    ledger.record("acme", model=model, cost=1000, provider_request_id="a")
    reconcile(total(key="own", **reported), complete=True)
    assert (spent(ledger), owed(ledger)) == (1500, 1000)


@on_sqlite
def test_a_report_of_costs_gives_the_house_the_cost_of_a_call_that_had_only_a_price(ledger, reconcile):
    settle(ledger, amount=1200)
    assert found(reconcile(total(key="own", cost="0.001"))) == [OPEN, FIRST_COST]
    assert (spent(ledger), owed(ledger)) == (1200, 1000)


@on_sqlite
def test_a_cost_without_a_model_explains_no_more_than_itself(ledger, reconcile):
    settle(ledger, None, cost=1000)
    reconcile(total(cost="0.003"), total(model="large", cost="0.004"))
    assert owed(ledger) == 7000


@on_sqlite
def test_what_such_calls_cannot_explain_is_booked(ledger, reconcile, clock):
    ledger.create_account("other", credit_limit="unlimited")
    settle(ledger, account="other", cost=1000)
    for elsewhere in ("anthropic/claude-opus-5", "claude-opus-5", "lab/voice"):
        ledger.record("acme", model=elsewhere, cost=0, amount=10)
    ledger.charge("acme", amount=70)
    clock.advance(days=1)
    days = total(1000, key="own"), total(1000, key="shared"), total(100, "large", key="own"), total(10, day=NEXT_DAY)
    reconcile(*days)
    assert (spent(ledger), owed(ledger)) == (100 + 1500 + 1500, 1000 + 1000 + 10)


@on_sqlite
def test_fewer_tokens_than_ours_are_still_given_back(ledger, reconcile):
    call(ledger)
    settle(ledger, cost=1000)
    reconcile(total(600, key="own"))
    assert spent(ledger) == 3000 - 600


@on_sqlite
def test_a_variance_is_taken_back_when_such_a_call_is_recorded_late(ledger, save, clock):
    at = clock()
    ledger.reconcile("openai", file=(report := save(total(1000, key="own"))))
    ledger.record("acme", model=MODEL, cost=1000, at=at)
    ledger.reconcile("openai", file=report)
    assert (spent(ledger), owed(ledger)) == (1500, 1000)
