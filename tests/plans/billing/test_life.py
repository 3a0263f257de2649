"""A subscription that Stripe collects, from its checkout to its end."""

from itertools import product

import pytest

from tests.payments.rails.till import BACK, on_both_databases
from tests.support import sample
from tillbook import InvalidRequest, usd


def test_a_checkout_starts_the_plan_and_a_renewal_is_charged_without_waiting_for_the_draft(shop):
    pending = shop.checkout("pro")
    assert (pending.state, pending.amount_due, shop.till.balance) == ("pending", usd(20), 0)
    shop.hear(shop.stripe.complete_checkout(pending.url))
    assert (shop.stands, shop.now.rail, shop.now.url) == (("pro", "active", 38), "stripe", None)
    shop.renew()
    assert (shop.stands, shop.charged, shop.booked) == (("pro", "active", 38), [20, 20], [20, 20])
    assert [p.id for p in shop.ledger.payments("acme")] == [i["id"] for i in shop.stripe.all("payment_intent")]
    assert (shop.till.reviews(), shop.till.errands(), shop.events("subscription.past_due")) == ([], [], [])


def test_a_trial_begins_at_the_checkout_and_comes_once(shop):
    shop.join("tried")
    assert (shop.stands, shop.charged) == (("tried", "trialing", 30), [])
    shop.renew()
    assert (shop.stands, shop.charged) == (("tried", "active", 30), [20])
    shop.ledger.cancel_subscription("acme", now=True)
    shop.wait(days=40)
    shop.join("tried")
    assert (shop.now.state, shop.charged) == ("active", [20, 20])


def test_a_change_of_plan_ends_a_trial(shop):
    shop.join("tried")
    shop.wait(days=3)
    changed = shop.ledger.change_plan("acme", "basic")
    assert (changed.plan, changed.state, changed.period_start, shop.charged) == ("basic", "active", shop.clock(), [8])


def test_an_upgrade_is_charged_as_quoted_and_applies_at_once(shop):
    shop.join("basic")
    shop.wait(days=15)
    quote = shop.ledger.quote_plan("acme", "pro")
    assert shop.ledger.change_plan("acme", "pro").plan == "pro"
    assert (quote.amount_due, shop.charged, shop.stands) == (usd(6), [8, 6], ("pro", "active", 24))
    shop.renew()
    assert shop.charged == shop.booked == [8, 6, 20]


@pytest.mark.parametrize("ending", sample(["paid", "taken back", "expired"], 2, 1))
def test_an_upgrade_whose_card_fails_leaves_the_old_plan(shop, ending):
    shop.join("team", seats=2)
    shop.wait(days=15)
    shop.stripe.declines = True
    waiting = shop.ledger.change_plan("acme", "team", seats=3)
    assert (waiting.seats, waiting.next_seats, shop.stands) == (2, 3, ("team", "active", 80))
    assert shop.ledger.change_plan("acme", "team", seats=3).url == waiting.url
    if ending == "paid":
        shop.wait(hours=5)
        shop.hear(shop.stripe.pay_invoice(waiting.url))
        assert (shop.now.seats, shop.till.balance, shop.booked) == (3, usd(100), [60, 15])
    else:
        shop.ledger.resume_subscription("acme") if ending == "taken back" else shop.wait(hours=23)
        assert (shop.now.seats, shop.now.next_seats, shop.invoices) == (2, None, ["paid", "void"])
    assert (shop.now.url, shop.events("subscription.past_due")) == (None, [])


def test_a_failed_upgrade_keeps_the_downgrade_that_was_asked_for(shop):
    shop.join("pro")
    shop.ledger.change_plan("acme", "basic")
    shop.stripe.declines = True
    shop.ledger.change_plan("acme", "team")
    shop.wait(days=1)
    shop.stripe.declines = False
    shop.renew()
    assert (shop.now.plan, shop.charged) == ("basic", [20, 8])


def test_an_upgrade_after_a_downgrade_is_prorated_from_what_was_paid(shop):
    shop.join("pro")
    shop.ledger.change_plan("acme", "basic")
    shop.wait(days=15)
    shop.ledger.change_plan("acme", "team")
    shop.renew()
    assert shop.charged == [20, 5, 30]


