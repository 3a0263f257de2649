"""What each change leaves of a subscription, and its events. Amounts are in dollars; each test begins on January 31."""

import pytest

from tests.in_memory.plans import change, credit, go_to, next_month, noon, set_plan, subscribe, subscription, told
from tests.in_memory.till import DAY, HOUR, command, has
from tillbook import usd
from tillbook.core.journal.records import Entry
from tillbook.db.records import SERVICE, TILLBOOK
from tillbook.leases.operations import OpenLease
from tillbook.leases.records import Recall
from tillbook.payments.records.payments import Payment
from tillbook.plans.operations import plans
from tillbook.plans.operations.plans import RetirePlan, SetPlan
from tillbook.plans.operations.subscribers import JoinDefault, MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription
from tillbook.plans.records.plans import PlanRevision
from tillbook.plans.rules.calendar import span_at


def last(till, what):
    return till.events(f"subscription.{what}")[-1]


@pytest.fixture
def no_default(till):
    set_plan(till, "free", default=False)


def test_each_change_is_one_event_that_names_the_account_and_the_plan(till):
    steps = [
        (lambda: till.do(JoinDefault), "started", "free", "active", None),
        (lambda: subscribe(till, "pro", None), "started", "pro", "trialing", None),
        (lambda: next_month(till), "past_due", "pro", "past_due", None),
        (lambda: till.do(Renew, payment_id="pi_1"), "renewed", "pro", "active", None),
        (lambda: change(till, "team", "pi_2"), "changed", "team", "active", None),
        (lambda: till.do(CancelSubscription), "changed", "team", "active", "free"),
        (lambda: till.do(ResumeSubscription), "changed", "team", "active", None),
        (lambda: change(till, "basic"), "changed", "team", "active", "basic"),
        (lambda: change(till, "team"), "changed", "team", "active", None),
        (lambda: change(till, "yearly", "pi_3"), "started", "yearly", "active", None),
    ]
    for count, (step, what, plan, state, following) in enumerate(steps):
        step()
        assert told(till)[count:] == [what]
        has(event := last(till, what), plan=plan, state=state, seats=1, next_plan=following)
        assert "'acme'" in event["message"]
        assert repr("basic" if following == "basic" else plan) in event["message"]


def test_what_changes_nothing_is_no_event(till):
    subscribe(till, "basic")
    till.do(ResumeSubscription)
    till.do(Renew, payment_id="pi_2")
    till.do(ResumeSubscription)
    assert (told(till), subscription(till).next_terms.plan) == (["started"], "basic")


@pytest.mark.parametrize(
    ("cancel", "day", "why"),
    [
        ({"now": True}, noon(1, 31), "it was canceled"),
        ({}, noon(2, 28), "it was canceled"),
        (None, noon(3, 7), "its renewal was not paid"),
    ],
)
def test_a_subscription_that_ends_says_when_and_why(till, no_default, cancel, day, why):
    subscribe(till, "basic")
    if cancel is not None:
        till.do(CancelSubscription, **cancel)
    go_to(till, noon(4, 1))
    has(subscription(till), state="ended", period_end=day, is_canceled=False, grace_until=None, due_at=None)
    assert last(till, "ended")["message"].endswith(f"'basic': {why}.")
    assert "ended" in till.refusal(ResumeSubscription)["message"]


def test_a_trial_that_has_ended_no_longer_holds_back_a_credit_limit(till):
    subscribe(till, "pro", None)
    till.do(CancelSubscription, now=True)
    assert not till.account.on_trial


def test_a_subscriber_who_has_paid_keeps_the_credit_limit_while_past_due(till):
    subscribe(till, "team")
    next_month(till)
    assert (subscription(till).state, till.account.on_trial) == ("past_due", False)


@pytest.mark.parametrize("command", [CancelSubscription, ResumeSubscription])
def test_an_account_with_no_subscription_has_none_to_change(till, command):
    refusal = till.refusal(command)
    assert (refusal["code"], "'acme'" in refusal["message"]) == ("not_found", True)


@pytest.mark.parametrize("is_canceled", [False, True])
def test_a_first_plan_is_pending_until_it_is_paid_or_dropped(till, is_canceled):
    subscribe(till, "basic", None)
    has(change(till, "yearly"), plan="yearly", state="pending", amount_due=usd(240), period_end=None)
    assert till.account.plan is None
    if is_canceled:
        till.do(CancelSubscription)
    else:
        till.catch_up(23 * HOUR)
    has(subscription(till), state="ended", quote=None)
    assert told(till) == []


