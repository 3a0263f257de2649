"""Whatever a subscriber, a card and a person at Stripe do, and whatever is lost on the way, the two sides agree."""

from contextlib import suppress
from random import Random

import pytest

from tests.support import IS_SOAK
from tillbook import InvalidRequest, NotFound, Unavailable, usd


def steps(shop, random):
    stripe, ledger = shop.stripe, shop.ledger

    def choose():
        plan = random.choice(["free", "basic", "pro", "tried", "yearly", "team", "team"])
        shop.checkout(plan, seats=random.randint(1, 3) if plan == "team" else None)

    def pay():
        for session in stripe.all("checkout.session", status="open"):
            stripe.complete_checkout(session["url"])
        for invoice in stripe.all("invoice", status="open"):
            stripe.pay_invoice(invoice["hosted_invoice_url"])

    def at_stripe():
        for subscription in stripe.live_subscriptions():
            if random.random() < 0.2 or subscription["schedule"]:
                stripe.cancel_now(subscription)
            else:
                stripe.edit(subscription, cancel_at_period_end=not subscription["cancel_at_period_end"])

    return [
        *(choose, choose, choose, pay, pay, pay, at_stripe),
        lambda: ledger.cancel_subscription("acme", now=random.random() < 0.3),
        lambda: ledger.resume_subscription("acme"),
        lambda: setattr(stripe, "declines", random.random() < 0.5),
        lambda: shop.wait(days=random.choice((1, 9, 26))),
        lambda: shop.now.period_end and shop.now.interval == "month" and shop.renew(),
    ]


@pytest.mark.parametrize("seed", range(40 if IS_SOAK else 1))
def test_the_ledger_and_stripe_agree_in_the_end(shop, seed):
    random, faults, stripe = Random(seed), Random(seed), shop.stripe
    stripe.after = lambda method, path: 504 if method != "GET" and faults.random() < 0.1 else None
    for step in random.choices(steps(shop, random), k=25):
        with suppress(InvalidRequest, NotFound, Unavailable):
            step()
        assert len(stripe.live_subscriptions()) <= 1
    stripe.after = lambda method, path: None
    for _ in range(2):
        shop.wait(minutes=2)

    by_card = [p.amount / usd(1) for p in shop.ledger.payments("acme") if p.rail == "stripe"]
    assert sorted(by_card) == sorted(shop.charged)
    assert (shop.till.errands(), shop.till.reviews()) == ([], [])
    if not stripe.all("subscription"):
        return
    now = shop.now
    assert len(stripe.live_subscriptions()) == bool(now.rail)
    if now.rail:
        [item] = shop.at_stripe["items"]["data"]
        assert item["current_period_end"] == now.period_end.timestamp()
        if now.amount_due is None:
            assert shop.at_stripe["cancel_at_period_end"] == (now.next_plan == "free")
