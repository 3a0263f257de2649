"""A subscription that a rail collects: what is asked of the rail, and what follows from reading it."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.billing import CHECKOUT, STRIPE, at_rail, invoice, period, reading
from tests.in_memory.plans import change, credit, go_to, set_plan, subscribe, subscription, take_back
from tests.in_memory.till import DAY, HOUR, MINUTE, has
from tillbook import InvalidRequest, usd
from tillbook.core.outbox.records import Message
from tillbook.db.records import SERVICE
from tillbook.payments.records.payments import Payment
from tillbook.plans.billing.operations import AnswerRequest, FollowRail
from tillbook.plans.billing.rules import wakeups
from tillbook.plans.billing.rules.wishes import wish_of
from tillbook.plans.operations.subscribers import MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription
from tillbook.plans.records.billing import Billed, Checkout, Told, UnpaidInvoice, terms_key
from tillbook.plans.records.plans import PlanRevision, Plans
from tillbook.plans.records.subscriptions import PlanMonth
from tillbook.plans.rules.calendar import span_at
from tillbook.reviews.records import Review

HALF = 14 * DAY
"""The first period is February's 28 days."""


@pytest.fixture
def terms(till):
    return lambda plan, seats=1: replace(set_plan(till, plan).terms(), seats=seats)


@pytest.fixture
def basic(till, terms):
    """Acme has paid for the plan basic through the rail, which has it so."""
    change(till, "basic", **CHECKOUT)
    first = period(terms("basic"), till.now)
    read(till, there := at_rail(first.terms, first.end), paid=(invoice("in_1", 8, period=first),))
    return there


def read(till, *subscriptions, **more):
    return till.do(FollowRail, reading=reading(*subscriptions, **more))


def known(till):
    return subscription(till).collection


def rows(till):
    return len(till.all(Message, destination="rail-stripe-subscriptions"))


def payments(till):
    return [(p.id, p.rail, p.amount / usd(1), p.fee / usd(1)) for p in till.all(Payment)]


def doubts(till):
    return sorted(review.about for review in till.all(Review, kind="subscription_in_doubt"))


def renewal(till, terms, dollars, id="in_2", **more):
    end = span_at(subscription(till).anchor, terms.months if terms else 1, till.now)[1]
    return invoice(id, dollars, period=Billed(terms, till.now, end), is_renewal=True, **more)


def failed(id="in_2", **more):
    return UnpaidInvoice(**{"id": id, "subscription": "sub_1", "has_failed": True, "url": f"to/{id}"} | more)


# Asking


def test_a_checkout_is_asked_for_once_until_it_is_old_or_leads_elsewhere(till):
    has(change(till, "basic", **CHECKOUT), state="pending", amount_due=usd(8))
    first = known(till)
    has(first, may_have_checkout=True, discount=0, is_called_off=False, request=int(till.now.timestamp()) * 10**6)
    [row] = till.all(Message, destination="rail-stripe-subscriptions")
    assert (row.id.startswith(wakeups.id_prefix("acme")), row.body) == (True, {"customer": None})
    till.wait(12 * HOUR - MINUTE)
    change(till, "basic", **CHECKOUT)
    assert (known(till), rows(till)) == (first, 1)
    till.wait(MINUTE)
    change(till, "basic", **CHECKOUT)
    assert (subscription(till).quote.quoted_at, known(till).request > first.request) == (till.now, True)
    second = known(till).request
    change(till, "basic", **CHECKOUT | {"return_url": "https://shop.example/other"})
    has(known(till), request=second + 1, return_url="https://shop.example/other")


def test_a_checkout_takes_the_place_of_a_quote_to_be_paid_elsewhere_and_keeps_its_trial_when_renewed(till):
    change(till, "basic", **CHECKOUT)
    change(till, "basic")
    change(till, "basic", **CHECKOUT)
    assert subscription(till).waits_for_rail
    for _ in range(2):
        change(till, "pro", **CHECKOUT)
        till.wait(13 * HOUR)
    assert subscription(till).quote.kind == "trial"


