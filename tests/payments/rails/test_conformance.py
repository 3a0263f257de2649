"""What every rail does with a top-up. A case is left out for a provider that has no such thing."""

import json

import pytest

from tests.payments.rails.stand_ins import adyen, stripe
from tests.payments.rails.stand_ins.base import Webhook
from tests.payments.rails.till import BACK, BOUGHT, FEE, REVOKED, WITH_WEBHOOKS, WITHOUT_WEBHOOKS, on, on_both_databases
from tests.support import journal
from tillbook import IdempotencyConflict, InvalidRequest, Unavailable, usd

ALL = (*WITH_WEBHOOKS, *WITHOUT_WEBHOOKS)

OPENING = {
    "stripe": "/checkout/sessions",
    "paypal": "/checkout/orders",
    "adyen": "/paymentLinks",
    "lightning": "/invoices",
}
"""Where a checkout is opened. x402 asks no one."""


def checkouts(provider):
    if provider.name == "stripe":
        return len(provider.all("checkout.session"))
    return len(getattr(provider, {"paypal": "orders", "adyen": "links", "lightning": "invoices"}[provider.name]))


def assert_credited_once_by_hand(till, provider, paying, amount):
    assert journal(till.ledger) == []
    terms = {"payment_id": paying.payment_id, "rail": provider.name}
    assert [till.ledger.record_payment("acme", amount, **terms).replayed for _ in range(2)] == [False, True]
    till.tell(provider, paying.webhooks)
    till.wait(hours=1)
    assert journal(till.ledger) == [("grant", amount)]
    items = till.ledger.reviews(include_resolved=True)
    assert [(item.about, item.resolution) for item in items] == [(paying.payment_id, "mended")]


# Paying


@on_both_databases
@pytest.mark.parametrize(
    ("provider", "asked", "fee"),
    [
        *((rail, (2606, "USD"), "1.06") for rail in WITH_WEBHOOKS),
        ("x402", (26_055_613, "USDC"), "1.055613"),
        ("lightning", (26_056, "BTC"), "1.056"),  # At $100,000, a dollar is 1,000 satoshis.
    ],
    indirect=["provider"],
)
def test_the_customer_pays_the_fee_too_and_gets_only_the_principal(till, provider, asked, fee):
    customer = {"authorization": f"Bearer {till.ledger.create_key('acme').secret}"}
    wanted = {"amount": usd("25"), "rail": provider.name, "return_url": BACK}
    opened = till.visitor.post("/v1/accounts/acme/topups", json=wanted, headers=customer).json()
    top_up = till.ledger.get_top_up(opened["id"])
    assert (opened["state"], opened["url"]) == ("open", top_up.url)
    assert (provider.asked(top_up), till.balance) == (asked, 0)

    paying = provider.pay(top_up)
    till.hear(provider, paying.webhooks)

    [payment] = till.ledger.payments("acme")
    assert (payment.id, payment.rail, payment.top_up) == (paying.payment_id, provider.name, top_up.id)
    assert (payment.amount, payment.fee) == (usd("25"), usd(fee))
    assert [(grant.kind, grant.remaining) for grant in till.ledger.grants("acme")] == [("purchased", usd("25"))]
    assert (till.state_of(top_up), till.reviews()) == ("paid", [])


@pytest.mark.parametrize(
    ("provider", "total"),
    [*((rail, 2500) for rail in WITH_WEBHOOKS), ("x402", 25_000_000), ("lightning", 25_000)],
    indirect=["provider"],
)
def test_there_is_no_fee_unless_one_is_set(till, provider, total):
    till.set_up(provider.name, provider.settings())
    assert provider.asked(till.top_up(provider))[0] == total


@on(*ALL)
def test_a_top_up_outside_the_limits_is_refused_and_leaves_nothing(till, provider):
    till.set_up(provider.name, provider.settings() | {"min_amount": "5", "max_amount": "50"})
    for amount in ("4.99", "50.01"):
        with pytest.raises(InvalidRequest, match=r"from \$5.00 to \$50.00"):
            till.top_up(provider, amount)
    assert list(till.ledger.top_ups("acme")) == []


@on(*ALL)
def test_a_payment_credits_once_however_often_it_is_heard_of(till, provider):
    top_up = till.top_up(provider)
    webhooks = provider.pay(top_up).webhooks
    for _ in range(2):
        till.hear(provider, webhooks + webhooks[::-1])
        till.ledger.check_top_up(top_up.id)
        till.visitor.get(f"/pay/{top_up.id}")
        till.wait(minutes=2)
    assert journal(till.ledger) == BOUGHT
    assert (len(till.notices("payment.received")), till.reviews(), till.errands()) == (1, [], [])