STEPS_DOWN = [
    ("pro", 1, lambda ledger: ledger.change_plan("acme", "basic"), ("basic", 8)),
    ("team", 3, lambda ledger: ledger.change_plan("acme", "team", seats=1), ("team", 30)),
    ("yearly", 1, lambda ledger: ledger.change_plan("acme", "basic"), ("basic", 8)),
    ("pro", 1, lambda ledger: ledger.change_plan("acme", "free"), ("free",)),
    ("pro", 1, lambda ledger: ledger.cancel_subscription("acme"), ("free",)),
]


@pytest.mark.parametrize(("step", "is_taken_back"), sample(product(STEPS_DOWN, (False, True)), 3))
def test_a_step_down_waits_for_the_periods_end(shop, step, is_taken_back):
    plan, seats, change, then = step
    shop.join(plan, seats=seats)
    shop.wait(days=3)
    change(shop.ledger)
    shop.hear()
    [first] = shop.charged
    assert (shop.now.plan, shop.now.seats) == (plan, seats)
    if is_taken_back:
        shop.ledger.resume_subscription("acme")
    shop.renew()
    assert (shop.now.plan, *shop.charged[1:]) == ((plan, first) if is_taken_back else then)
    assert (shop.now.state, len(shop.stripe.live_subscriptions())) == ("active", len(shop.charged) - 1)


def test_a_yearly_plan_that_changes_to_a_monthly_one_keeps_its_coupon_and_can_still_be_canceled(shop):
    shop.join("yearly", percent_off=50)
    shop.ledger.change_plan("acme", "basic")
    shop.renew()
    assert (shop.ledger.cancel_subscription("acme").next_plan, shop.charged) == ("free", [100, 4])
    shop.renew()
    assert (shop.now.plan, shop.stripe.live_subscriptions()) == ("free", [])


@on_both_databases
def test_moved_subscribers_pay_the_new_price_from_their_next_period(shop):
    shop.join("pro")
    shop.ledger.set_plan("pro", price=usd(25), credit=usd(50))
    shop.renew()
    shop.ledger.move_subscribers("pro")
    shop.wait(days=1)
    shop.renew()
    assert (shop.charged, shop.stands) == ([20, 20, 25], ("pro", "active", 50))
    assert (len(shop.stripe.all("product")), len(shop.stripe.all("price"))) == (1, 2)


def test_a_move_reaches_a_subscriber_who_is_about_to_change_to_the_plan(shop):
    shop.join("pro")
    shop.ledger.change_plan("acme", "basic")
    shop.hear()
    shop.ledger.set_plan("basic", price=usd(6), credit=usd(10))
    shop.ledger.move_subscribers("basic")
    shop.wait(days=1)
    shop.renew()
    assert (shop.now.plan, shop.charged) == ("basic", [20, 6])


def test_a_longer_interval_starts_a_new_period_less_the_unused_time(shop):
    shop.join("pro")
    shop.wait(days=15)
    changed = shop.ledger.change_plan("acme", "yearly")
    assert (changed.period_start, changed.period_end.year - 1) == (shop.clock(), shop.clock().year)
    assert (shop.charged, shop.booked, changed.prepaid) == ([20, 190], [20, 190], 0)


def test_a_balance_that_a_change_left_is_not_booked_again_when_it_pays(shop):
    shop.join("yearly")
    shop.ledger.change_plan("acme", "team", seats=3)
    assert (shop.now.plan, shop.now.prepaid) == ("team", usd(110))
    assert shop.ledger.cancel_subscription("acme").next_plan == "free"
    shop.ledger.resume_subscription("acme")
    shop.renew()
    shop.renew()
    assert (shop.charged, shop.booked, shop.now.prepaid) == ([200, 70], [200, 70], 0)
    assert shop.stands == ("team", "active", 120)


def test_a_failed_renewal_is_told_once_and_can_be_paid_within_the_grace_days(shop):
    shop.join("pro")
    shop.stripe.declines = True
    shop.renew()
    shop.wait(days=3)
    assert (shop.stands, len(shop.events("subscription.past_due"))) == (("pro", "past_due", 0), 1)
    assert shop.checkout("pro").url == shop.now.url
    shop.hear(shop.stripe.pay_invoice(shop.now.url))
    assert (shop.stands, shop.now.url) == (("pro", "active", 38), None)
    assert shop.at_stripe["payment_settings"] == {"save_default_payment_method": "on_subscription"}


