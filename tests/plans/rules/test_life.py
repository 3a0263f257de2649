"""The life of a subscription. Amounts are in dollars, and each test begins on January 31."""

from datetime import UTC, datetime

import pytest

from tests.in_memory.plans import change, credit, go_to, next_month, noon, set_plan, subscribe, subscription
from tests.in_memory.till import DAY, HOUR, has
from tillbook import usd
from tillbook.core.accounts.operations import CreateAccount, SetCreditLimit
from tillbook.core.calls.operations.holds import Release
from tillbook.core.credit.operations.allowances import SetAllowance
from tillbook.core.credit.records import Grant
from tillbook.db.records import SERVICE
from tillbook.payments.records.payments import Payment
from tillbook.plans.operations.plans import RetirePlan, SetPlan
from tillbook.plans.operations.subscribers import JoinDefault, MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription, Subscribe


def paid(till):
    return [payment.amount / usd(1) for payment in till.all(Payment)]


def test_a_new_account_is_on_the_default_plan_and_an_older_one_is_not(till):
    has(till.do(CreateAccount, account="new"), plan="free")
    has(till.one(Grant), account="new", kind="promotional", amount=usd(1), plan="free", expires_at=noon(2, 28))
    assert till.account.plan is None


def test_periods_run_from_the_first_day(till):
    subscribe(till, "basic")
    ends = []
    for number in range(3):
        ends.append(subscription(till).period_end)
        next_month(till)
        till.do(Renew, payment_id=f"renewal {number}")
    assert ends == [noon(2, 28), noon(3, 31), noon(4, 30)]
    assert credit(till) == [10]


def test_a_payment_grants_once_and_for_one_account(till):
    subscribe(till, "basic")
    assert subscribe(till, "basic").replayed
    assert till.do(Renew, payment_id="pi_1").replayed
    assert till.refusal(Subscribe, account="ann", plan="basic", payment_id="pi_1")["code"] == "idempotency_conflict"
    assert till.refusal(Subscribe, plan="basic", payment_id="pi_2")["field"] == "payment_id"
    assert (credit(till), paid(till)) == ([10], [8])


def test_a_yearly_plan_grants_monthly_with_rollover_that_is_spent_first(till):
    till.buy(usd(5), "top-up")
    subscribe(till, "yearly")
    next_month(till)
    till.spend(usd(12))
    assert credit(till) == [5, 36]
    go_to(till, noon(1, 30, 2028))
    assert sum(amount for kind, amount in till.journal() if kind == "grant") == usd(5 + 12 * 38)
    has(subscription(till), state="active", period_end=noon(1, 31, 2028))


def test_an_unpaid_renewal_grants_nothing_until_it_is_paid(till):
    subscribe(till, "pro")
    go_to(till, noon(3, 6))
    has(subscription(till), state="past_due", grace_until=noon(3, 7))
    assert credit(till) == [10]
    has(till.do(Renew, payment_id="pi_2"), state="active", period_start=noon(2, 28), period_end=noon(3, 31))
    assert (credit(till), len(till.events("subscription.past_due"))) == ([10, 38], 1)


def test_after_the_grace_days_the_account_falls_to_the_default_plan_and_keeps_its_top_ups(till):
    till.buy(usd(5), "top-up")
    subscribe(till, "basic")
    go_to(till, noon(3, 7))
    has(subscription(till), plan="free", state="active", period_start=noon(3, 7))
    assert credit(till) == [5, 1]
    assert till.refusal(Renew, payment_id="pi_2")["field"] == "payment_id"


def test_without_a_default_plan_a_subscription_ends(till):
    set_plan(till, "free", default=False)
    subscribe(till, "basic")
    has(till.do(CancelSubscription, now=True), plan="basic", state="ended")
    assert (till.account.plan, credit(till)) == (None, [10])


def test_an_early_renewal_waits_for_its_period_at_the_price_that_was_paid(till):
    subscribe(till, "basic")
    has(till.do(Renew, payment_id="pi_2"), prepaid=usd(8), next_plan=None)
    set_plan(till, "basic", price=usd(9))
    till.do(MarkMove, account=SERVICE, id="basic")
    has(till.do(CancelSubscription), is_canceled=True, next_plan=None)
    assert credit(till) == [10]
    next_month(till)
    has(subscription(till), plan="basic", state="active", price=usd(8))
    assert credit(till) == [10]
    next_month(till)
    assert subscription(till).plan == "free"