@on(*ALL)
def test_a_top_up_that_is_repeated_with_its_key_is_the_same_one(till, provider):
    first = till.top_up(provider, idempotency_key="k")
    provider.price = '{"data": {"amount": "50000"}}'
    again = till.top_up(provider, idempotency_key="k")
    assert (again.id, again.url, again.local_total) == (first.id, first.url, first.local_total)
    assert (first.replayed, again.replayed) == (False, True)
    with pytest.raises(IdempotencyConflict):
        till.top_up(provider, "30", idempotency_key="k")

    till.hear(provider, provider.pay(first).webhooks)
    assert till.top_up(provider, idempotency_key="k").state == "paid"
    assert (len(list(till.ledger.top_ups("acme"))), journal(till.ledger)) == (1, BOUGHT)


@on(*WITH_WEBHOOKS, "lightning")
def test_the_job_credits_a_payment_whose_webhook_is_lost(till, provider):
    top_up = till.top_up(provider)
    till.wait(minutes=1)
    paying = provider.pay(top_up)
    provider.is_down = True
    till.wait(minutes=1)
    assert till.balance == 0

    provider.is_down = False
    till.wait(minutes=1)
    assert (journal(till.ledger), till.state_of(top_up), till.errands()) == (BOUGHT, "paid", [])

    till.tell(provider, paying.webhooks)
    assert [payment.id for payment in till.ledger.payments("acme")] == [paying.payment_id]
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


@on(*WITH_WEBHOOKS, "lightning")
def test_a_payment_is_still_found_after_an_outage_that_outlasts_its_checkout(till, provider):
    provider.pay(till.top_up(provider))
    provider.is_down = True
    for _ in range(10):
        till.wait(hours=6)
    provider.is_down = False
    till.wait(minutes=1)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


@on("x402")
def test_the_job_credits_a_transfer_that_the_facilitator_could_not_make_at_first(till, provider):
    top_up = till.top_up(provider)
    provider.before = lambda method, path: 503 if path == "/settle" else None
    provider.pay(top_up)
    assert (till.state_of(top_up), till.balance) == ("pending", 0)

    provider.before = lambda method, path: None
    till.wait(seconds=30)
    assert (journal(till.ledger), provider.received) == (BOUGHT, 26_055_613)


@on("x402")
def test_a_transfer_whose_answer_is_lost_goes_to_a_person(till, provider):
    provider.lose_next_answer("POST", "/settle")
    paying = provider.pay(till.top_up(provider))
    till.wait(minutes=10)
    assert (till.reviews(), provider.received) == ([("payment_in_doubt", paying.payment_id)], 26_055_613)
    assert_credited_once_by_hand(till, provider, paying, usd("25"))


# Opening goes wrong


@on(*OPENING)
@pytest.mark.parametrize("hook", ["before", "after"], ids=["outage", "answer lost"])
def test_a_checkout_that_did_not_open_can_be_retried_and_opens_once(till, provider, hook):
    setattr(provider, hook, lambda method, path: 504 if "/invoice" in path or OPENING[provider.name] in path else None)
    with pytest.raises(Unavailable, match="Retry"):
        till.top_up(provider, idempotency_key="k")
    [stored] = till.ledger.top_ups("acme")
    assert (stored.state, stored.url, checkouts(provider)) == ("new", None, int(hook == "after"))

    setattr(provider, hook, lambda method, path: None)
    top_up = till.top_up(provider, idempotency_key="k")
    assert (top_up.id, top_up.state, checkouts(provider)) == (stored.id, "open", 1)
    till.hear(provider, provider.pay(top_up).webhooks)
    assert journal(till.ledger) == BOUGHT


@on(*OPENING)
def test_a_checkout_that_never_opened_ends_by_itself(till, provider):
    provider.before = lambda method, path: None if path == "/price" else 503
    with pytest.raises(Unavailable):
        till.top_up(provider)
    till.wait(hours=25)
    assert ([top_up.state for top_up in till.ledger.top_ups("acme")], till.errands()) == (["failed"], [])


@on(*REVOKED)
def test_a_checkout_that_the_provider_refuses_fails_with_the_cause(till, provider):
    till.set_up(provider.name, provider.settings() | REVOKED[provider.name])
    with pytest.raises(InvalidRequest, match="answered 401") as refusal:
        till.top_up(provider)
    [top_up] = till.ledger.top_ups("acme")
    assert (top_up.state, top_up.failure) == ("failed", str(refusal.value))
    assert "revoked" not in top_up.failure


