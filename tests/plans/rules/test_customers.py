"""What a customer may do to their own subscription, and that they pay what they were shown."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.plans import change, go_to, next_month, set_plan, subscribe, subscription
from tests.in_memory.till import DAY, HOUR, has
from tillbook import Forbidden, usd
from tillbook.core.accounts.operations import CreateAccount
from tillbook.plans.operations.subscriptions import (
    CancelSubscription,
    ChangePlan,
    QuotePlan,
    Renew,
    ResumeSubscription,
    WithdrawChange,
)
from tillbook.plans.records.plans import PlanRevision, Plans

MINUTE = timedelta(minutes=1)
WAYS_OUT = [
    (ChangePlan, {"plan": "basic"}),
    (ChangePlan, {"plan": "team"}),
    (QuotePlan, {"plan": "basic"}),
    (CancelSubscription, {}),
    (ResumeSubscription, {}),
    (WithdrawChange, {}),
]


@pytest.mark.parametrize(("command", "fields"), WAYS_OUT)
def test_only_the_operator_ends_or_prolongs_a_plan_that_is_not_self_serve(till, command, fields):
    subscribe(till, "team")
    till.do(CancelSubscription)
    assert till.refusal(command, **fields, by_customer=True)["code"] == "forbidden"


@pytest.mark.parametrize("command", [CancelSubscription, ResumeSubscription])
def test_a_customer_cannot_undo_a_move_to_such_a_plan(till, command):
    set_plan(till, "contract", price=usd(5), credit=0)
    subscribe(till, "basic")
    change(till, "contract")
    assert till.refusal(command, by_customer=True)["code"] == "forbidden"


def test_a_customer_leaves_the_default_plan_and_cancels_only_from_the_periods_end(till):
    till.do(CreateAccount, account="new")
    has(change(till, "pro", account="new", by_customer=True), state="trialing")
    has(till.do(CancelSubscription, account="new", by_customer=True), plan="pro", is_canceled=True)
    has(till.do(ResumeSubscription, account="new", by_customer=True), is_canceled=False)
    with pytest.raises(Forbidden):
        CancelSubscription(account="new", now=True, by_customer=True)


def test_a_contract_that_has_ended_binds_nobody(till):
    set_plan(till, "free", default=False)
    subscribe(till, "team")
    till.do(CancelSubscription, now=True)
    has(change(till, "pro", by_customer=True), state="trialing")


def test_a_quote_gives_the_price_of_a_change_that_is_waiting_for_its_payment(till):
    subscribe(till, "basic")
    till.catch_up(14 * DAY)
    change(till, "pro")
    till.catch_up(20 * HOUR)
    assert till.do(QuotePlan, plan="pro").amount_due == change(till, "pro").amount_due == usd(6)


def shown_half_way(till):
    """Each minute then uses up $0.10 of the month that counts toward the year."""
    set_plan(till, "basic", price=usd(4032))
    set_plan(till, "yearly", price=usd(40_000))
    subscribe(till, "basic")
    till.catch_up(14 * DAY)
    return till.do(QuotePlan, plan="yearly")


def test_a_price_that_was_shown_stands_for_a_quarter_of_an_hour(till):
    shown = shown_half_way(till)
    till.catch_up(15 * MINUTE)
    assert change(till, "yearly", shown=shown).amount_due == shown.amount_due == usd(37_984)


@pytest.mark.parametrize("minutes", [16, -1])
def test_a_higher_price_is_refused_after_that(till, minutes):
    shown = shown_half_way(till)
    till.catch_up(16 * MINUTE)
    shown = replace(shown, quoted_at=till.now - minutes * MINUTE)
    assert till.refusal(ChangePlan, plan="yearly", shown=shown)["field"] == "shown"


def test_a_quote_cannot_name_its_own_price_or_a_later_time(till):
    subscribe(till, "basic")
    shown = till.do(QuotePlan, plan="pro")
    for forged in (replace(shown, amount_due=usd(6)), replace(shown, amount_due=usd(6), quoted_at=till.now + 14 * DAY)):
        assert till.refusal(ChangePlan, plan="pro", shown=forged)["field"] == "shown"


def test_what_was_shown_is_refused_after_a_renewal_a_new_price_or_another_change(till):
    subscribe(till, "basic")
    till.do(Renew, payment_id="pi_2")
    go_to(till, subscription(till).period_end - MINUTE)
    upgrade, year = (till.do(QuotePlan, plan=plan) for plan in ("pro", "yearly"))
    next_month(till)
    set_plan(till, "yearly", credit=usd(1))
    for shown in (upgrade, year, replace(till.do(QuotePlan, plan="pro"), kind="downgrade")):
        assert till.refusal(ChangePlan, plan=shown.plan, shown=shown)["field"] == "shown"


def test_the_next_credit_is_known_unless_the_plan_is_unpaid_ending_or_has_none(till):
    def renews_at():
        return subscription(till).credit_renews_at(Plans(till.all(PlanRevision)))

    subscribe(till, "yearly")
    till.do(CancelSubscription)
    assert renews_at() == subscription(till).month_end
    go_to(till, subscription(till).period_end - DAY)
    assert renews_at() is None
    till.do(ResumeSubscription)
    assert renews_at() == subscription(till).period_end
    set_plan(till, "empty", price=usd(1), credit=0, interval="year")
    change(till, "empty")
    assert renews_at() is None
    till.do(ResumeSubscription)
    next_month(till)
    assert (subscription(till).state, renews_at()) == ("past_due", None)
    change(till, "empty", "pi_2")
    assert (subscription(till).plan, renews_at()) == ("empty", None)
