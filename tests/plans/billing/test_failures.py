"""Lost answers, lost events, outages and restores."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random

import pytest

from tests.payments.rails.copies import MARKED, by, lost  # noqa: F401
from tests.payments.rails.till import BACK
from tests.support import IS_SOAK
from tillbook import InvalidRequest, Ledger, Unavailable, usd


def whole_life(shop):
    """Each step is asked for once, whatever it answers, and the jobs must finish it."""

    def ask(method, *arguments, **more):
        try:
            getattr(shop.ledger, method)("acme", *arguments, **more)
        except Unavailable:
            shop.stripe.forget_idempotency_keys()
        settle()

    def settle():
        shop.hear()
        while shop.till.errands():
            shop.wait(seconds=31)

    ask("subscribe", "basic", rail="stripe", return_url=BACK)
    shop.hear(shop.stripe.complete_checkout(shop.now.url))
    settle()
    ask("change_plan", "yearly")
    ask("change_plan", "basic")
    shop.renew()
    settle()
    ask("change_plan", "pro")
    ask("cancel_subscription", now=True)


WRITES = 22


@pytest.mark.parametrize("failing", range(WRITES) if IS_SOAK else (6,))
@pytest.mark.parametrize("when", ["before", "after"] if IS_SOAK else ["after"])
def test_a_failure_at_any_request_repeats_no_charge(shop, when, failing):
    numbers = count()
    setattr(shop.stripe, when, lambda method, _: 504 if method != "GET" and next(numbers) == failing else None)
    whole_life(shop)
    assert next(numbers) > failing
    assert shop.charged == shop.booked == [8, 192, 8, 12]
    assert (shop.now.plan, shop.stripe.live_subscriptions(), shop.till.reviews()) == ("free", [], [])


def test_lost_events_are_found_by_a_poll_whose_cost_is_one_request(shop):
    shop.hear()
    shop.stripe.complete_checkout(shop.checkout("pro").url)
    shop.stripe.is_down = True
    shop.till.wait(minutes=30)
    shop.stripe.is_down = False
    shop.till.wait(minutes=1)
    assert shop.stands == ("pro", "active", 38)
    shop.stripe.edit(shop.at_stripe, cancel_at_period_end=True)
    for _ in range(2):
        shop.till.wait(minutes=1)
    assert shop.now.is_canceled
    shop.stripe.requests.clear()
    shop.till.wait(minutes=1)
    assert shop.stripe.requests == [("GET", "/v1/events")]


def test_events_in_any_order_and_number_book_once_with_few_requests(shop):
    shop.hear()
    told = shop.stripe.complete_checkout(shop.checkout("pro").url) * 2
    Random(0).shuffle(told)
    shop.stripe.requests.clear()
    shop.hear(told)
    assert shop.stripe.requests.count(("GET", "/v1/subscriptions")) == 2
    shop.hear(told)
    assert (shop.stands, shop.booked) == (("pro", "active", 38), [20])


def test_callers_who_ask_at_once_get_one_checkout_and_one_charge(shop):
    with ThreadPoolExecutor(4) as callers:
        assert all(pending.url for pending in callers.map(shop.checkout, ["basic", "pro"] * 2))
        [session] = shop.stripe.all("checkout.session", status="open")
        shop.hear(shop.stripe.complete_checkout(session["url"]))
        assert {now.plan for now in callers.map(shop.checkout, ["team"] * 4)} == {"team"}
    assert (len(shop.charged), sum(shop.booked)) == (2, 30)


def test_a_renewal_is_looked_for_until_stripe_has_drafted_it(shop):
    shop.join("pro")
    shop.till.wait(days=30)
    assert shop.stands == ("pro", "past_due", 0)
    shop.stripe.catch_up()
    shop.till.wait(seconds=15)
    assert shop.stands == ("pro", "active", 38)


@pytest.mark.parametrize("stripe_has_charged", [True, False])
def test_a_ledger_that_was_down_for_the_grace_days_cancels_no_one(shop, stripe_has_charged):
    shop.join("pro")
    shop.clock.advance(days=30)
    shop.stripe.catch_up()
    shop.clock.advance(days=8)
    shop.hear(shop.stripe.catch_up() if stripe_has_charged else ())
    assert (shop.stands, shop.now.rail, shop.now.is_canceled) == (("pro", "active", 38), "stripe", False)


@pytest.mark.parametrize(("plan", "then"), [("basic", ("basic", [20, 20, 8])), ("free", ("free", [20, 20]))])
def test_a_change_that_stripe_hears_too_late_applies_a_period_later(shop, plan, then):
    shop.join("pro")
    shop.stripe.is_down = True
    assert shop.ledger.change_plan("acme", plan).next_plan == plan
    shop.clock.advance(days=30, hours=1)
    shop.stripe.is_down = False
    shop.hear(shop.stripe.catch_up())
    assert shop.stands == ("pro", "active", 38)
    shop.renew()
    assert (shop.now.plan, shop.charged) == then


def test_a_renewal_that_is_charged_after_a_cancellation_raises_an_item(shop):
    shop.join("pro")
    shop.stripe.is_down = True
    shop.ledger.cancel_subscription("acme")
    shop.clock.advance(days=30, hours=1)
    shop.stripe.is_down = False
    shop.hear(shop.stripe.catch_up())
    assert (shop.now.is_canceled, [kind for kind, _ in shop.till.reviews()]) == (True, ["subscription_in_doubt"])


def test_a_renewal_that_stripe_drafts_early_is_not_charged_after_a_cancellation(shop):
    shop.join("pro")
    shop.clock.advance(days=30, seconds=-2)
    shop.stripe.clock = lambda: shop.clock.after(seconds=3)
    shop.stripe.catch_up()
    shop.ledger.cancel_subscription("acme")
    shop.wait(seconds=5)
    shop.wait(hours=2)
    assert (shop.now.plan, shop.charged, shop.stripe.live_subscriptions()) == ("free", [20], [])


def test_a_payment_by_a_clock_that_is_ahead_waits_for_its_time(shop):
    url = shop.checkout("pro").url
    shop.stripe.clock = lambda: shop.clock.after(seconds=3)
    shop.hear(shop.stripe.complete_checkout(url))
    shop.till.wait(seconds=3)
    assert shop.stands == ("pro", "active", 38)


def test_an_upgrade_that_was_refused_is_not_charged_later(shop):
    shop.join("basic")
    shop.stripe.forbidden = {"subscriptions"}
    with pytest.raises(InvalidRequest):
        shop.ledger.change_plan("acme", "pro")
    shop.stripe.forbidden = set()
    shop.wait(minutes=10)
    assert (shop.now.plan, shop.charged) == ("basic", [8])


def test_test_mode_and_live_mode_do_not_mix(shop):
    told = shop.stripe.complete_checkout(shop.checkout("pro").url)
    shop.till.set_up("stripe", shop.stripe.settings() | {"secret_key": "sk_live_other"})
    shop.till.tell(shop.stripe, told)
    assert (shop.till.errands(), shop.booked) == ([], [])


def test_two_ledgers_share_a_stripe_account(shop, tmp_path):
    config = {"rails": {"stripe": shop.stripe.settings()}}
    with Ledger(str(tmp_path / "other.db"), config=config, clock=shop.clock, background=False) as other:
        other.create_account("acme")
        other.set_plan("pro", price=usd(20), credit=usd(38))
        url = other.subscribe("acme", "pro", rail="stripe", return_url=BACK).url
        shop.hear(shop.stripe.complete_checkout(url))
        shop.join("pro")
        shop.clock.advance(minutes=1)
        other.run_due()
        assert [len(list(ledger.payments("acme"))) for ledger in (other, shop.ledger)] == [1, 1]
    assert (len(shop.stripe.live_subscriptions()), len(shop.stripe.all("price")), shop.till.reviews()) == (2, 2, [])


@by(MARKED[0])
@pytest.mark.parametrize("days", [3, 65])
def test_a_restore_gets_back_a_subscription_with_its_payments_refund_and_downgrade(shop, lost, days):  # noqa: F811
    with lost():
        shop.join("pro")
        shop.wait(days=days)
        shop.hear(shop.stripe.refund(shop.stripe.all("payment_intent")[-1]["id"], 1000).webhooks)
        shop.ledger.change_plan("acme", "basic")
    shop.stripe.forget_idempotency_keys()
    shop.wait(minutes=1)
    assert (shop.now.plan, shop.now.next_plan, shop.booked) == ("pro", "basic", shop.charged)
    assert list(shop.ledger.payments("acme"))[-1].clawed_back == usd(10)
    shop.renew()
    assert (shop.now.plan, shop.charged[-1]) == ("basic", 8)


@by(MARKED[0])
def test_a_restore_neither_takes_back_a_cancellation_nor_sells_a_second_subscription(shop, lost):  # noqa: F811
    shop.ledger.create_account("ann")
    shop.join("pro")
    with lost():
        shop.wait(days=1)
        shop.ledger.cancel_subscription("acme")
        shop.join("pro", account="ann")
    shop.stripe.forget_idempotency_keys()
    again = shop.checkout("pro", account="ann")
    assert (again.state, again.url) == ("active", None)
    shop.wait(minutes=1)
    assert shop.now.is_canceled
    assert [each["cancel_at_period_end"] for each in shop.stripe.live_subscriptions()] == [True, False]


@pytest.mark.parametrize("status", ["active", "incomplete"])
def test_a_checkout_whose_payment_is_under_way_waits_for_it(shop, status):
    shop.stripe.unpaid_as = status
    shop.join("basic")
    shop.wait(days=4)
    assert (shop.stands, shop.checkout("basic").state) == (("basic", "pending", 0), "pending")
    with pytest.raises(InvalidRequest):
        shop.checkout("pro")
    assert (shop.at_stripe["status"], len(shop.stripe.all("checkout.session"))) == (status, 1)
    shop.hear(shop.stripe.pay_invoice(shop.stripe.all("invoice")[0]["hosted_invoice_url"]))
    assert (shop.stands, shop.now.rail, shop.booked, shop.till.reviews()) == (
        ("basic", "active", 10),
        "stripe",
        [8],
        [],
    )


@pytest.mark.parametrize(("status", "invoice_is"), [("active", "void"), ("past_due", "open")])
def test_a_checkout_whose_payment_fails_later_is_dropped(shop, status, invoice_is):
    shop.stripe.unpaid_as = "active"
    shop.join("basic")
    shop.wait(days=4)
    [invoice] = shop.stripe.all("invoice")
    shop.at_stripe["status"], invoice["status"], shop.stripe.unpaid_as = status, invoice_is, None
    shop.hear([shop.stripe.event("invoice.payment_failed", invoice)])
    assert (shop.now.state, shop.stripe.live_subscriptions(), shop.invoices) == ("ended", [], ["void"])
    shop.join("pro")
    assert shop.stands == ("pro", "active", 38)


def test_a_checkout_that_is_called_off_while_it_is_being_paid_gets_that_one_period(shop):
    shop.stripe.unpaid_as = "active"
    shop.join("basic")
    shop.ledger.cancel_subscription("acme")
    shop.hear(shop.stripe.pay_invoice(shop.stripe.all("invoice")[0]["hosted_invoice_url"]))
    assert (shop.stands, shop.at_stripe["cancel_at_period_end"]) == (("basic", "active", 10), True)