@pytest.mark.parametrize("ending", sample(["grace", "canceled", "another plan"], 2, 1))
def test_an_unpaid_subscription_is_ended_at_stripe_and_its_invoice_voided(shop, ending):
    shop.join("pro")
    shop.stripe.declines = True
    shop.renew()
    if ending == "grace":
        shop.wait(days=7)
    else:
        shop.ledger.cancel_subscription("acme") if ending == "canceled" else shop.checkout("basic")
    assert (shop.now.plan, shop.now.rail, shop.stripe.live_subscriptions()) == ("free", None, [])
    assert (shop.invoices, bool(shop.now.url)) == (["paid", "void"], ending == "another plan")


@pytest.mark.parametrize(("by_choice", "moment"), sample(product((False, True), ("GET", "DELETE", "POST")), 2))
def test_a_payment_that_races_with_the_end_gets_its_period(shop, by_choice, moment):
    shop.join("pro")
    shop.stripe.declines = True
    shop.renew()
    urls = [shop.now.url]
    shop.stripe.before = lambda method, path: method == moment and urls and shop.stripe.pay_invoice(urls.pop()) and None
    shop.ledger.cancel_subscription("acme", now=True) if by_choice else shop.wait(days=7)
    goes_on = moment == "GET" and not by_choice
    assert (shop.stands, shop.booked, shop.now.is_canceled) == (("pro", "active", 38), [20, 20], not goes_on)
    shop.stripe.declines = False
    shop.renew()
    assert (shop.now.plan, len(shop.charged)) == (("pro", 3) if goes_on else ("free", 2))


def test_only_the_latest_checkout_can_be_paid_and_an_abandoned_one_expires(shop):
    first = shop.checkout("basic")
    assert shop.checkout("basic").url == first.url
    assert shop.checkout("pro").url != first.url
    assert [session["status"] for session in shop.stripe.all("checkout.session")] == ["expired", "open"]
    shop.wait(hours=23)
    assert (shop.stripe.all("checkout.session", status="open"), shop.now.url) == ([], None)
    assert len(shop.stripe.all("customer")) == 1


def test_a_checkout_that_is_paid_as_another_opens_leaves_one_subscription(shop):
    urls = [shop.checkout("basic").url]
    shop.stripe.before = lambda _, path: "expire" in path and shop.stripe.complete_checkout(urls.pop()) and None
    second = shop.checkout("pro")
    assert (second.plan, second.state, second.url, shop.charged) == ("basic", "active", None, [8])
    assert shop.stripe.all("checkout.session", status="open") == []


def test_a_payment_by_hand_is_refused_while_stripe_collects(shop):
    shop.join("basic")
    for pay in (
        lambda: shop.ledger.renew("acme", payment_id="bank_1"),
        lambda: shop.ledger.change_plan("acme", "pro", payment_id="bank_1"),
    ):
        with pytest.raises(InvalidRequest) as refusal:
            pay()
        assert refusal.value.as_dict()["field"] == "payment_id"
    assert shop.booked == [8]


def test_bad_requests_name_their_field_and_reach_no_one(shop):
    for field, more in (
        ("return_url", {"rail": "stripe"}),
        ("rail", {"rail": "paypal", "return_url": BACK}),
        ("rail", {"rail": "stripe", "return_url": BACK, "payment_id": "bank_1"}),
    ):
        with pytest.raises(InvalidRequest) as refusal:
            shop.ledger.subscribe("acme", "pro", **more)
        assert refusal.value.as_dict()["field"] == field
    assert (shop.checkout("free").state, shop.stripe.requests) == ("active", [])


def test_time_that_was_paid_elsewhere_comes_off_the_first_invoice(shop):
    shop.ledger.subscribe("acme", "pro", payment_id="bank_1")
    shop.wait(days=15)
    shop.join("yearly")
    assert (shop.charged, shop.now.prepaid, shop.now.rail) == ([190], 0, "stripe")
