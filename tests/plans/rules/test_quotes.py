"""Whole quotes, and the terms that can be chosen. Amounts are in dollars, and each test begins on January 31."""

import pytest

from tests.in_memory.plans import change, go_to, next_month, noon, set_plan, subscribe, subscription, take_back
from tests.in_memory.till import DAY, HOUR, MINUTE, has
from tillbook import usd
from tillbook.db.records import SERVICE
from tillbook.plans.operations.plans import RetirePlan
from tillbook.plans.operations.subscribers import JoinDefault
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, QuotePlan, Renew


def quoted(till, plan, **more):
    quote = till.do(QuotePlan, plan=plan, **more)
    assert (quote.plan, quote.terms.plan, quote.quoted_at) == (plan, plan, till.now)
    return quote.kind, quote.amount_due / usd(1), quote.credit / usd(1), quote.applies_at


@pytest.mark.parametrize(
    ("own", "plan", "seats", "expected"),
    [
        (None, "free", None, ("start", 0, 1)),
        (None, "basic", None, ("start", 8, 10)),
        (None, "team", 3, ("trial", 0, 40)),
        ("free", "pro", None, ("trial", 0, 38)),
        ("free", "hobby", None, ("start", 0, 0)),
        ("basic", "pro", None, ("upgrade", 6, 14)),
        ("basic", "team", 2, ("upgrade", 26, 35)),
        ("basic", "lean", None, ("upgrade", 0.01, 0)),
        ("basic", "cheap", None, ("downgrade", 0, 0)),
        ("basic", "twin", None, ("downgrade", 0, 0)),
        ("basic", "free", None, ("downgrade", 0, 0)),
        ("basic", "yearly", None, ("start", 236, 38)),
        ("cheap", "penny", None, ("upgrade", 0.01, 1)),
        ("yearly", "team", None, ("start", 0, 40)),
    ],
)
def test_what_a_change_costs_half_way_through_a_month(till, own, plan, seats, expected):
    others = {"hobby": (0, 2), "lean": ("8.03", 1), "twin": (8, 11), "cheap": ("0.01", 1), "penny": ("0.03", 3)}
    for id, (price, credit) in others.items():
        set_plan(till, id, price=usd(price), credit=usd(credit))
    if own:
        subscribe(till, own, None if own == "free" else "pi_1")
    till.wait(14 * DAY)
    assert quoted(till, plan, seats=seats) == (*expected, noon(2, 28) if expected[0] == "downgrade" else till.now)
    assert till.do(QuotePlan, plan=plan, seats=seats).expires_at == till.now + 23 * HOUR


def test_a_trial_runs_to_its_end_before_a_free_plan_but_an_unpaid_period_does_not(till):
    subscribe(till, "pro", None)
    assert quoted(till, "free") == ("downgrade", 0, 0, noon(2, 14))
    next_month(till)
    assert quoted(till, "free") == ("start", 0, 1, till.now)


def test_a_free_plans_credit_is_offered_again_when_its_month_is_over(till):
    till.do(JoinDefault)
    subscribe(till, "basic")
    next_month(till)
    assert quoted(till, "free") == ("start", 0, 1, till.now)


@pytest.mark.parametrize(("own", "lasts"), [("basic", HOUR), ("free", 23 * HOUR)])
def test_a_quote_ends_with_the_month_of_a_paid_plan(till, own, lasts):
    subscribe(till, own, None if own == "free" else "pi_1")
    go_to(till, noon(2, 28) - HOUR)
    assert till.do(QuotePlan, plan="yearly").expires_at == till.now + lasts


def test_what_is_prepaid_counts_and_what_has_gone_back_does_not(till):
    subscribe(till, "basic")
    till.do(Renew, payment_id="pi_2")
    take_back(till, 3)
    assert quoted(till, "yearly")[1] == 240 - 8 - 5
    take_back(till, 8, step=1)
    till.wait(DAY)
    assert quoted(till, "yearly")[1] == 240 - 8


def test_every_month_of_a_year_counts_as_unused(till):
    set_plan(till, "max", price=usd(300), credit=0)
    subscribe(till, "yearly")
    assert quoted(till, "max")[1] == 60