def test_an_upgrade_is_prorated_as_of_its_quote_and_applies_once_paid(till):
    subscribe(till, "basic")
    till.wait(14 * DAY)
    has(change(till, "pro"), plan="basic", next_plan="pro", amount_due=usd(6))
    till.wait(HOUR)
    has(change(till, "pro", "pi_2"), plan="pro", next_plan=None, amount_due=None, period_end=noon(2, 28))
    assert (credit(till), paid(till)) == ([10, 14], [8, 6])


def test_a_quote_expires(till):
    subscribe(till, "basic")
    change(till, "pro")
    till.wait(21 * DAY)
    change(till, "pro", "pi_2")
    assert (credit(till), paid(till)) == ([10, 7], [8, 3])


def test_a_yearly_upgrade_prorates_its_price_over_the_year_and_its_credit_over_the_month(till):
    set_plan(till, "max", price=usd(605), credit=usd(58), interval="year")
    subscribe(till, "yearly")
    till.wait(14 * DAY)
    change(till, "max", "pi_2")
    assert (credit(till), paid(till)) == ([38, 10], [240, 351])
    next_month(till)
    assert credit(till) == [38, 20]


def test_seats_are_added_once_paid_and_removed_at_the_periods_end(till):
    subscribe(till, "team", seats=2)
    till.wait(7 * DAY)
    has(change(till, "team", "pi_2", seats=4), seats=4)
    has(change(till, "team", seats=1), seats=4, next_seats=1)
    assert (credit(till), paid(till)) == ([80, 60], [60, 45])
    next_month(till)
    has(till.do(Renew, payment_id="pi_3"), seats=1)
    assert (credit(till), paid(till)[-1]) == ([40], 30)


@pytest.mark.parametrize("spent", [0, 30, 38])
def test_unused_time_counts_toward_another_interval_but_its_credit_is_not_had_twice(till, spent):
    subscribe(till, "pro")
    till.spend(usd(spent))
    till.wait(14 * DAY)
    has(change(till, "yearly", "pi_2"), period_start=noon(2, 14), period_end=noon(2, 14, 2028), prepaid=0)
    go_to(till, noon(2, 13, 2028))
    granted = sum(amount for kind, amount in till.journal() if kind in ("grant", "adjustment"))
    assert granted == pytest.approx(usd(19 + 12 * 38), abs=12)
    assert paid(till) == [20, 230]


def test_switching_intervals_back_and_forth_gains_no_credit(till):
    set_plan(till, "pro", price=usd(21))
    subscribe(till, "yearly")
    for _ in range(3):
        till.spend(till.account.balance)
        change(till, "pro")
        till.spend(till.account.balance)
        change(till, "yearly")
    assert (till.account.balance, paid(till), subscription(till).plan) == (0, [240], "yearly")
    assert sum(amount for kind, amount in till.journal() if kind == "charge") == -usd(38)


@pytest.mark.parametrize(
    ("kind", "fields", "then"), [(CancelSubscription, {}, "free"), (ChangePlan, {"plan": "basic"}, "basic")]
)
@pytest.mark.parametrize("is_taken_back", [False, True])
def test_a_downgrade_or_cancellation_waits_and_can_be_taken_back(till, kind, fields, then, is_taken_back):
    subscribe(till, "pro")
    has(till.do(kind, **fields), plan="pro", state="active", next_plan=then)
    if is_taken_back:
        has(till.do(ResumeSubscription), next_plan=None, is_canceled=False)
    next_month(till)
    assert subscription(till).plan == ("pro" if is_taken_back else then)


def test_a_free_plan_grants_once_a_period_however_often_the_account_switches(till):
    set_plan(till, "hobby", price=0, credit=usd(2))
    till.do(JoinDefault)
    for plan in ("hobby", "free", "hobby"):
        till.wait(DAY)
        subscribe(till, plan, None)
    subscribe(till, "basic")
    till.do(CancelSubscription, now=True)
    assert credit(till) == [1, 10]
    next_month(till)
    assert (till.now, credit(till)) == (noon(2, 28), [10, 1])


def test_a_trial_is_once_with_one_seats_credit_and_no_credit_limit(till):
    has(subscribe(till, "team", None, seats=5), state="trialing", period_end=noon(2, 7))
    has(till.one(Grant), kind="promotional", amount=usd(40), expires_at=noon(2, 7))
    assert till.refusal(ChangePlan, plan="team", seats=6, payment_id=None, by_customer=True)["code"] == "forbidden"
    go_to(till, noon(2, 8))
    assert (subscription(till).state, till.account.on_trial) == ("past_due", True)
    go_to(till, noon(2, 14))
    has(subscribe(till, "pro", None), plan="pro", state="pending", amount_due=usd(20), period_end=None)
    has(subscription(till), plan="free", state="active")


