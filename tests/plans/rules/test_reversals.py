"""The entries of a plan payment's reversals, and how much a refund sends back. Amounts are in dollars."""

from datetime import timedelta

import pytest

from tests.in_memory.plans import change, credit, next_month, set_plan, subscribe, take_back
from tests.in_memory.till import DAY, command, has
from tillbook import usd
from tillbook.core.journal.records import Entry
from tillbook.db.records import TILLBOOK
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.payments import Payment
from tillbook.plans.operations.subscriptions import CancelSubscription, Renew
from tillbook.plans.records.subscriptions import PlanMonth


def refund_what_is_unused(till, id="pi_1"):
    """Return the dollars that went back, which are none if the refund was refused."""
    till.batch(command(RefundPayment, payment_id=id, reason="r", reference="x"))
    assert till.account.recovery_debt == 0
    return sum(refund.amount for refund in till.one(Payment, id=id).refunds) / usd(1)


def parts(till):
    """What expired, was waived and was clawed back, of each month that has been granted."""
    months = sorted((month for month in till.all(PlanMonth) if month.grant), key=lambda month: month.grant)
    return [(month.expired / usd(1), month.waived / usd(1), month.clawed_back / usd(1)) for month in months]


@pytest.fixture
def second_month(till):
    """Of a year's first $20 of credit, $12 were spent and $8 expired. The second month has begun."""
    set_plan(till, "yearly", credit=usd(20), rollover_cap=0)
    subscribe(till, "yearly")
    till.spend(usd(12))
    next_month(till)


def test_a_reversal_and_its_undoing_are_entries_of_their_payment(till):
    set_plan(till, "basic", credit=8)
    subscribe(till, "basic", actor="amy")
    payment = till.one(Payment)
    has(till.one(Entry, kind="plan_payment"), actor="amy")
    take_back(till, 1, state="open")
    has(till.entry, kind="clawback", amount=-1, payment_id="pi_1", corrects=payment.entry_id, actor=TILLBOOK)
    take_back(till, 1, state="won")
    has(till.entry, kind="restoration", amount=1, payment_id="pi_1", reason="dispute won")


def test_a_month_that_begins_after_a_reversal_says_why_it_is_short(till):
    subscribe(till, "yearly")
    take_back(till, 120)
    next_month(till)
    has(till.entry, kind="clawback", amount=-usd(19), reason="its payment has gone back")
    assert all(month.id.startswith("mon_") for month in till.all(PlanMonth))


def test_a_reversal_that_falls_on_freed_months_gives_its_credit_back(till):
    subscribe(till, "yearly")
    take_back(till, 120)
    till.do(CancelSubscription, now=True)
    has(till.one(Entry, kind="restoration"), amount=usd(19), reason="plan changed")
    assert [month.has_begun for month in till.all(PlanMonth)] == [True] * 12


def test_a_reversal_waives_what_expired_and_a_win_undoes_exactly_that(till, second_month):
    take_back(till, 60, state="open")
    assert parts(till) == [(8, 5, 0), (0, 0, 5)]
    take_back(till, 120, id="dp_2", state="open")
    assert parts(till) == [(8, 8, 2), (0, 0, 20)]
    assert (credit(till), till.account.recovery_debt) == ([], usd(2))
    take_back(till, 120, id="dp_2", state="won")
    assert (till.account.recovery_debt, sum(part[1] + part[2] for part in parts(till))) == (0, 10)
    take_back(till, 60, state="won")
    assert (parts(till), credit(till)) == ([(8, 0, 0), (0, 0, 0)], [20])


def test_a_share_comes_from_what_is_left_before_what_expired(till):
    """A hold keeps $5 of the month alive, and the other $5 expire."""
    subscribe(till, "basic")
    till.wait(28 * DAY - DAY / 24)
    till.hold(usd(5), ttl=7200)
    next_month(till)
    take_back(till, 6)
    assert parts(till) == [(5, 2.5, 5)]


@pytest.mark.parametrize(("disputed", "held", "back"), [(0, 0, 168), (60, 0, 108), (0, 14, 72), (0, 20, 0)])
def test_a_refund_is_the_most_that_leaves_nothing_owed_or_short_for_a_hold(till, second_month, disputed, held, back):
    if disputed:
        take_back(till, disputed)
    if held:
        till.hold(usd(held))
    assert refund_what_is_unused(till) == back


@pytest.mark.parametrize(("disputed", "back"), [(0, 8), (3, 5)])
def test_all_of_an_unused_payment_can_go_back(till, disputed, back):
    subscribe(till, "basic")
    if disputed:
        take_back(till, disputed)
    assert refund_what_is_unused(till) == back


