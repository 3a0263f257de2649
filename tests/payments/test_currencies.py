"""The ledger stays in micro-dollars, whatever an account pays and reads in."""

import pytest

from tests.payments.reporting import on_both_databases, on_sqlite, reporting, set_rates
from tillbook import InvalidRequest, usd

PAR = 10**10


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


@pytest.fixture
def yen_at(ledger, clock, tmp_path):
    def set_rate(rate):
        set_rates(ledger, tmp_path, clock(), JPY=rate)
        ledger.set_currency("acme", "jpy")

    return set_rate


def local_amounts(ledger):
    return [entry.local_amount for entry in ledger.entries("acme")]


def test_an_entry_keeps_the_currency_and_rate_that_applied(ledger, yen_at, clock):
    ledger.grant("acme", usd(10), reason="welcome")
    yen_at("150")
    ledger.charge("acme", amount=usd(1))
    clock.advance(days=1)
    yen_at("160.0000000001")
    ledger.charge("acme", amount=usd(1))
    balance = ledger.balance("acme")
    assert (balance.balance, balance.currency, balance.local_balance) == (usd(8), "JPY", 1280)
    ledger.set_currency("acme", "USD")
    ledger.charge("acme", amount=usd(1))
    assert [(entry.currency, entry.rate, entry.local_amount) for entry in ledger.entries("acme")] == [
        (None, None, None),
        ("JPY", 150 * PAR, -150),
        ("JPY", 160 * PAR + 1, -160),
        (None, None, None),
    ]


@on_both_databases
def test_charges_of_less_than_a_yen_add_up(ledger, yen_at):
    for _ in range(4):
        yen_at("150")
        for _ in range(10):
            ledger.record("acme", amount=usd("0.001"))
    assert (sum(local_amounts(ledger)), set(local_amounts(ledger))) == (-6, {0, -1})


@on_sqlite
def test_a_price_is_rounded_up_and_credit_down(ledger, rail, yen_at):
    yen_at("157.3")
    for_dollars, for_yen = rail.open(usd(1)), rail.open(local_amount=3000)
    assert (for_dollars.amount, for_dollars.local_amount) == (usd(1), 158)
    assert (for_yen.amount, for_yen.local_amount) == (usd("19.071837"), 3000)


@on_both_databases
def test_a_refund_uses_its_payments_rate(ledger, rail, yen_at, clock):
    yen_at("150")
    rail.pay(rail.open(local_amount=3000), "pi_1")
    clock.advance(days=1)
    yen_at("100")
    rail.refund("pi_1", 750, currency="JPY")
    ledger.refund_payment("pi_1", usd(10), reason="asked", reference="back")
    assert [(entry.amount, entry.rate, entry.local_amount) for entry in ledger.entries("acme")] == [
        (usd(20), 150 * PAR, 3000),
        (-usd(5), 150 * PAR, -750),
        (-usd(10), 150 * PAR, -1500),
    ]


@on_sqlite
def test_a_statement_shows_the_yen_that_went_back(ledger, rail, yen_at):
    yen_at("157.3")
    rail.pay(rail.open(local_amount=3000), "pi_1")
    rail.refund("pi_1", 700, currency="JPY")
    ledger.refund_payment("pi_1", usd(1), reason="asked", reference="back")
    rail.dispute("pi_1")
    rail.dispute("pi_1", "won")
    rail.refund("pi_1", 700, "failed", currency="JPY")
    assert local_amounts(ledger) == [3000, -700, -157, -2143, 2143, 700]


@on_sqlite
def test_a_refund_in_another_currency_moves_nothing_and_is_shown_to_a_person(ledger, rail, yen_at):
    yen_at("150")
    rail.pay(rail.open(local_amount=3000), "pi_1")
    rail.refund("pi_1", 2000, currency="USD")
    assert (local_amounts(ledger), [review.kind for review in ledger.reviews()]) == ([3000], ["unmatched_reversal"])


@on_sqlite
def test_a_rate_over_five_days_old_refuses_top_ups_and_never_a_settle_or_a_paid_checkout(ledger, rail, yen_at, clock):
    yen_at("150")
    clock.advance(days=5)
    top_up = rail.open(local_amount=3000)
    clock.advance(days=1)
    with pytest.raises(InvalidRequest, match="rate of JPY is from 2026-12-25, over 5 days ago"):
        rail.open(local_amount=3000)
    rail.pay(top_up, "pi_1")
    ledger.settle(ledger.reserve("acme", amount=usd(1)).id, amount=usd(1))
    ledger.record_payment("acme", usd(2), payment_id="wire", currency="USD")
    assert local_amounts(ledger) == [3000, -150, 300]


@on_sqlite
def test_an_older_rate_does_not_replace_a_newer_one(ledger, clock, tmp_path):
    set_rates(ledger, tmp_path, clock(), EUR="0.9")
    set_rates(ledger, tmp_path, clock.after(days=-1), EUR="0.5")
    assert ledger.record_payment("acme", payment_id="wire", currency="EUR", local_amount=900).amount == usd(10)


@pytest.mark.sqlite_is_enough
def test_named_credits_are_worth_a_micro_dollar_unless_said_and_are_paid_in_dollars(ledger):
    ledger.set_currency("acme", "credits")
    assert ledger.record_payment("acme", usd(1), payment_id="wire").currency == "USD"
    ledger.set_currency("acme", "credits", credit_name="gems", credit_value=usd("0.003"))
    for _ in range(3):
        ledger.charge("acme", amount=usd("0.1"))
    assert [(entry.currency, entry.local_amount) for entry in ledger.entries("acme")] == [
        ("credits", 1_000_000),
        ("gems", -33),
        ("gems", -34),
        ("gems", -33),
    ]
    assert ledger.balance("acme").local_balance == 233


@on_sqlite
def test_a_currency_that_cannot_be_used_is_refused_with_its_cause(ledger):
    for currency, terms, cause in [
        ("EUR", {}, "No rate of EUR"),
        ("XXX", {}, "one of AUD"),
        ("USD", {"credit_value": 5}, "need currency"),
        ("credits", {"credit_name": "eur"}, "name of a currency"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            ledger.set_currency("acme", currency, **terms)