def test_the_rail_is_to_renew_on_the_terms_that_subscribers_were_moved_to(till, basic):
    moved = set_plan(till, "basic", price=usd(9)).terms()
    plans = Plans(till.all(PlanRevision))
    assert wish_of(subscription(till), plans) == (basic.terms, known(till).revision)
    till.do(MarkMove, account=SERVICE, id="basic")
    assert wish_of(subscription(till), Plans(till.all(PlanRevision))).terms == moved


def test_the_ids_of_stored_rows_keep_their_form():
    assert [wakeups.id_prefix(id) for id in ("acme", "ann")] == ["msg_subf8a9d63338668813_", "msg_sub62fe442482c82bdd_"]


def test_only_the_answer_to_the_standing_request_counts(till):
    change(till, "basic", **CHECKOUT)
    request = known(till).request
    till.do(AnswerRequest, request=request - 1, url=None)
    till.do(AnswerRequest, request=request, url="page")
    has(subscription(till), url="page", state="pending")
    till.do(AnswerRequest, request=request, url=None)
    till.do(AnswerRequest, request=request, url="late")
    has(subscription(till), url=None, state="ended")


def test_a_quote_to_be_paid_elsewhere_ends_the_checkout(till):
    change(till, "basic", **CHECKOUT)
    change(till, "yearly")
    assert (subscription(till).waits_for_rail, known(till).is_called_off, rows(till)) == (False, True, 2)


def test_a_checkout_is_looked_for_until_none_is_open(till):
    change(till, "basic", **CHECKOUT)
    assert read(till).collection.may_have_checkout
    till.catch_up(23 * HOUR)
    assert rows(till) == 2
    assert read(till, checkouts=(Checkout("cs_1", 1, "page"),)).collection.may_have_checkout
    assert not read(till).collection.may_have_checkout


def test_unused_time_is_a_discount_or_pays_without_the_rail(till):
    subscribe(till, "basic")
    till.wait(DAY)
    assert till.refusal(ChangePlan, plan="pro", **CHECKOUT)["field"] == "rail"
    assert till.refusal(ChangePlan, plan="yearly", collector=STRIPE)["field"] == "return_url"
    due = change(till, "yearly", **CHECKOUT).amount_due
    assert (known(till).discount, due) == (usd("7.72"), usd("232.28"))
    change(till, "yearly", "pi_2")
    set_plan(till, "exact", price=usd(240), credit=1)
    has(change(till, "exact", **CHECKOUT), plan="exact", state="active", rail=None, prepaid=0)


def test_a_trial_takes_no_discount_and_a_free_plan_no_rail(till):
    subscribe(till, "yearly")
    till.do(CancelSubscription, now=True)
    has(change(till, "free", **CHECKOUT), amount_due=None)
    change(till, "pro", **CHECKOUT)
    assert (subscription(till).quote.kind, known(till).discount) == ("trial", 0)


def test_an_account_that_pays_in_live_mode_gets_no_test_checkout(till):
    change(till, "basic", **CHECKOUT)
    change(till, "yearly", **CHECKOUT | {"collector": replace(STRIPE, live=True)})
    assert known(till).live
    assert till.refusal(ChangePlan, plan="basic", **CHECKOUT)["field"] == "rail"


def test_the_rail_is_asked_once_for_an_upgrade_and_told_of_every_change(till, basic):
    change(till, "pro")
    request = known(till).request
    change(till, "pro")
    assert (subscription(till).plan, known(till).request, rows(till)) == ("basic", request, 2)
    change(till, "team")
    assert known(till).request == request + 1
    for step, is_called_off in (
        (lambda: till.do(CancelSubscription), True),
        (lambda: change(till, "pro"), False),
        (lambda: change(till, "free"), True),
        (lambda: till.do(ResumeSubscription), False),
    ):
        before = rows(till)
        step()
        assert (known(till).is_called_off, rows(till)) == (is_called_off, before + 1)
    assert till.refusal(Renew, payment_id="bank_1")["field"] == "payment_id"


@pytest.mark.parametrize(("left", "downgrades", "lasts"), [(60, True, 50), (60, False, 60), (10, True, 10)])
def test_an_unpaid_upgrade_leaves_time_to_tell_the_rail_of_a_downgrade(till, basic, left, downgrades, lasts):
    change(till, "free") if downgrades else None
    go_to(till, basic.period_end - left * MINUTE)
    change(till, "yearly")
    assert subscription(till).quote.expires_at == till.now + lasts * MINUTE