# Expiry


@on(*WITH_WEBHOOKS, "lightning")
def test_a_checkout_that_the_provider_ends_fails(till, provider):
    top_up = till.top_up(provider)
    till.tell(provider, provider.abandon(top_up))
    till.wait(minutes=1)
    assert (till.state_of(top_up), till.balance, till.errands()) == ("failed", 0, [])


@on(*ALL)
def test_an_unpaid_checkout_stays_open_for_its_time_and_is_then_given_up(till, provider):
    top_up = till.top_up(provider)
    till.clock.now = top_up.expires_at
    till.wait(seconds=-1)
    assert till.state_of(top_up) == "open"
    till.wait(hours=2)
    assert (till.state_of(top_up), till.balance, till.errands()) == ("failed", 0, [])


@on(*WITH_WEBHOOKS)
def test_a_payment_that_comes_after_the_failure_still_credits(till, provider):
    top_up = till.top_up(provider)
    ending = provider.abandon(top_up)
    till.tell(provider, ending)
    till.wait(minutes=1)
    assert till.state_of(top_up) == "failed"

    till.tell(provider, provider.pay(top_up).webhooks + ending)
    assert (till.state_of(top_up), journal(till.ledger)) == ("paid", BOUGHT)


@on("x402")
def test_a_failed_top_up_takes_no_transfer(till, provider):
    signature = provider.sign(top_up := till.top_up(provider))
    till.wait(hours=3)
    assert (provider.visit(top_up, signature).status_code, provider.received, till.balance) == (410, 0, 0)


@on("lightning")
def test_an_invoice_cannot_be_paid_once_its_quote_has_expired(till, provider):
    top_up = till.top_up(provider)
    till.wait(minutes=15)
    invoice = provider.invoices[provider.pay(top_up).payment_id]
    assert (invoice["state"], invoice["amt_paid_msat"], till.state_of(top_up)) == ("CANCELED", "0", "failed")


# Payments that do not fit


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize("cents", [2605, 2607])
def test_the_wrong_amount_goes_to_review(till, provider, cents):
    top_up = till.top_up(provider)
    paying = provider.pay(top_up, local_amount=cents)
    till.tell(provider, paying.webhooks * 2)
    assert (till.state_of(top_up), till.reviews()) == ("review", [("unmatched_payment", paying.payment_id)])
    assert_credited_once_by_hand(till, provider, paying, usd("24"))


@on(*WITHOUT_WEBHOOKS)
def test_too_little_cannot_be_paid_and_the_right_amount_still_can(till, provider):
    top_up = till.top_up(provider)
    till.hear(provider, provider.pay(top_up, local_amount=top_up.local_total - 1).webhooks)
    assert (till.state_of(top_up), till.balance) == ("open", 0)
    till.hear(provider, provider.pay(top_up).webhooks)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


@on(*WITH_WEBHOOKS)
def test_the_wrong_currency_goes_to_review(till, provider):
    top_up = till.top_up(provider)
    paying = provider.pay_in(top_up, "MXN")
    till.tell(provider, paying.webhooks)
    assert (till.state_of(top_up), till.reviews()) == ("review", [("unmatched_payment", paying.payment_id)])
    assert_credited_once_by_hand(till, provider, paying, usd("1.30"))


@on(*WITH_WEBHOOKS)
def test_a_live_payment_of_a_test_top_up_goes_to_review(till, provider):
    paying = provider.pay(top_up := till.top_up(provider))
    if provider.name == "stripe":
        live = [stripe.sign(w.body.replace(b'"livemode": false', b'"livemode": true')) for w in paying.webhooks]
    elif provider.name == "adyen":
        live = [adyen.signed(*adyen.items_of(webhook), live="true") for webhook in paying.webhooks]
        till.set_up("adyen", provider.settings() | FEE | {"live_prefix": "1797a841fbb37ca7-Shop"})
    else:
        live = paying.webhooks
        till.set_up("paypal", provider.settings() | FEE | {"live": True})
    till.tell(provider, live)
    assert (till.state_of(top_up), till.reviews()) == ("review", [("unmatched_payment", paying.payment_id)])
    assert_credited_once_by_hand(till, provider, paying._replace(webhooks=live), usd("25"))


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize("reference", [None, "top_unknown", "order #7"])
def test_a_payment_that_matches_no_top_up_goes_to_review(till, provider, reference):
    paying = provider.pay_elsewhere(reference)
    till.tell(provider, paying.webhooks * 2)
    if provider.name == "stripe" and not reference:  # There it is one of the merchant's other sales.
        assert (till.reviews(), till.balance) == ([], 0)
        return
    assert till.reviews() == [("unmatched_payment", paying.payment_id)]
    assert_credited_once_by_hand(till, provider, paying, usd("25"))