def test_a_trial_that_is_paid_for_goes_on_from_its_end_without_rollover(till):
    subscribe(till, "pro", None)
    till.do(Renew, payment_id="pi_1")
    go_to(till, noon(2, 14))
    has(subscription(till), state="active", period_start=noon(2, 14), period_end=noon(3, 14))
    assert (credit(till), till.account.on_trial) == ([38], False)


def test_a_plans_credit_limit_applies_at_once_unless_the_account_has_its_own(till):
    subscribe(till, "team")
    till.hold(usd(45))
    set_plan(till, "team", credit_limit=usd(7))
    till.hold(usd(2))
    till.do(SetCreditLimit, credit_limit=usd(1))
    with pytest.raises(Exception, match="available") as refusal:
        till.hold(1)
    assert refusal.value.available == -usd(6)


def test_subscribers_keep_their_version_until_they_are_moved(till):
    subscribe(till, "basic")
    has(set_plan(till, "basic", price=usd(9), credit=usd(11)), version=2)
    has(set_plan(till, "basic", price=usd(9), credit=usd(11), grace_days=1), version=2)
    next_month(till)
    till.wait(HOUR)
    till.do(MarkMove, account=SERVICE, id="basic")
    has(till.do(Renew, payment_id="pi_2"), version=1)
    next_month(till)
    has(till.do(Renew, payment_id="pi_3"), version=2)
    assert (credit(till), paid(till)) == ([11], [8, 8, 9])


def test_an_allowance_and_a_plan_that_turn_together_both_roll_over(till):
    till.now = datetime(2027, 2, 1, tzinfo=UTC)
    till.do(SetAllowance, amount=usd(3), rollover_cap=usd(2))
    subscribe(till, "yearly")
    next_month(till)
    assert sorted(credit(till)) == [2, 3, 10, 38]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"plan": "team", "by_customer": True}, "forbidden"),
        ({"plan": "gone"}, "not_found"),
        ({"plan": "basic", "seats": 2}, "invalid_request"),
        ({"plan": "yearly"}, "invalid_request"),
    ],
)
def test_what_cannot_be_chosen(till, fields, code):
    till.do(RetirePlan, account=SERVICE, id="yearly")
    assert till.refusal(Subscribe, **fields)["code"] == code
    assert not till.account.subscribed


def test_there_is_one_default_plan_and_it_stays_offered(till):
    set_plan(till, "hobby", price=0, credit=0, default=True)
    assert till.do(CreateAccount, account="new").plan == "hobby"
    assert till.do(RetirePlan, account=SERVICE, id="free").retired
    assert till.refusal(RetirePlan, account=SERVICE, id="hobby")["field"] == "id"
    assert till.do(SetPlan, account=SERVICE, id="hobby", price=0, credit=0, default=True).replayed


def test_a_payment_for_a_quote_that_has_expired_is_refused_if_it_gives_its_amount(till):
    subscribe(till, "basic")
    till.wait(27 * DAY + 12 * HOUR)
    due = change(till, "pro").amount_due
    till.wait(DAY)
    assert till.refusal(ChangePlan, plan="pro", payment_id="pi_2", amount=due)["field"] == "amount"
    has(change(till, "pro", "pi_2", amount=usd(20)), plan="pro", state="active")
    assert change(till, "pro", "pi_2", amount=usd(20)).replayed
    assert till.refusal(ChangePlan, plan="pro", payment_id="pi_2", amount=due)["code"] == "idempotency_conflict"


def test_a_months_credit_repays_debt_when_no_grant_is_left(till):
    subscribe(till, "yearly")
    till.spend(usd(40))
    next_month(till)
    assert (credit(till), till.account.debt) == ([36], 0)


def test_credit_that_a_hold_kept_over_the_turn_rolls_over_when_it_is_released(till):
    subscribe(till, "yearly")
    go_to(till, noon(2, 28) - HOUR)
    hold = till.hold(usd(38), ttl=26 * 3600)
    till.catch_up(2 * HOUR)
    till.do(Release, hold_id=hold.id)
    assert credit(till) == [38, 10]