def test_a_subscription_that_is_past_due_begins_anew_only_if_asked_and_its_card_has_failed(till, basic):
    go_to(till, basic.period_end)
    assert (rows(till), till.refusal(ChangePlan, plan="pro", **CHECKOUT)["field"]) == (2, "plan")
    read(till, basic, unpaid=(failed(),))
    assert till.refusal(ChangePlan, plan="pro")["field"] == "plan"
    has(change(till, "yearly", **CHECKOUT), plan="free", rail=None, next_plan="yearly")


# Booking


def test_an_invoice_books_once_with_its_tax_apart(till, basic):
    go_to(till, basic.period_end)
    paid = renewal(till, basic.terms, 12, tax=usd(2), payments={"pi_2": usd(3)}, from_balance=usd(9))
    for _ in range(2):
        has(read(till, basic, paid=(paid,), read_from=till.now), state="active", next_terms=None)
    assert payments(till)[1:] == [("pi_2", "stripe", 2.5, 0.5), ("in_2", "manual", 7.5, 1.5)]
    assert (credit(till), read(till, basic).collection.read_from, doubts(till)) == ([2.5, 7.5], till.now, [])


@pytest.mark.parametrize("dollars", [0, 5])
def test_a_renewal_spends_only_what_was_invoiced(till, basic, dollars):
    read(till, basic, paid=(invoice("in_9", 30),))
    go_to(till, basic.period_end)
    read(till, basic, paid=(renewal(till, basic.terms, dollars, tax=usd(dollars) // 5),))
    assert (sum(p.prepaid for p in till.all(Payment)), credit(till)) == (usd(30), [10])


def test_another_currency_and_a_payment_that_was_credited_by_hand_go_to_a_person(till, basic):
    till.buy(usd(8), "pi_3")
    go_to(till, basic.period_end)
    assert read(till, basic, paid=(renewal(till, basic.terms, 8, currency="EUR"),)).state == "past_due"
    assert read(till, basic, paid=(renewal(till, basic.terms, 8, "in_3"),)).state == "active"
    assert (doubts(till), len(payments(till))) == (["in_2", "pi_3"], 2)


@pytest.mark.parametrize(("reversed", "items"), [(0, []), ("122.90", []), ("122.91", ["in_3"])])
def test_a_balance_that_a_change_left_is_booked_once(till, terms, reversed, items):
    first, team = period(terms("yearly"), till.now), terms("team", 2)
    read(till, at_rail(first.terms, first.end), paid=(invoice("in_1", 240, period=first),))
    there = at_rail(team, period(team, till.now).end)
    read(till, there, paid=(invoice("in_2", -216, tax=usd(-36), period=period(team, till.now)),))
    assert (known(till).credited, subscription(till).plan) == (usd(216), "team")
    take_back(till, float(reversed)) if reversed else None
    go_to(till, there.period_end)
    read(till, there, paid=(renewal(till, team, 72, "in_3", tax=usd(12), payments={}, from_balance=usd(72)),))
    assert (known(till).credited, len(payments(till)), doubts(till)) == (usd(144), 1, items)
    till.do(CancelSubscription, now=True)
    go_to(till, subscription(till).month_end)
    change(till, "basic", **CHECKOUT)
    assert (subscription(till).waits_for_rail, known(till).discount) == (True, 0)


def test_an_upgrade_adds_the_credit_of_its_quote(till, basic, terms):
    till.wait(HALF + timedelta(microseconds=900_000))
    change(till, "pro")
    quote, rest = subscription(till).quote, Billed(terms("pro"), till.now.replace(microsecond=0), basic.period_end)
    read(till, basic, paid=(invoice("in_2", 7, tax=usd(1), changed_to=rest),))
    assert (subscription(till).plan, till.account.balance) == ("pro", usd(10) + quote.credit)
    assert till.one(Payment, id="pi_2").plan == "pro"


@pytest.mark.parametrize("is_renewal", [False, True])
def test_an_invoices_own_payment_buys_its_credit_and_older_money_is_left(till, basic, terms, is_renewal):
    read(till, basic, paid=(invoice("in_9", 30),))
    go_to(till, basic.period_end) if is_renewal else None
    lines = {"period" if is_renewal else "changed_to": period(terms("pro"), till.now)}
    read(till, basic, paid=(invoice("in_2", 12, tax=usd(2), is_renewal=is_renewal, **lines),))
    assert {payment.id: payment.prepaid for payment in till.all(Payment)} == {"pi_1": 0, "pi_9": usd(30), "pi_2": 0}


@pytest.mark.parametrize(("early", "added"), [(0, 14), (1, "12.645161")])
def test_an_upgrade_of_another_period_is_prorated_over_that_one(till, basic, terms, early, added):
    go_to(till, basic.period_end)
    read(till, basic, paid=(invoice("in_2", 8, period=Billed(basic.terms, till.now, subscription(till).period_end)),))
    rest = Billed(terms("pro"), basic.period_end - HALF - early * DAY, basic.period_end - early * DAY)
    read(till, basic, paid=(invoice("in_3", 6, changed_to=rest),))
    assert (subscription(till).plan, till.account.balance) == ("basic", usd(10) + usd(added))


def test_an_upgrade_is_from_the_terms_that_were_paid(till, basic, terms):
    rest = {"changed_to": Billed(terms("team"), till.now, basic.period_end), "changed_from": terms("pro")}
    read(till, basic, paid=(invoice("in_2", 22, **rest),))
    assert credit(till) == [10, 30]


def test_an_upgrade_that_costs_nothing_adds_no_credit(till, basic, terms):
    go_to(till, basic.period_end - MINUTE)
    change(till, "pro")
    read(till, basic, paid=(invoice("in_2", 0, changed_to=Billed(terms("pro"), till.now, basic.period_end)),))
    assert (subscription(till).plan, credit(till)) == ("pro", [10])


@pytest.mark.parametrize("is_put_off", [False, True])
def test_an_upgrade_that_is_booked_after_its_period_still_adds_its_credit(till, basic, terms, is_put_off):
    late = {"changed_to": Billed(terms("team"), till.now + HALF, basic.period_end), "changed_from": terms("pro")}
    go_to(till, basic.period_end)
    read(till, basic, paid=(renewal(till, terms("team"), 35, **late) if is_put_off else invoice("in_2", 5, **late),))
    assert credit(till) == ([1, 40] if is_put_off else [1])


def test_a_downgrade_with_money_back_changes_nothing_now(till, basic, terms):
    read(till, basic, paid=(invoice("in_2", -1, changed_to=Billed(terms("pro"), till.now, basic.period_end)),))
    assert (subscription(till).plan, doubts(till), known(till).credited) == ("basic", ["in_2"], usd(1))


def test_a_renewal_on_the_former_terms_keeps_the_change_for_the_next(till, basic):
    cheap = set_plan(till, "cheap", price=usd(1), credit=1).terms()
    change(till, "cheap")
    go_to(till, basic.period_end)
    has(read(till, basic, paid=(renewal(till, basic.terms, 8),)), plan="basic", next_terms=cheap)


def test_a_late_renewal_of_an_earlier_period_changes_no_later_one(till, basic, terms):
    old = invoice("in_0", 20, period=period(terms("pro"), till.now - 40 * DAY), is_renewal=True)
    go_to(till, basic.period_end)
    has(read(till, basic, paid=(old,)), state="past_due", next_terms=None)


# Which subscription is followed


def test_a_second_subscription_is_held_as_prepaid_unless_the_first_has_ended(till, basic, terms):
    second = at_rail(terms("pro"), basic.period_end, "sub_2", customer="cus_2")
    paid = [invoice(id, 20, "sub_2", period=period(second.terms, till.now)) for id in ("in_2", "in_3")]
    assert (read(till, basic, second, paid=(paid[0],)).plan, doubts(till)) == ("basic", ["in_2"])
    assert known(till).subscription == "sub_1"
    has(read(till, replace(basic, state="ended"), second, paid=(paid[1],)), plan="pro", rail="stripe")
    has(known(till), subscription="sub_2", customer="cus_2")


@pytest.mark.parametrize(("first", "plan"), [(None, "basic"), ("cancel", "yearly"), ("checkout", "yearly")])
def test_a_plan_that_was_paid_elsewhere_gives_way_only_if_it_was_to_end(till, terms, first, plan):
    subscribe(till, "basic", "bank_1")
    till.do(CancelSubscription) if first == "cancel" else first and change(till, "yearly", **CHECKOUT)
    year = period(terms("yearly"), till.now)
    assert read(till, at_rail(year.terms, year.end), paid=(invoice("in_1", 232, period=year),)).plan == plan
    assert known(till).subscription == ("sub_1" if first else None)


def test_a_checkout_that_is_paid_as_it_is_canceled_gets_one_period_and_no_trial(till, terms):
    change(till, "pro", **CHECKOUT)
    till.do(CancelSubscription)
    first, told = period(terms("pro"), till.now), Told(revision=known(till).revision)
    assert read(till, at_rail(first.terms, first.end, state="trialing", told=told)).state == "ended"
    assert (subscription(till).rail, known(till).subscription) == (None, None)
    paid = (invoice("in_1", 20, period=first),)
    has(read(till, at_rail(first.terms, first.end), paid=paid), state="active", is_canceled=True, rail="stripe")


@pytest.mark.parametrize(("state", "rail", "is_canceled"), [("running", "stripe", False), ("ended", None, True)])
def test_a_payment_after_the_grace_days_gets_its_period(till, basic, state, rail, is_canceled):
    go_to(till, basic.period_end)
    paid = (renewal(till, basic.terms, 8),)
    till.catch_up(7 * DAY)
    has(read(till, replace(basic, state=state), paid=paid), plan="basic", rail=rail, is_canceled=is_canceled)


def test_a_lost_subscription_is_taken_up_even_between_two_payments(till, terms):
    assert read(till, at_rail(None, till.now)) is None
    old = period(terms("basic"), till.now - 40 * DAY)
    has(read(till, at_rail(old.terms, old.end), paid=(invoice("in_1", 8, period=old),)), rail=None, state="ended")
    assert known(till).subscription == "sub_1"


@pytest.mark.parametrize("has_ended", ["not", "before a reading", "before a checkout"])
def test_time_that_was_paid_in_test_mode_comes_off_no_live_invoice(till, terms, has_ended):
    change(till, "yearly", **CHECKOUT)
    year = period(terms("yearly"), till.now)
    read(till, at_rail(year.terms, year.end), paid=(invoice("in_1", 200, period=year),))
    if has_ended != "not":
        till.do(CancelSubscription, now=True)
        go_to(till, till.now + 40 * DAY)
    if has_ended != "before a checkout":
        read(till, live=True)
    change(till, "basic", **CHECKOUT | {"collector": replace(STRIPE, live=True)})
    assert (subscription(till).quote.amount_due, known(till).discount) == (usd(8), 0)


def test_a_subscription_of_test_mode_ends_in_live_mode(till, basic):
    has(read(till, live=True), plan="free", rail=None)
    has(known(till), live=True, subscription=None)


# Changes at the rail


def test_a_trial_is_begun_and_moved_but_never_replaces_paid_time(till, terms):
    there = at_rail(terms("pro"), till.now + 14 * DAY, state="trialing")
    assert read(till, replace(there, period_end=till.now)).state == "ended"
    for _ in range(2):
        has(read(till, there), state="trialing", period_end=there.period_end, rail="stripe")
    later = replace(there, period_end=till.now + 50 * DAY)
    has(read(till, later), **dict.fromkeys(("anchor", "period_end", "month_end"), later.period_end))
    assert [len(till.events(f"subscription.{what}")) for what in ("started", "changed")] == [1, 1]
    read(till, replace(there, state="running"), paid=(invoice("in_1", 20, period=period(there.terms, till.now)),))
    assert (read(till, later).state, doubts(till)) == ("active", ["sub_1"])


def test_a_trial_at_the_rail_replaces_another_trial_and_one_that_has_run_out(till, terms):
    change(till, "team")
    there = at_rail(terms("pro"), till.now + 14 * DAY, state="trialing")
    assert read(till, there).plan == "pro"
    go_to(till, there.period_end)
    has(read(till, replace(there, period_end=till.now + DAY)), state="trialing", grace_until=None)


def test_a_cancellation_is_followed_once_and_what_the_rail_has_yet_to_hear_stands(till, basic):
    canceled = replace(basic, is_canceled=True)
    assert (read(till, canceled).is_canceled, known(till).is_called_off) == (True, True)
    assert (read(till, basic).is_canceled, len(till.events("subscription.changed"))) == (False, 2)
    read(till, canceled)
    till.do(ResumeSubscription)
    assert not read(till, canceled).is_canceled
    change(till, "free")
    told = replace(canceled, told=replace(basic.told, is_canceled=True, revision=known(till).revision))
    assert read(till, told).next_terms.plan == "free"
    assert read(till, replace(told, next_terms=replace(basic.terms, seats=2))).is_canceled
    change(till, "free")
    has(read(till, replace(told, is_canceled=False)), next_terms=None, is_canceled=False)


def test_other_terms_are_followed_unless_a_change_of_ours_is_half_made(till, basic, terms):
    change(till, "team")
    dearer = replace(basic, next_terms=terms("pro"))
    assert read(till, replace(dearer, told=Told())).next_terms is None
    has(read(till, dearer), next_terms=terms("pro"), quote=None)
    assert read(till, replace(dearer, is_canceled=True)).next_terms == terms("pro")
    assert read(till, replace(basic, is_canceled=True)).next_terms is None
    assert len(till.events("subscription.changed")) == 3
    change(till, "team")
    assert read(till, replace(basic, next_terms=None)).quote


def test_a_cancellation_that_both_sides_have_made_is_told_once(till, basic):
    till.do(CancelSubscription)
    read(till, replace(basic, is_canceled=True))
    assert len(till.events("subscription.changed")) == 1


def test_what_a_later_ledger_told_the_rail_is_taken_over(till, basic, terms):
    revision = known(till).revision + 5
    told = Told(revision=revision, terms=terms_key(terms("pro")), is_canceled=True)
    later = replace(basic, next_terms=terms("pro"), is_canceled=True, told=told)
    has(read(till, later), next_terms=terms("pro"), is_canceled=True)
    assert known(till).revision == revision + 1
    assert read(till, replace(later, told=replace(told, revision=revision + 1))).collection.revision == revision + 1


def test_an_end_with_the_period_is_left_to_the_ledgers_own_turn(till, basic):
    ended = replace(basic, state="ended", ended_at=basic.period_end, is_paused=True, is_canceled=True)
    has(read(till, ended), plan="basic", is_canceled=False)
    go_to(till, basic.period_end)
    ended = replace(ended, ended_at=subscription(till).period_end)
    assert (read(till, ended).plan, read(till, ended).plan, doubts(till)) == ("free", "free", [])
    assert len(till.events("subscription.ended")) == 1


def test_an_earlier_end_is_followed_at_once(till, basic):
    assert read(till, replace(basic, state="ended", ended_at=till.now)).plan == "free"


def test_a_foreign_price_and_a_pause_each_raise_one_item(till, basic):
    odd = replace(basic, terms=None, next_terms=None)
    go_to(till, basic.period_end)
    has(read(till, odd, paid=(renewal(till, None, 5),)), plan="basic", state="active", next_terms=None)
    assert doubts(till) == ["sub_1"]
    read(till, replace(odd, is_paused=True))
    assert (doubts(till), credit(till)) == (["sub_1"] * 2, [10])


def test_a_paused_subscription_can_be_canceled_after_it_has_lost_its_plan(till, basic):
    read(till, replace(basic, is_paused=True))
    assert till.do(CancelSubscription).is_canceled
    till.do(ResumeSubscription)
    go_to(till, basic.period_end + 7 * DAY)
    assert (till.do(CancelSubscription).plan, known(till).is_called_off) == ("free", True)
    till.refusal(CancelSubscription)
    assert not read(till, basic, paid=(renewal(till, basic.terms, 8),)).collection.was_paused


def test_the_url_is_that_of_what_is_due(till, basic):
    assert read(till, basic, unpaid=(failed(),)).url is None
    change(till, "pro")
    waiting = replace(basic, pending_invoice="in_2", request=known(till).request)
    assert read(till, replace(waiting, request=1), unpaid=(failed(),)).url is None
    assert read(till, waiting, unpaid=(failed(), failed("in_0"))).url == "to/in_2"
    go_to(till, basic.period_end)
    others = (failed(), failed("in_3", has_failed=False), failed("in_4", subscription="sub_2"))
    assert read(till, waiting, unpaid=others).url is None
    for _ in range(3):
        assert read(till, basic, unpaid=(failed("in_0"), failed("in_5"))).url == "to/in_5"
    assert len(till.events("subscription.past_due")) == 1


def test_a_rail_and_a_payment_id_exclude_each_other():
    with pytest.raises(InvalidRequest):
        ChangePlan(account="acme", plan="pro", rail="stripe", payment_id="bank_1")


@pytest.mark.parametrize(("days", "share"), [(7, "2.258065"), (28, "9.032259"), (30, "9.677420"), (31, 10)])
def test_a_period_that_ends_early_grants_its_share_of_february_28_to_march_31(till, basic, days, share):
    go_to(till, basic.period_end)
    last = Billed(basic.terms, till.now, till.now + days * DAY)
    read(till, basic, paid=(invoice("in_2", 2, period=last, is_renewal=True),))
    assert [month.credit for month in till.all(PlanMonth, starts_at=till.now)] == [usd(share)]


def test_a_new_subscription_on_february_28_has_a_whole_month_until_march_28(till, basic):
    till.do(CancelSubscription)
    go_to(till, basic.period_end)
    first = period(basic.terms, till.now)
    read(till, at_rail(first.terms, first.end, "sub_2"), paid=(invoice("in_2", 8, "sub_2", period=first),))
    assert (subscription(till).anchor, credit(till)) == (till.now, [1, 10])


@pytest.mark.parametrize(("has_heard", "items"), [(False, ["in_2"]), (True, [])])
def test_a_renewal_is_doubted_if_the_rail_had_not_heard_of_the_cancellation(till, basic, has_heard, items):
    till.do(CancelSubscription)
    go_to(till, basic.period_end)
    read(till, replace(basic, is_canceled=has_heard), paid=(renewal(till, basic.terms, 8),))
    assert doubts(till) == items


@pytest.mark.parametrize("live", [False, True])
def test_unused_time_counts_toward_a_checkout_in_the_same_mode(till, terms, live):
    checkout = CHECKOUT | {"collector": replace(STRIPE, live=live)}
    change(till, "yearly", **checkout)
    year = period(terms("yearly"), till.now)
    read(till, at_rail(year.terms, year.end), paid=(invoice("in_1", 200, period=year),), live=live)
    till.do(CancelSubscription, now=True)
    has(change(till, "basic", **checkout), plan="basic", state="active")


def test_going_live_keeps_the_trial(till):
    change(till, "basic", **CHECKOUT)
    change(till, "pro", **CHECKOUT | {"collector": replace(STRIPE, live=True)})
    assert subscription(till).quote.kind == "trial"


def test_going_live_keeps_what_was_prepaid_elsewhere(till, terms):
    change(till, "basic", **CHECKOUT)
    change(till, "basic", payment_id="bank_1")
    till.do(Renew, payment_id="bank_2")
    read(till, live=True)
    assert [payment.prepaid for payment in till.all(Payment)] == [0, usd(8)]


def test_a_balance_that_stands_for_the_running_month_pays_a_new_period_without_an_item(till, basic, terms):
    ended = replace(basic, state="ended", ended_at=till.now)
    read(till, ended, paid=(invoice("in_2", -8),))
    change(till, "pro", **CHECKOUT)
    new = period(terms("pro"), till.now)
    paid = invoice("in_3", 20, "sub_2", period=new, payments={"pi_3": usd(12)}, from_balance=usd(8))
    read(till, ended, at_rail(new.terms, new.end, "sub_2"), paid=(paid,))
    assert (subscription(till).plan, doubts(till), len(payments(till))) == ("pro", [], 2)