def test_a_free_plan_takes_the_place_of_one_that_was_pending(till):
    subscribe(till, "basic", None)
    has(subscribe(till, "free", None), state="active", amount_due=None)
    has(till.entry, house="promotions", reason="plan free", actor=TILLBOOK)


def test_on_the_default_plan_only_a_waiting_change_can_be_canceled(till):
    till.do(JoinDefault)
    subscribe(till, "basic", None)
    has(till.do(CancelSubscription), plan="free", amount_due=None, is_canceled=False)
    assert "'acme'" in till.refusal(CancelSubscription)["message"]


def test_canceling_a_paid_plan_drops_a_waiting_change_too(till):
    subscribe(till, "basic")
    has(subscribe(till, "pro", None), plan="basic", state="active", next_plan="pro")
    has(till.do(CancelSubscription), amount_due=None, is_canceled=True)
    has(subscribe(till, "yearly", None), plan="yearly", state="pending", is_canceled=False)
    has(subscribe(till, "yearly", "pi_2"), state="active", is_canceled=False)


def test_a_period_that_is_past_due_is_canceled_at_once(till):
    subscribe(till, "basic")
    next_month(till)
    has(till.do(CancelSubscription), plan="free")


def test_a_downgrade_or_a_renewal_takes_back_a_cancellation(till):
    subscribe(till, "pro")
    till.do(CancelSubscription)
    change(till, "team")
    has(change(till, "basic"), is_canceled=False, next_plan="basic", amount_due=None)
    till.do(CancelSubscription)
    has(till.do(Renew, payment_id="pi_2"), is_canceled=False, prepaid=usd(8))


@pytest.mark.parametrize("payment_id", [None, "pi_2"])
def test_subscribing_again_while_past_due_begins_a_period_only_with_a_payment(till, payment_id):
    subscribe(till, "basic")
    go_to(till, noon(3, 2))
    period = {"state": "active", "period_end": noon(4, 2)} if payment_id else {"state": "past_due"}
    has(subscribe(till, "basic", payment_id), **period)
    assert subscription(till).quote is None


def test_a_renewal_asks_only_for_what_is_not_prepaid(till):
    subscribe(till, "basic")
    till.do(Renew, payment_id="pi_2")
    change(till, "pro", "pi_3")
    next_month(till)
    has(till.do(Renew, payment_id="pi_4"), state="active", prepaid=0)
    assert till.one(Payment, id="pi_4").amount == usd(12)


def test_an_early_renewal_is_at_the_price_to_which_subscribers_were_moved(till):
    subscribe(till, "basic")
    set_plan(till, "basic", price=usd(9))
    till.do(MarkMove, account=SERVICE, id="basic")
    assert till.do(Renew, payment_id="pi_2").prepaid == usd(9)


def test_a_free_period_cannot_be_paid_for(till):
    till.do(JoinDefault)
    message = till.refusal(Renew, payment_id="pi_1")["message"]
    assert "'free'" in message
    assert "`subscribe`" in message


def test_a_plan_that_follows_with_another_interval_counts_from_its_own_start(till):
    subscribe(till, "basic")
    set_plan(till, "basic", price=usd(80), interval="year")
    till.do(MarkMove, account=SERVICE, id="basic")
    next_month(till)
    has(till.do(Renew, payment_id="pi_2"), period_start=noon(2, 28), period_end=noon(2, 28, 2028))
    assert subscription(till).month_end == noon(3, 28)


def test_a_plan_that_becomes_free_starts_anew_and_then_goes_on_quietly(till):
    subscribe(till, "basic")
    set_plan(till, "basic", price=0)
    till.do(MarkMove, account=SERVICE, id="basic")
    for _ in range(2):
        next_month(till)
        assert (told(till), credit(till)) == (["started", "started"], [10])


def test_a_free_plan_that_is_joined_after_its_month_begins_a_new_one(till):
    till.do(JoinDefault)
    subscribe(till, "basic")
    change(till, "free")
    next_month(till)
    has(subscription(till), plan="free", anchor=noon(2, 28), period_end=noon(3, 28))


