"""Faults that other billing systems have had with payments. Those of auto-refill are with its other tests."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.payments.rails.stand_ins import adyen, stripe
from tests.payments.rails.till import BOUGHT, WITH_WEBHOOKS, on, on_both_databases
from tests.support import journal
from tillbook import usd


@on_both_databases
@on("stripe")
def test_known_fault_two_success_events_milliseconds_apart_credit_twice(till, provider):
    first, second = provider.pay(till.top_up(provider)).webhooks
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda webhook: till.tell(provider, [webhook]), [first, second] * 4))
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize("first", ["backfill", "webhook"])
def test_known_fault_a_backfill_records_the_payment_first_and_the_webhook_then_credits_nothing(till, provider, first):
    paying = provider.pay(top_up := till.top_up(provider))
    if first == "webhook":
        till.tell(provider, paying.webhooks)
    if provider.name == "paypal":  # Until then it is only approved, and cannot be recorded.
        provider.capture(paying.payment_id)
    till.ledger.record_payment("acme", usd("25"), payment_id=paying.payment_id, rail=provider.name)
    assert journal(till.ledger) == BOUGHT

    till.tell(provider, paying.webhooks)
    [payment] = till.ledger.payments("acme")
    assert (payment.top_up, payment.fee, till.state_of(top_up)) == (top_up.id, usd("1.06"), "paid")
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


@on(*WITH_WEBHOOKS)
def test_known_fault_an_empty_webhook_secret_accepts_forged_events(till, provider):
    genuine = provider.pay(top_up := till.top_up(provider)).webhooks[-1]
    with_no_secret = {
        "stripe": lambda: stripe.sign(genuine.body, secret=""),
        "adyen": lambda: adyen.signed(*adyen.items_of(genuine), key="00"),  # To HMAC, the same as an empty key.
        "paypal": lambda: provider.sign(genuine.body, webhook_id=""),
    }[provider.name]()
    till.set_up(provider.name, provider.without_secret())
    for webhook in (with_no_secret, provider.forge(genuine), genuine):
        assert till.post(provider.name, webhook).status_code == 503
    assert (till.state_of(top_up), journal(till.ledger)) == ("open", [])


@pytest.mark.parametrize(("ordered_at", "paid_at"), [("stripe", "paypal"), ("paypal", "adyen"), ("adyen", "stripe")])
def test_known_fault_one_rails_event_pays_another_rails_order(till, connect, ordered_at, paid_at):
    own, other = connect(ordered_at), connect(paid_at)
    till.set_up(own.name, own.settings())  # Without a fee, the amounts agree.
    paying = other.pay_elsewhere((top_up := till.top_up(own)).id)
    till.tell(other, paying.webhooks)
    assert [till.post(own.name, webhook).status_code for webhook in paying.webhooks] == [400]
    assert (till.state_of(top_up), journal(till.ledger)) == ("open", [])
    assert till.reviews() == [("unmatched_payment", paying.payment_id)]


@on("stripe")
def test_known_fault_an_sdk_upgrade_changes_the_event_object_and_crediting_stops_silently(till, provider):
    event = json.loads(provider.pay(till.top_up(provider)).webhooks[0].body)
    payment = event["data"]["object"]
    payment["new_amount"] = payment.pop("amount")
    assert till.post("stripe", stripe.sign(json.dumps(event).encode())).status_code == 503

    payment["amount"] = payment["new_amount"]
    till.tell(provider, [stripe.sign(json.dumps(event | {"api_version": "2030-01-01.later"}).encode())])
    assert journal(till.ledger) == BOUGHT


@on(*WITH_WEBHOOKS)
def test_known_fault_won_arrives_before_opened_or_a_refund_before_its_payment(till, provider):
    payment, paid = provider.pay(till.top_up(provider))
    refunded = provider.refund(payment, 1303).webhooks
    dispute, opened = provider.dispute(payment)
    till.tell(provider, refunded + paid + provider.win(dispute) + opened)
    assert {dispute.state for dispute in till.ledger.get_payment(payment).disputes} == {"won"}
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("12.50"))]