@on(*WITH_WEBHOOKS)
def test_a_second_payment_of_one_top_up_goes_to_review(till, provider):
    till.set_up(provider.name, provider.settings())
    till.tell(provider, provider.pay(top_up := till.top_up(provider)).webhooks)
    second = provider.pay_elsewhere(top_up.id)
    till.tell(provider, second.webhooks)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [("unmatched_payment", second.payment_id)])


# Currencies


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize(("currency", "principal", "total"), [("JPY", 3750, 3909), ("EUR", 2000, 2085)])
def test_an_account_pays_in_its_own_currency(till, provider, currency, principal, total):
    till.set_rates(USD="1.25", JPY="187.5")
    till.ledger.set_currency("acme", currency)
    top_up = till.top_up(provider)
    assert provider.asked(top_up) == (total, currency)

    till.clock.advance(days=1)
    till.set_rates(USD="1", JPY="200")
    paying = provider.pay(top_up)
    till.tell(provider, paying.webhooks)
    assert [(entry.amount, entry.local_amount) for entry in till.ledger.entries("acme")] == [(usd("25"), principal)]

    till.tell(provider, provider.refund(paying.payment_id, total).webhooks)
    assert [(entry.amount, entry.local_amount) for entry in till.ledger.entries("acme")][1:] == [
        (-usd("25"), -principal)
    ]


@pytest.mark.parametrize(
    ("provider", "asked"), [("x402", (26_055_613, "USDC")), ("lightning", (26_056, "BTC"))], indirect=["provider"]
)
def test_a_rail_with_its_own_currency_ignores_the_accounts(till, provider, asked):
    till.set_rates(USD="1.25", JPY="187.5")
    till.ledger.set_currency("acme", "JPY")
    assert provider.asked(till.top_up(provider)) == asked
    with pytest.raises(InvalidRequest, match=f"takes {asked[1]}, not JPY"):
        till.top_up(provider, currency="JPY")


# What a webhook is answered


@on(*WITH_WEBHOOKS)
def test_a_missing_or_bad_signature_is_400(till, provider):
    genuine = provider.pay(top_up := till.top_up(provider)).webhooks[-1]
    unsigned = json.loads(genuine.body)
    for item in unsigned.get("notificationItems", []):
        del item["NotificationRequestItem"]["additionalData"]
    bad = [
        provider.forge(genuine),
        Webhook({}, json.dumps(unsigned).encode()),
        *(
            genuine._replace(body=body)
            for body in (genuine.body.replace(b"USD", b"EUR").replace(b"usd", b"eur"), b"", b"\xff")
        ),
    ]
    assert [till.post(provider.name, webhook).status_code for webhook in bad] == [400] * 5
    assert (till.state_of(top_up), till.balance, till.reviews()) == ("open", 0, [])


@on(*WITH_WEBHOOKS)
def test_an_unknown_event_is_200_and_changes_nothing(till, provider):
    assert till.post(provider.name, provider.unknown_event()).status_code == 200
    assert (list(till.ledger.outbox()), till.reviews()) == ([], [])


@on(*WITH_WEBHOOKS)
def test_a_body_over_the_limit_is_413(till, provider):
    webhook = provider.unknown_event()
    assert till.post(provider.name, webhook._replace(body=webhook.body.ljust(4 * 2**20 + 1))).status_code == 413


@on(*WITHOUT_WEBHOOKS)
def test_a_rail_without_webhooks_is_404(till, provider):
    assert till.post(provider.name, Webhook({}, b"{}")).status_code == 404


@on("stripe")
def test_an_unknown_rail_is_404_and_one_that_is_not_set_up_503(till, provider):
    answers = [till.post(rail, provider.unknown_event()).status_code for rail in ("square", "paypal", "routable")]
    assert answers == [404, 503, 503]


@on("paypal")
def test_a_webhook_that_cannot_be_verified_now_is_503_and_counts_when_sent_again(till, provider):
    webhooks = provider.pay(till.top_up(provider)).webhooks
    provider.is_down = True
    assert [till.post("paypal", webhook).status_code for webhook in webhooks] == [503, 503]
    provider.is_down = False
    till.tell(provider, webhooks)
    assert journal(till.ledger) == BOUGHT


# A top-up's own page


