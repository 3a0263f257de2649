"""What a card is charged, and how often it is tried, however the rate, the terms and the cards change."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, paid, save_card, tell
from tests.in_memory.till import DAY, HOUR, MINUTE, has, invalid
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import SetCurrency
from tillbook.core.accounts.records import Advice
from tillbook.engine.loaded import BatchContext, LoadedAccount
from tillbook.payments.operations.refills import EndAutoRefill, ForgetCard, SetAutoRefill, StartRefill
from tillbook.payments.records import facts
from tillbook.payments.rules.refill_terms import counted
from tillbook.payments.rules.refills import attempt_ended, may_charge_now, paid_after_all

FREE = replace(CARDS, decimals={"USD": 2, "EUR": 2, "JPY": 0}, fee_fixed=0)
WITH_FEE = replace(FREE, fee_fixed=usd(1))
YEN = {"local_threshold": 500, "local_amount": 5000, "local_monthly_cap": 10_000, "offer": FREE}
DOLLARS = {"threshold": usd(5), "amount": usd(10), "monthly_cap": usd(10_000), "offer": FREE}


@pytest.fixture
def carded(till):
    till.now = datetime(2027, 1, 5, tzinfo=UTC)
    save_card(till)
    return till


@pytest.fixture
def yen(carded):
    carded.set_rate("JPY", 150)
    carded.do(SetCurrency, currency="JPY")
    return carded


def start(till, offer=FREE):
    return till.do(StartRefill, offer=offer)


def use_a_refill(till, offer=FREE):
    """What the card was charged, if anything."""
    till.wait(5 * MINUTE)
    if attempt := start(till, offer):
        tell(till, paid(attempt, f"pi_{attempt.id}"))
        till.spend(attempt.amount)
    return attempt and (attempt.local_total, attempt.currency)


def decline(till, attempt, retry="later"):
    tell(till, facts.Failed(top_up=attempt.id, reason="No.", advice=Advice(retry)))


# Currencies and the cap


@pytest.mark.parametrize("by_customer", [True, False])
@pytest.mark.parametrize("rates", [(157.23,) * 3, (100, 90, 80), (200, 300, 400), (90, 400, 150)])
def test_five_thousand_yen_up_to_ten_thousand_is_two_refills_at_any_rate(yen, rates, by_customer):
    yen.do(SetAutoRefill, **YEN, by_customer=by_customer)
    charges = []
    for rate in rates:
        yen.set_rate("JPY", rate)
        charges.append(use_a_refill(yen))
    assert charges == [(5000, "JPY"), (5000, "JPY"), None]


def test_fees_count_in_the_cap(yen):
    too_low = naming("5,150 JPY", "150 JPY", "monthly cap", "5,149 JPY", "too low")
    terms = YEN | {"offer": WITH_FEE}
    assert yen.refusal(SetAutoRefill, **terms | {"local_monthly_cap": 5149}) == invalid(too_low, "monthly_cap")
    yen.do(SetAutoRefill, **terms | {"local_monthly_cap": 10_299})
    assert [use_a_refill(yen, WITH_FEE) for _ in range(2)] == [(5150, "JPY"), None]


@pytest.mark.parametrize(
    ("terms", "cap"), [(DOLLARS | {"monthly_cap": usd(10)}, 1500), (YEN | {"local_monthly_cap": 5000}, 5000)]
)
def test_a_refill_whose_fee_no_longer_fits_the_cap_buys_less(yen, terms, cap):
    yen.do(SetAutoRefill, **terms)
    assert [use_a_refill(yen, WITH_FEE) for _ in range(2)] == [(cap, "JPY"), None]


def test_a_fee_that_has_grown_to_most_of_the_cap_is_named(carded):
    carded.do(SetAutoRefill, **DOLLARS | {"monthly_cap": usd(10)})
    assert start(carded, replace(FREE, fee_fixed=usd(6))) is None
    [event] = carded.events("refill.paused")
    assert event["message"].endswith("charges $16.00 with its fee of $6.00, so a monthly cap of $10.00 is too low.")


@pytest.mark.parametrize(("limit", "rate"), [("min_amount", 151), ("max_amount", 149)])
def test_a_refill_at_the_rails_limit_outlasts_a_move_of_the_rate(yen, limit, rate):
    offer = replace(FREE, **{limit: usd(10)})
    yen.do(SetAutoRefill, **YEN | {"local_amount": 1500, "offer": offer})
    yen.set_rate("JPY", rate)
    assert use_a_refill(yen, offer) == (1500, "JPY")


def test_the_threshold_is_in_yen_at_the_latest_rate(yen):
    yen.grant(usd(4))
    yen.do(SetAutoRefill, **YEN)
    yen.set_rate("JPY", 125)
    assert start(yen) is None
    yen.set_rate("JPY", 124)
    assert start(yen)


def test_terms_outlast_the_accounts_currency_and_the_count_outlasts_the_terms(yen):
    yen.do(SetAutoRefill, **YEN, by_customer=True)
    yen.do(SetCurrency, currency="credits")
    assert use_a_refill(yen) == (5000, "JPY")
    yen.do(SetAutoRefill, local_threshold=1, local_amount=1000, local_monthly_cap=5000, offer=FREE, by_customer=True)
    assert [use_a_refill(yen) for _ in range(2)] == [(1000, "USD"), None]
    yen.do(SetAutoRefill, **YEN | {"local_monthly_cap": 11_499}, currency="jpy", by_customer=True)
    assert use_a_refill(yen) is None
    yen.do(SetAutoRefill, **YEN | {"local_monthly_cap": 11_500}, currency="jpy", by_customer=True)
    assert use_a_refill(yen) == (5000, "JPY")


def test_the_operators_cap_holds_in_its_own_currency(yen):
    yen.do(SetAutoRefill, **DOLLARS | {"monthly_cap": usd(70)})
    over = invalid(naming("at most", "10,500 JPY"), "monthly_cap")
    assert yen.refusal(SetAutoRefill, **YEN | {"local_monthly_cap": 10_501}, by_customer=True) == over
    yen.do(SetAutoRefill, **YEN, by_customer=True)
    yen.set_rate("JPY", 100)
    assert [use_a_refill(yen) for _ in range(2)] == [(5000, "JPY"), None]
    yen.do(SetAutoRefill, **YEN)
    yen.set_rate("JPY", 50)
    yen.do(SetAutoRefill, **YEN, by_customer=True)
    assert use_a_refill(yen) == (5000, "JPY")


@pytest.mark.parametrize(("terms", "field"), [({"amount": 1}, "amount"), ({"local_amount": None}, "local_amount")])
def test_the_terms_are_all_of_one_kind(yen, terms, field):
    assert yen.refusal(SetAutoRefill, **YEN | terms)["field"] == field


def test_just_before_the_charge_the_cap_the_month_and_consent_are_checked_again(yen):
    yen.do(SetAutoRefill, **YEN)
    attempt = start(yen)
    account, refill = yen.account, yen.account.auto_refill
    one_more = counted(refill, refill.month, attempt)
    assert may_charge_now(replace(account, auto_refill=one_more), attempt, yen.now, UTC)
    for changed in (counted(one_more, refill.month, attempt), replace(refill, enabled=False)):
        assert not may_charge_now(replace(account, auto_refill=changed), attempt, yen.now, UTC)
    assert not may_charge_now(account, attempt, datetime(2027, 2, 1, tzinfo=UTC), UTC)


@pytest.mark.parametrize(
    ("stored", "spent"), [("no settings", 10), (None, 10), ("2026-12", 10), ("2027-01", 17), ("2027-02", 7)]
)
def test_a_lost_refill_counts_whatever_is_stored(carded, stored, spent):
    settings = carded.do(SetAutoRefill, **DOLLARS)
    restored = None if stored == "no settings" else replace(settings, month=stored, spent=usd(7))
    book = LoadedAccount(BatchContext(carded.now, "", {}, 1), replace(carded.account, auto_refill=restored))
    paid_after_all(book, start(carded))
    month = "2027-02" if stored == "2027-02" else "2027-01"
    has(book.state.auto_refill, month=month, spent=usd(spent), enabled=restored is not None)


@pytest.mark.parametrize(("is_paid", "more"), [(True, 1), (False, 2)])
def test_an_attempt_that_ends_in_the_next_month_counts_there_if_it_is_paid(yen, is_paid, more):
    yen.do(SetAutoRefill, **YEN)
    attempt = start(yen)
    yen.wait(27 * DAY)
    yen.set_rate("JPY", 150)
    tell(yen, paid(attempt) if is_paid else facts.Failed(top_up=attempt.id, reason="It was not charged."))
    yen.spend(yen.account.balance + 1)
    assert sum(bool(use_a_refill(yen)) for _ in range(3)) == more


# Declines

DETOURS = {
    "terms": lambda till: None,
    "off and on": lambda till: till.do(EndAutoRefill),
    "same card": lambda till: save_card(till, "pm_9", fingerprint="pm_1"),
    "removed first": lambda till: (till.do(ForgetCard), save_card(till, "pm_9", fingerprint="pm_1")),
    "by another card": lambda till: (save_card(till, "pm_2"), save_card(till, "pm_9", fingerprint="pm_1")),
}


@pytest.mark.parametrize("detour", DETOURS)
@pytest.mark.parametrize("is_under_way", [False, True])
def test_no_detour_forgets_a_decline(carded, detour, is_under_way):
    carded.do(SetAutoRefill, **DOLLARS)
    attempt = start(carded)
    steps = [lambda: decline(carded, attempt), lambda: DETOURS[detour](carded)]
    for step in reversed(steps) if is_under_way else steps:
        step()
    assert carded.do(SetAutoRefill, **DOLLARS).declines == 1
    carded.wait(5 * HOUR)
    assert start(carded) is None
    carded.wait(HOUR)
    assert start(carded)


@pytest.mark.parametrize("cards", [1, 3, 1000])
def test_cycling_through_cards_and_forms_stays_within_the_networks_limits(carded, cards):
    chance, tried = random.Random(cards), []
    for step in range(120):
        carded.wait(chance.choice([5 * MINUTE, 5 * MINUTE, 18 * HOUR]))
        save_card(carded, f"pm_{step}", fingerprint=f"card {chance.randrange(cards)}")
        carded.do(SetAutoRefill, **DOLLARS)
        if attempt := start(carded):
            decline(carded, attempt)
            tried.append(carded.now)

    def most_within(period):
        return max(sum(first <= at < first + period for at in tried) for first in tried)

    assert most_within(DAY) <= 6
    assert most_within(30 * DAY) == (8 if cards == 1 else 15)


def test_a_card_that_must_be_confirmed_is_tried_once_it_is_saved_again(carded):
    carded.do(SetAutoRefill, **DOLLARS)
    decline(carded, start(carded), "when_saved_again")
    assert carded.refusal(SetAutoRefill, **DOLLARS) == invalid(naming("The bank", "Save it again"), "card")
    save_card(carded, "pm_9", fingerprint="pm_1")
    carded.do(SetAutoRefill, **DOLLARS)
    carded.wait(6 * HOUR)
    assert start(carded)


def test_a_card_that_may_never_be_tried_does_not_come_back_by_way_of_another(carded):
    carded.do(SetAutoRefill, **DOLLARS)
    decline(carded, start(carded), "never")
    carded.wait(90 * DAY)
    save_card(carded, "pm_2")
    carded.do(SetAutoRefill, **DOLLARS)
    assert use_a_refill(carded)
    save_card(carded, "pm_9", fingerprint="pm_1")
    assert (use_a_refill(carded), carded.account.auto_refill.enabled) == (None, False)


# Bursts


def test_a_threshold_that_only_a_burst_could_reach_is_refused(carded):
    why = (
        "It would take over 10 refills of $1.00 to reach $1,000.00. Buy more at a time, or refill below $10.00 or less."
    )
    terms = DOLLARS | {"threshold": usd(1000), "amount": usd(1)}
    assert carded.refusal(SetAutoRefill, **terms) == invalid(why, "threshold")


def test_the_next_refill_waits_an_hour_unless_half_of_the_last_is_used(carded):
    carded.do(SetAutoRefill, **DOLLARS | {"threshold": usd(100)})
    tell(carded, paid(start(carded)))
    assert (start(carded), carded.account.refill_due_at) == (None, carded.now + HOUR)
    carded.spend(usd(5))
    assert carded.account.refill_due_at == carded.now
    assert start(carded)


def test_a_heavy_user_gets_three_refills_at_once_and_then_one_every_five_minutes(carded):
    carded.do(SetAutoRefill, **DOLLARS)
    began, minutes = carded.now, []
    for _ in range(32):
        if attempt := start(carded):
            tell(carded, paid(attempt, f"pi_{attempt.id}"))
            carded.spend(usd(10))
            minutes.append((carded.now - began) / MINUTE)
        carded.wait(timedelta(seconds=30))
    assert minutes == [0, 0.5, 1, 5, 10, 15]
    assert carded.events("refill.paused")[0]["message"] == naming("Its refills", "a larger amount")


def test_a_lease_counts_as_credit_that_the_last_refill_has_left(carded):
    carded.do(SetAutoRefill, **DOLLARS | {"threshold": usd(100)})
    carded.grant(usd(20))
    attempt = start(carded)
    assert _half_used_at(carded, attempt, held=usd(20), leased=usd(19)) == usd(14)
    assert _half_used_at(carded, attempt, held=usd(5), leased=usd(2)) == usd(12)


def _half_used_at(till, attempt, **state):
    account = LoadedAccount(BatchContext(till.now, "", {}, 1), replace(till.account, **state))
    attempt_ended(account, replace(attempt, state="paid"))
    return account.state.auto_refill.half_used_at


def test_the_caps_month_is_that_of_the_configured_zone(yen):
    yen.cache.zone, yen.now = lambda: ZoneInfo("Asia/Tokyo"), datetime(2027, 1, 31, 14, tzinfo=UTC)
    yen.set_rate("JPY", 150)
    yen.do(SetAutoRefill, **YEN)
    assert [bool(use_a_refill(yen)) for _ in range(3)] == [True, True, False]
    assert yen.account.auto_refill.paused_until == datetime(2027, 1, 31, 15, tzinfo=UTC)
    yen.wait(HOUR)
    assert [bool(use_a_refill(yen)) for _ in range(3)] == [True, True, False]
    assert yen.account.auto_refill.month == "2027-02"