def test_rollover_has_its_room_once_a_month(till):
    set_plan(till, "pro", rollover_cap=usd(3))
    subscribe(till, "pro")
    go_to(till, noon(2, 28) - HOUR)
    till.hold(usd(30), ttl=7200)
    next_month(till)
    till.do(Renew, payment_id="pi_2")
    till.catch_up(DAY)
    assert credit(till) == [3, 38]


def test_credit_rolls_over_only_into_the_month_that_follows_it_on_a_plan(till, no_default):
    subscribe(till, "pro")
    till.wait(14 * DAY)
    change(till, "yearly", "pi_2")
    has(till.one(Entry, kind="adjustment"), amount=-usd(19), reason="unused time of plan pro", actor=TILLBOOK)
    go_to(till, noon(2, 28))
    assert sum(credit(till)) == 38


def test_a_plans_revisions_and_events_name_who_made_them(till):
    count = len(till.all(PlanRevision))
    set_plan(till, "hobby", price=0, credit=0, default=True, actor="amy")
    set_plan(till, "basic", price=usd(9), actor="bob")
    till.do(MarkMove, account=SERVICE, id="basic", actor="cat")
    till.do(RetirePlan, account=SERVICE, id="basic", actor="dan")
    expected = [("free", 1, "amy"), ("hobby", 1, "amy"), ("basic", 2, "bob"), ("basic", 2, "cat"), ("basic", 2, "dan")]
    revisions, events = till.all(PlanRevision), till.events("plan.changed")[count:]
    assert [(each.number, each.id[:4]) for each in revisions] == [(number + 1, "plr_") for number in range(count + 5)]
    assert [(each.plan_id, each.plan.version, each.actor) for each in revisions[count:]] == expected
    assert [(event["plan"], event["version"], event["actor"]) for event in events] == expected
    assert [event["message"].split()[2::2] for event in events[:2]] == [["'free'", "changed."], ["'hobby'", "created."]]
    assert not set_plan(till, "basic").retired
    assert "'hobby'" in till.refusal(RetirePlan, account=SERVICE, id="hobby")["message"]


def test_a_full_ledger_takes_no_new_plan_but_lets_one_change(till, monkeypatch):
    monkeypatch.setattr(plans, "MAX_PLANS", 6)
    set_plan(till, "sixth", price=0, credit=0)
    assert set_plan(till, "sixth", price=0, credit=1).version == 2
    refusal = till.refusal(SetPlan, account=SERVICE, id="seventh", price=0, credit=0)
    assert (refusal["code"], "6" in refusal["message"]) == ("too_large", True)


def test_a_form_replaces_only_the_revision_that_it_showed(till):
    shown = till.one(PlanRevision, plan_id="basic").number
    assert set_plan(till, "basic", price=usd(9), replaces=shown).version == 2
    for replaces, cause in ((shown, "meanwhile"), (0, "'basic' already")):
        refusal = till.refusal(SetPlan, account=SERVICE, id="basic", price=0, credit=0, replaces=replaces)
        assert (refusal["field"], cause in refusal["message"]) == ("id", True)


def test_a_yearly_plans_months_keep_their_day_over_the_years(till):
    subscribe(till, "yearly")
    go_to(till, noon(1, 31, 2028))
    has(till.do(Renew, payment_id="pi_2"), period_end=noon(1, 31, 2029))
    assert subscription(till).month_end == noon(2, 29, 2028)


@pytest.mark.parametrize("payment_id", [None, "pi_2"])
def test_asking_for_the_plan_that_is_paid_for_books_nothing(till, payment_id):
    subscribe(till, "basic")
    till.do(CancelSubscription)
    till.batch(command(ChangePlan, plan="basic", payment_id=payment_id))
    assert (subscription(till).is_canceled, len(till.all(Payment))) == (bool(payment_id), 1)


def test_months_are_counted_from_the_first_day_for_many_years():
    assert span_at(noon(1, 31), 1, noon(3, 1, 2037)) == (noon(2, 28, 2037), noon(3, 31, 2037))


def test_a_repeated_payment_answers_with_the_plan_that_it_paid_for(till):
    subscribe(till, "basic")
    change(till, "yearly")
    has(subscribe(till, "basic"), plan="basic", state="active", replayed=True)


def test_only_a_change_of_plan_recalls_a_lease(till):
    subscribe(till, "basic")
    assert till.do(OpenLease, lease_id="hold_" + 24 * "a", amount=5)
    till.do(CancelSubscription)
    assert till.all(Recall) == []
    change(till, "pro", "pi_2")
    till.one(Recall, account="acme")