@on(*WITH_WEBHOOKS, "lightning")
def test_the_page_has_the_payment_credited_and_sends_the_customer_on(till, provider):
    top_up = till.top_up(provider)

    def visit():
        answer = till.visitor.get(f"/pay/{top_up.id}")
        onward = BACK if till.balance else f"{BACK}?top_up={top_up.id}&state=open"
        assert (answer.status_code, answer.headers["location"]) == (303, onward)
        assert answer.headers["cache-control"] == "no-store"
        return till.balance

    assert visit() == 0
    provider.pay(top_up)
    provider.is_down = True
    assert visit() == 0
    provider.is_down = False
    assert [visit(), visit()] == [usd("25")] * 2


@on("adyen", "lightning")
def test_without_a_return_url_the_page_tells_only_the_state(till, provider):
    provider.pay(top_up := till.ledger.top_up("acme", usd("25")))
    assert till.visitor.get(f"/pay/{top_up.id}").json() == {"id": top_up.id, "state": "paid"}


@on("x402")
def test_the_page_asks_for_a_transfer_and_takes_it_once(till, provider):
    signature = provider.sign(top_up := till.top_up(provider))
    assert [provider.visit(top_up, given).status_code for given in (None, signature, signature, None)] == [
        402,
        200,
        200,
        200,
    ]
    assert provider.visit(till.top_up(provider), signature).status_code == 409
    assert (journal(till.ledger), provider.received) == (BOUGHT, 26_055_613)


@on("stripe")
def test_the_page_of_no_top_up_is_404(till, provider):
    assert [till.visitor.get(f"/pay/{id}").status_code for id in ("top_unknown", "%00")] == [404, 400]


# What only one provider has


@on("stripe")
def test_ach_credits_only_when_it_clears_and_does_not_expire_meanwhile(till, provider):
    paying = provider.start_ach(top_up := till.top_up(provider, method="ach"))
    till.tell(provider, paying.webhooks)
    till.wait(days=4)
    assert (till.state_of(top_up), till.balance) == ("pending", 0)
    till.tell(provider, provider.clear_ach(paying.payment_id) + paying.webhooks)
    assert (till.state_of(top_up), journal(till.ledger)) == ("paid", BOUGHT)


@on("stripe")
def test_ach_that_bounces_credits_nothing_and_is_announced(till, provider):
    paying = provider.start_ach(top_up := till.top_up(provider, method="ach"))
    till.tell(provider, paying.webhooks + provider.bounce_ach(paying.payment_id) + paying.webhooks)
    assert (till.state_of(top_up), till.balance, len(till.notices("payment.failed"))) == ("failed", 0, 1)


@on("stripe")
@pytest.mark.parametrize("is_webhook_lost", [False, True])
def test_saving_a_card_credits_nothing(till, provider, is_webhook_lost):
    page = till.ledger.save_card("acme", return_url=BACK)
    webhooks = provider.save_card(page)
    if is_webhook_lost:
        till.wait(minutes=1)
    else:
        till.tell(provider, webhooks)
    assert till.ledger.get_account("acme").card.description == "visa ending in 4242"
    assert (till.state_of(page), journal(till.ledger), provider.all("payment_intent")) == ("saved", [], [])


@on_both_databases
@on("adyen")
def test_a_provisional_payment_takes_its_real_id_and_the_refunds_that_waited_for_it(till, provider):
    paying = provider.pay(top_up := till.top_up(provider))
    till.wait(minutes=1)
    [provisional] = till.ledger.payments("acme")
    assert (provisional.is_provisional, till.balance) == (True, usd("25"))
    with pytest.raises(InvalidRequest, match="yet to confirm"):
        till.ledger.refund_payment(provisional.id, reason="asked")

    till.tell(provider, provider.refund(paying.payment_id, 1303).webhooks + paying.webhooks * 2)
    [payment] = till.ledger.payments("acme")
    assert (payment.id, payment.is_provisional) == (paying.payment_id, False)
    assert till.ledger.get_top_up(top_up.id).payment_id == paying.payment_id
    assert (journal(till.ledger), till.reviews()) == ([*BOUGHT, ("clawback", -usd("12.50"))], [])


@on("adyen")
def test_a_provisional_payment_that_was_also_recorded_by_hand_goes_to_review(till, provider):
    paying = provider.pay(till.top_up(provider))
    till.wait(minutes=1)
    till.ledger.record_payment("acme", usd("25"), payment_id=paying.payment_id, rail="adyen")
    till.tell(provider, paying.webhooks)
    [review] = till.ledger.reviews()
    assert (review.about, review.message.endswith("Take one back.")) == (paying.payment_id, True)