def test_a_price_that_is_shown_at_the_turn_of_a_month_stands(till):
    subscribe(till, "basic")
    shown = till.do(QuotePlan, plan="yearly")
    till.wait(15 * MINUTE)
    assert change(till, "yearly", shown=shown).amount_due == shown.amount_due
    assert subscription(till).quote == shown


def test_a_subscriber_keeps_their_version_and_seats_even_of_a_retired_plan(till):
    subscribe(till, "team", seats=3)
    set_plan(till, "team", price=usd(50))
    set_plan(till, "crew", price=usd(60), credit=0, per_seat=True)
    till.do(RetirePlan, account=SERVICE, id="team")
    has(till.do(QuotePlan, plan="team", seats=4).terms, version=1, price=usd(30), seats=4)
    assert [till.do(QuotePlan, plan=plan).seats for plan in ("team", "crew", "pro")] == [3, 3, 1]


def test_someone_whose_plan_has_ended_gets_its_present_terms(till):
    set_plan(till, "free", default=False)
    subscribe(till, "team", seats=3)
    till.do(CancelSubscription, now=True)
    set_plan(till, "team", price=usd(50))
    has(till.do(QuotePlan, plan="team").terms, version=2, seats=1)


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"plan": "team", "by_customer": True}, "forbidden", None),
        ({"plan": "yearly"}, "invalid_request", "plan"),
        ({"plan": "basic", "seats": 2}, "invalid_request", "seats"),
        ({"plan": "club", "seats": 2, "by_customer": True}, "forbidden", None),
    ],
)
def test_a_refusal_names_the_plan(till, fields, code, field):
    set_plan(till, "club", price=0, credit=usd(1), per_seat=True, self_serve=True)
    till.do(RetirePlan, account=SERVICE, id="yearly")
    refusal = till.refusal(QuotePlan, **fields)
    assert (refusal["code"], refusal.get("field")) == (code, field)
    assert repr(fields["plan"]) in refusal["message"]


@pytest.mark.parametrize(
    ("plan", "seats", "by_customer"), [("club", 1, True), ("club", 2, False), ("team", 2, True), ("basic", 1, True)]
)
def test_the_seats_that_can_be_chosen(till, plan, seats, by_customer):
    set_plan(till, "club", price=0, credit=usd(1), per_seat=True, self_serve=True)
    set_plan(till, "team", self_serve=True)
    assert till.do(QuotePlan, plan=plan, seats=seats, by_customer=by_customer).seats == seats


def test_a_customer_may_ask_for_the_default_plan_only_as_they_have_it(till):
    set_plan(till, "free", per_seat=True)
    assert till.refusal(QuotePlan, plan="free", by_customer=True)["code"] == "forbidden"
    subscribe(till, "free", None, seats=1)
    assert [change(till, "free", seats=seats, by_customer=True).seats for seats in (None, 1)] == [1, 1]
    assert till.refusal(QuotePlan, plan="free", seats=2, by_customer=True)["code"] == "forbidden"


def test_a_price_that_has_risen_since_it_was_shown_is_named_as_the_cause(till):
    subscribe(till, "basic")
    shown = till.do(QuotePlan, plan="yearly")
    till.wait(DAY)
    assert "price" in till.refusal(ChangePlan, plan="yearly", shown=shown)["message"]


def test_a_customer_with_a_contract_is_told_whom_to_ask(till):
    subscribe(till, "team")
    assert "contact" in till.refusal(QuotePlan, plan="basic", by_customer=True)["message"]


def test_an_upgrade_to_a_plan_with_less_credit_quotes_none(till):
    set_plan(till, "lean", price=usd(9), credit=usd(1))
    subscribe(till, "basic")
    assert quoted(till, "lean") == ("upgrade", 1, 0, till.now)


def test_an_upgrade_for_less_than_a_cent_quotes_no_credit_even_with_a_whole_month_ahead(till):
    set_plan(till, "max", price=usd("240.01"), credit=usd(50), interval="year")
    subscribe(till, "yearly")
    next_month(till)
    assert quoted(till, "max") == ("upgrade", 0, 0, till.now)
