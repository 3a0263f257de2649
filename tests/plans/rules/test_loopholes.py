"""No series of changes gains credit that was not paid for, or loses what was. Amounts are in dollars."""

import pytest

from tests.in_memory.plans import change, credit, go_to, next_month, set_plan, subscribe, subscription
from tests.in_memory.till import MINUTE, command, has
from tillbook import usd
from tillbook.db.records import SERVICE
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.payments import Payment
from tillbook.plans.operations.plans import RetirePlan
from tillbook.plans.operations.subscribers import JoinDefault, MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, QuotePlan, Renew, Subscribe


def test_seats_that_are_added_for_less_than_a_cent_bring_no_credit(till):
    subscribe(till, "team")
    go_to(till, subscription(till).period_end - 10 * MINUTE)
    for seats in (2, 3):
        has(till.do(QuotePlan, plan="team", seats=seats), kind="upgrade", amount_due=0, credit=0)
        has(change(till, "team", seats=seats), seats=seats)
    assert credit(till) == [40]


def test_credit_is_not_added_again_after_an_upgrade_to_a_plan_with_less(till):
    set_plan(till, "lean", price=usd(30), credit=usd(1), per_seat=True)
    subscribe(till, "team", seats=10)
    change(till, "lean", "pi_2", seats=11)
    change(till, "lean", "pi_3", seats=12)
    assert till.do(QuotePlan, plan="team", seats=13).credit == usd(120)
    change(till, "team", "pi_4", seats=13)
    change(till, "team", "pi_5", seats=14)
    assert credit(till) == [400, 120, 40]


def test_a_new_period_has_only_the_credit_of_its_own_terms(till):
    set_plan(till, "lean", price=usd(21), credit=usd(1))
    subscribe(till, "pro")
    change(till, "lean", "pi_2")
    next_month(till)
    till.do(Renew, payment_id="pi_3")
    assert till.do(QuotePlan, plan="team").credit == usd(39)


def test_a_canceled_trials_credit_does_not_roll_over_into_the_default_plan(till):
    set_plan(till, "free", rollover_cap=usd(5))
    subscribe(till, "pro", None)
    till.do(CancelSubscription)
    next_month(till)
    assert credit(till) == [1]
    next_month(till)
    assert credit(till) == [1, 1]


@pytest.mark.parametrize("meanwhile", ["repriced", "retired", "nothing"])
def test_a_payment_buys_the_terms_and_seats_that_were_quoted(till, meanwhile):
    assert subscribe(till, "basic", None).amount_due == usd(8)
    set_plan(till, "team", trial_days=0)
    assert subscribe(till, "team", None, seats=5).amount_due == usd(150)
    if meanwhile == "repriced":
        set_plan(till, "team", price=usd(50))
    elif meanwhile == "retired":
        till.do(RetirePlan, account=SERVICE, id="team")
    has(subscribe(till, "team"), state="active", seats=5, price=usd(30))
    assert (till.one(Payment).amount, credit(till)) == (usd(150), [200])


def test_a_payment_cannot_be_given_again_for_another_plan(till):
    subscribe(till, "basic")
    refusal = till.refusal(Subscribe, plan="pro", payment_id="pi_1")
    assert (refusal["code"], "'pi_1'" in refusal["message"]) == ("idempotency_conflict", True)


def test_removing_a_seat_does_not_escape_a_move_to_a_new_price(till):
    subscribe(till, "team", seats=3)
    change(till, "team", seats=2)
    set_plan(till, "team", price=usd(35))
    till.do(MarkMove, account=SERVICE, id="team")
    next_month(till)
    has(subscription(till), seats=2, price=usd(35))


def test_a_customer_can_leave_a_plan_that_was_the_default_when_they_were_put_on_it(till):
    till.do(JoinDefault)
    set_plan(till, "hobby", price=0, credit=0, default=True)
    has(change(till, "pro", by_customer=True), state="trialing")


def test_a_subscriber_who_still_pays_for_what_is_now_the_default_plan_can_cancel(till):
    subscribe(till, "basic")
    set_plan(till, "basic", price=0, default=True)
    till.do(CancelSubscription)
    next_month(till)
    has(subscription(till), plan="basic", state="active", price=0)


@pytest.mark.parametrize(("spent", "back"), [(38, 0), ("13.3", 2)])
def test_money_whose_credit_was_spent_ahead_is_not_refunded_as_unused(till, spent, back):
    """The year takes $12 of the $20, and its first month makes up for $1 of what was spent."""
    set_plan(till, "yearly", price=usd(12), credit=usd(1))
    subscribe(till, "pro")
    till.spend(usd(spent))
    assert change(till, "yearly").prepaid == usd(8)
    till.batch(command(RefundPayment, payment_id="pi_1", reason="r", reference="x"))
    assert till.one(Payment).clawed_back == usd(back)