def test_a_refund_counts_only_its_own_payments_credit(till):
    subscribe(till, "basic")
    till.spend(usd(5))
    change(till, "pro", "pi_2")
    assert refund_what_is_unused(till) == 4


def test_an_early_renewal_can_go_back_whatever_was_spent(till):
    subscribe(till, "basic")
    till.spend(usd(12))
    till.do(Renew, payment_id="pi_2")
    assert refund_what_is_unused(till, "pi_2") == 8


def test_a_period_takes_only_what_it_needs_of_what_is_prepaid(till):
    subscribe(till, "basic")
    for id in ("pi_2", "pi_3"):
        till.do(Renew, payment_id=id)
    next_month(till)
    assert [payment.prepaid / usd(1) for payment in till.all(Payment)] == [0, 0, 8]
    assert len(till.all(PlanMonth)) == 2


def test_a_plan_with_no_credit_makes_no_grant(till):
    set_plan(till, "yearly", credit=0)
    subscribe(till, "yearly")
    assert {(month.price, month.grant) for month in till.all(PlanMonth)} == {(usd(20), 0)}
    take_back(till, 60)
    assert (till.journal(), refund_what_is_unused(till)) == ([("plan_payment", 0)], 180)


def test_an_upgrade_is_bought_with_its_own_payment_before_anything_prepaid(till):
    subscribe(till, "basic")
    till.do(Renew, payment_id="pi_2")
    change(till, "pro", "pi_3")
    assert [payment.prepaid / usd(1) for payment in till.all(Payment)] == [0, 8, 0]


@pytest.mark.parametrize(("spent", "ahead"), [(0, (0, 0)), (19, (0, 0)), ("28.5", ("9.5", 5))])
def test_a_month_that_is_cut_notes_what_was_spent_of_its_unused_time(till, spent, ahead):
    set_plan(till, "yearly", credit=0)
    subscribe(till, "pro")
    till.spend(usd(spent))
    till.wait(14 * DAY)
    change(till, "yearly", "pi_2")
    first = till.one(PlanMonth, starts_at=till.now - 14 * DAY)
    made_up = usd(10) // 12 if ahead[1] else 0
    assert (first.spent_ahead, first.paid_ahead) == (usd(ahead[0]), usd(ahead[1]) - made_up)


def test_credit_that_cost_less_than_its_worth_is_made_up_in_full(till):
    """The money is made up for in the first month, and the credit takes longer."""
    set_plan(till, "basic", price=usd(1), credit=usd(100))
    set_plan(till, "yearly", price=usd(12), credit=usd(12))
    subscribe(till, "basic")
    till.spend(usd(5))
    change(till, "yearly", "pi_2")
    till.catch_up(200 * DAY)
    assert sum(month.forgone for month in till.all(PlanMonth)) == usd(5)


def test_a_refund_of_a_plan_with_dear_credit_is_in_whole_cents(till):
    set_plan(till, "basic", credit=3)
    subscribe(till, "basic")
    till.spend(1)
    assert refund_what_is_unused(till) == 7.99


def test_a_refusal_says_how_much_can_go_back(till):
    subscribe(till, "pro")
    till.spend(usd("37.999"))
    assert "$0.00 " in till.refusal(RefundPayment, payment_id="pi_1", reason="r", reference="x")["message"]
    set_plan(till, "yearly", price=usd(12), credit=usd(1))
    change(till, "yearly")
    assert "$0.00 " in till.refusal(RefundPayment, payment_id="pi_1", reason="r", reference="x")["message"]


def test_the_last_micro_dollar_of_a_payment_still_counts(till):
    """The month has one microsecond of its $2,419,200 left, which is worth 1 µ$."""
    set_plan(till, "basic", price=usd(28 * 86_400), credit=0)
    subscribe(till, "basic")
    till.wait(28 * DAY - timedelta.resolution)
    has(change(till, "yearly"), amount_due=usd("239.99"))
    has(change(till, "yearly", "pi_2"), prepaid=0)
    assert sum(month.price for month in till.all(PlanMonth) if month.plan == "yearly") == usd("239.99") + 1


@pytest.mark.parametrize(("credit", "spent"), [(3, 0), (usd(1), usd(1))])
def test_only_money_whose_credit_was_spent_is_held_against_creators(till, credit, spent):
    """The first month's credit is worth less than its price, and the year has none to make up for it."""
    set_plan(till, "basic", credit=credit)
    set_plan(till, "yearly", price=usd(1), credit=0)
    subscribe(till, "basic")
    till.spend(spent)
    change(till, "yearly")
    has(till.one(PlanMonth, plan="basic"), spent_ahead=spent, paid_ahead=usd(8) - usd(1) // 12 if spent else 0)
    assert not any(month.credit for month in till.all(PlanMonth, plan="yearly"))
