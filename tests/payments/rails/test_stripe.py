"""The Stripe rail, over HTTP against its stand-in."""

import asyncio
import json
import time
from datetime import timedelta
from itertools import permutations
from typing import get_args

import httpx
import pytest
import stripe as sdk
from msgspec.structs import replace

from tests.payments.rails.stand_ins.stripe import SECRET_KEY, VERSION, StripeStandIn, fixtures, sign
from tests.support import NOON, Clock
from tillbook.core.accounts.records import Advice, Card
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.money.currencies import PAR
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe.rail import Settings, Stripe
from tillbook.payments.records.facts import CardSaved, Doubt, Failed, Paid, Pending, Refunded
from tillbook.payments.records.payments import DisputeState, Payment, PaymentRefund, TopUp

PRICE = {"amount": 25_000_000, "currency": "USD", "rate": PAR, "local_amount": 2500, "local_fee": 106}
EXPIRY = NOON + timedelta(hours=23)
STAMPER = Stamper("key")
OUR_REFUND = PaymentRefund(local_amount=1000, state="requested", own_id="rf_1", amount=10_000_000)


@pytest.fixture(scope="module")
def stand_in():
    with StripeStandIn().running() as running:
        yield running


@pytest.fixture
def stripe(stand_in):
    stand_in.reset()
    stand_in.clock = Clock()
    yield stand_in
    assert stand_in.violations == []


@pytest.fixture
def rail(stripe):
    return rail_for(stripe)


@pytest.fixture
def card(stripe, rail):
    [saved] = read(rail, stripe.save_card(opened(rail, id="tu_card", kind="card")))
    return Card(rail="stripe", customer=saved.customer, method=saved.method, description="", top_up="tu_card")


@pytest.fixture
def refill(card):
    return new_top_up(kind="refill", card=card)


@pytest.fixture
def payment(stripe, rail):
    return payment_of(stripe.pay(opened(rail)).payment_id)


def rail_for(stripe, public_url=None, **settings):
    rail = Stripe(Settings(**stripe.settings() | settings), public_url)
    rail.stamper = STAMPER
    return rail


def new_top_up(**fields):
    usual = {"id": "tu_1", "kind": "checkout", "return_url": "https://shop.example/back"}
    return TopUp(
        account="acme", rail="stripe", live=False, created_at=NOON, expires_at=EXPIRY, **PRICE | usual | fields
    )


def opened(rail, **fields):
    top_up = new_top_up(**fields)
    return replace(top_up, state="open", reference=asyncio.run(rail.open(top_up)).reference)


def payment_of(id, **fields):
    return Payment(id=id, account="acme", rail="stripe", grant=1, entry_id="ent_1", created_at=NOON, **PRICE | fields)


def paid(payment_id, kind="checkout", **fields):
    fields = {"top_up": "tu_1", "local_amount": 2606, "currency": "USD"} | fields
    stamp = fields["top_up"] and STAMPER.stamp(new_top_up(kind=kind, currency=fields["currency"]))
    return Paid(**fields, payment_id=payment_id, live=False, stamp=stamp)


def check(rail, top_up, now=NOON):
    return asyncio.run(rail.check(top_up, now))


def refund(rail, payment, wanted=OUR_REFUND):
    return asyncio.run(rail.refund(payment, wanted))


def read(rail, webhooks):
    return [fact for webhook in webhooks for fact in asyncio.run(rail.read_webhook(*webhook))]


def edited(webhook, **fields):
    event = json.loads(webhook.body)
    event["data"]["object"] |= fields
    return sign(json.dumps(event).encode())


def verdict(disputes):
    return max(disputes, key=lambda fact: (fact.step, get_args(DisputeState).index(fact.state))).state


@pytest.mark.parametrize(("key", "live"), [("sk_live_x", True), ("rk_live_x", True), ("sk_test_live_x", False)])
def test_the_key_says_the_mode(stripe, key, live):
    assert rail_for(stripe, secret_key=key).is_live is live


@pytest.mark.parametrize("key", ["", "pk_live_x", "whsec_x", "sk_test_x\n"])
def test_what_is_no_secret_key_is_refused(key):
    with pytest.raises(ValueError, match="secret_key"):
        Settings(secret_key=key)


def test_nothing_is_logged_or_written_to_the_users_folder(stripe, rail, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    caplog.set_level("DEBUG")
    stripe.pay(top_up := opened(rail))
    [payment] = check(rail, top_up)
    assert (payment.payment_id in caplog.text, list(tmp_path.iterdir())) == (False, [])


def test_a_wrong_key_is_not_quoted(stripe):
    with pytest.raises(Refusal, match="401: secret_key") as refusal:
        opened(rail_for(stripe, secret_key="sk_test_hush"))
    assert "hush" not in str(refusal.value)


def test_a_checkout_is_opened_once_though_an_answer_is_lost(stripe, rail):
    stripe.lose_next_answer("POST", "sessions")
    with pytest.raises(Outage):
        opened(rail)
    assert len(stripe.requests) == 1
    top_up = opened(rail)
    session = stripe.session_of(top_up)
    assert (session["id"], session["amount_total"]) == (top_up.reference, 2606)
    assert (session["payment_method_types"], session["expires_at"]) == (["card"], EXPIRY.timestamp())


def test_the_customer_returns_by_our_own_page_if_there_is_one(stripe, rail):
    direct = stripe.session_of(opened(rail))
    by_us = stripe.session_of(opened(rail_for(stripe, "https://till.example"), id="tu_2"))
    assert direct["success_url"] == by_us["cancel_url"] == "https://shop.example/back"
    assert by_us["success_url"] == "https://till.example/pay/tu_2"


def test_a_refused_checkout_says_why(rail):
    with pytest.raises(Refusal, match="amount_too_small"):
        opened(rail, local_amount=10, local_fee=0)


def test_every_event_and_a_check_tell_of_the_same_payment(stripe, rail):
    top_up = opened(rail)
    assert check(rail, top_up) == []
    id, webhooks = stripe.pay(top_up, local_amount=999)
    assert read(rail, webhooks) + check(rail, top_up) == [paid(id, local_amount=999)] * 3


@pytest.mark.parametrize(("currency", "sent"), [("ISK", 260_600), ("JPY", 2606), ("HUF", 2606)])
def test_amounts_are_converted_both_ways(stripe, rail, card, currency, sent):
    top_up = opened(rail, currency=currency)
    id, webhooks = stripe.pay(top_up)
    assert read(rail, webhooks) == [paid(id, currency=currency)] * 2
    made = refund(rail, payment_of(id, currency=currency), replace(OUR_REFUND, local_amount=2606))
    [refilled] = check(rail, new_top_up(id="tu_2", kind="refill", card=card, currency=currency))
    assert made.local_amount == refilled.local_amount == 2606
    assert [stripe.objects[each]["amount"] for each in (id, made.id, refilled.payment_id)] == [sent] * 3


def test_a_declined_attempt_leaves_the_checkout_open(stripe, rail):
    top_up = opened(rail)
    assert read(rail, stripe.decline_attempt(top_up)) + check(rail, top_up) == []
    id, _ = stripe.pay(top_up)
    assert check(rail, top_up) == [paid(id)]


@pytest.mark.parametrize("kind", ["checkout", "card"])
def test_an_expired_session_has_failed(stripe, rail, kind):
    top_up = opened(rail, kind=kind)
    failed = Failed(top_up="tu_1", reason="The checkout expired.")
    assert read(rail, stripe.abandon(top_up)) + check(rail, top_up) == [failed] * 2


def test_ach_is_pending_until_it_clears(stripe, rail):
    top_up = opened(rail, method="ach")
    id, webhooks = stripe.start_ach(top_up)
    pending = Pending(top_up="tu_1", reference=top_up.reference)
    assert read(rail, webhooks) + check(rail, top_up) == [pending] * 2
    stripe.objects[id]["status"] = "requires_action"  # The customer is yet to confirm microdeposits.
    assert check(rail, top_up, EXPIRY + timedelta(days=3)) == [pending]
    assert read(rail, stripe.clear_ach(id)) + check(rail, top_up) == [paid(id)] * 3


def test_a_bounced_debit_has_failed(stripe, rail):
    top_up = opened(rail, method="ach")
    told, asked = read(rail, stripe.bounce_ach(stripe.start_ach(top_up).payment_id)) + check(rail, top_up)
    assert told == Failed(top_up="tu_1", reason="The bank debit failed.")
    assert asked == Failed(top_up="tu_1", reason="insufficient_funds: The account has insufficient funds.")


def test_ach_takes_only_dollars(stripe, rail):
    with pytest.raises(Refusal, match="only USD"):
        opened(rail, method="ach", currency="EUR")
    assert stripe.requests == []


def test_saving_a_card_pays_nothing(stripe, rail):
    stripe.lose_next_answer("POST", "customers")
    with pytest.raises(Outage):
        opened(rail, kind="card")
    top_up = opened(rail, kind="card")
    assert check(rail, top_up) == []
    facts = read(rail, stripe.save_card(top_up)) + check(rail, top_up)
    [customer], [method] = stripe.all("customer"), stripe.all("payment_method")
    ids = {"top_up": "tu_1", "customer": customer["id"], "method": method["id"]}
    ids["fingerprint"] = method["card"]["fingerprint"]
    assert facts == [CardSaved(**ids, description="visa ending in 4242", live=False)] * 2


def test_a_second_card_has_the_same_customer_unless_that_is_gone(stripe, rail, card):
    def customer_for(id):
        return stripe.session_of(opened(rail, id=id, kind="card", card=card))["customer"]

    assert customer_for("tu_2") == card.customer
    stripe.objects[card.customer] = {"id": card.customer, "object": "customer", "deleted": True}
    assert customer_for("tu_3") != card.customer
    del stripe.objects[card.customer]
    assert customer_for("tu_4") != card.customer


def test_refills_at_the_same_time_charge_once(stripe, rail, refill):
    async def together():
        return await asyncio.gather(*(rail.check(refill, NOON) for _ in range(5)))

    outcomes = asyncio.run(together())
    [(id, webhooks)] = stripe.off_session_charges()
    assert [*outcomes, read(rail, webhooks)] == [[paid(id, "refill")]] * 6


@pytest.mark.parametrize("now", [NOON, EXPIRY + timedelta(days=2)])
def test_a_lost_charge_is_found_behind_a_page_of_others_once_its_key_is_forgotten(stripe, rail, refill, now):
    stripe.clock.advance(hours=-2)  # Stripe's clock is behind ours.
    stripe.lose_next_answer("POST", "payment_intents")
    with pytest.raises(Outage):
        check(rail, refill)
    stripe.forget_idempotency_keys()
    for _ in range(101):
        stripe.objects[stripe.pay_elsewhere("tu_other").payment_id]["customer"] = refill.card.customer
    facts = check(rail, refill, now)
    [charge] = stripe.off_session_charges()
    assert facts == [paid(charge.payment_id, "refill")]


@pytest.mark.parametrize(("state", "now"), [("new", EXPIRY), ("failed", NOON)])
def test_an_expired_or_finished_refill_is_never_charged(stripe, rail, refill, state, now):
    assert check(rail, replace(refill, state=state), now) == [
        Failed(top_up="tu_1", reason="The card was not charged in time.")
    ]
    assert stripe.all("payment_intent") == []


@pytest.mark.parametrize("code", ["card_declined", "authentication_required"])
def test_a_declined_refill_fails_and_is_not_tried_again(stripe, rail, refill, code):
    stripe.declines = {"type": "card_error", "code": code, "message": "No."}
    first = check(rail, refill)
    stripe.declines = False
    stripe.forget_idempotency_keys()
    advice = Advice("later" if code == "card_declined" else "when_saved_again")
    assert first == check(rail, refill) == [Failed(top_up="tu_1", reason=f"{code}: No.", advice=advice)]
    assert stripe.off_session_charges() == []


def test_a_refill_fails_if_its_card_or_customer_is_gone(stripe, rail, refill):
    stripe.objects[refill.card.method]["customer"] = None
    [detached] = check(rail, refill)
    del stripe.objects[refill.card.customer]
    [missing] = check(rail, refill)
    assert "detached" in detached.reason
    assert "No such customer" in missing.reason


def test_a_slow_refill_is_pending_even_past_its_expiry(stripe, rail, refill):
    stripe.is_slow = True
    [pending] = check(rail, refill)
    [intent] = stripe.all("payment_intent")
    refill = replace(refill, state="pending", reference=pending.reference)
    assert check(rail, refill, EXPIRY) == [pending] == [Pending(top_up="tu_1", reference=intent["id"])]
    stripe.clear_ach(intent["id"])
    assert check(rail, refill, EXPIRY) == [paid(intent["id"], "refill")]


@pytest.mark.parametrize("status", ["requires_confirmation", "requires_payment_method"])
def test_a_charge_that_is_half_made_has_not_failed(stripe, rail, refill, status):
    stripe.objects[check(rail, refill)[0].payment_id]["status"] = status
    assert check(rail, refill) == []
    assert [type(fact) for fact in check(rail, refill, EXPIRY)] == [Failed]


@pytest.mark.parametrize(
    ("status", "error"), [(500, Outage), (429, Outage), (409, Outage), (401, Refusal), (404, Refusal), (424, Refusal)]
)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_unknown_outcome_is_neither_failed_nor_rejected(stripe, rail, refill, payment, method, status, error):
    stripe.after = lambda seen, path: status if seen == method else None
    with pytest.raises(error):
        check(rail, replace(refill, id="tu_2"))
    with pytest.raises(error):
        refund(rail, payment)


def test_a_key_that_was_used_otherwise_is_no_decline(stripe, rail, refill):
    check(rail, replace(refill, local_fee=0))
    stripe.all("payment_intent")[0]["metadata"] = {}
    with pytest.raises(Refusal, match="idempotency_error"):
        check(rail, refill)


def test_a_refund_is_made_once_though_its_answer_and_its_key_are_lost(stripe, rail, payment):
    stripe.lose_next_answer("POST", "refunds")
    with pytest.raises(Outage):
        refund(rail, payment)
    stripe.forget_idempotency_keys()
    stripe.refund(payment.id, 1000)
    answer = refund(rail, payment)
    ours, _ = stripe.refunds(payment.id)
    same = {"payment_id": payment.id, "local_amount": 1000, "currency": "USD", "own_id": "rf_1"}
    assert [answer] == read(rail, ours.webhooks) == [Refunded(id=ours.id, state="succeeded", **same)]


def test_a_refund_is_rejected_only_by_a_refusal_to_make_it(stripe, rail, payment):
    stripe.rejects_refunds = True
    answer = refund(rail, payment)
    assert (answer.id, answer.state, answer.own_id) == (None, "rejected", "rf_1")
    with pytest.raises(Refusal, match="No such payment_intent"):
        refund(rail, payment_of("pi_of_another_account"))


def test_each_refund_has_its_own_amount_and_can_still_fail(stripe, rail, payment):
    first, second = stripe.refund(payment.id, 500), stripe.refund(payment.id, 700)
    facts = read(rail, first.webhooks + second.webhooks + stripe.fail_refund(first.id))
    assert {(fact.id, fact.local_amount, fact.state) for fact in facts} == {
        (first.id, 500, "succeeded"),
        (second.id, 700, "succeeded"),
        (first.id, 500, "failed"),
    }
    others = [edited(first.webhooks[0], status=status) for status in ("pending", "requires_action", "canceled")]
    assert [fact.state for fact in read(rail, others)] == ["pending", "pending", "failed"]


@pytest.mark.parametrize("status", ["won", "lost"])
def test_the_first_open_never_overrules_a_verdict_even_if_stamped_later(stripe, rail, payment, status):
    id, _ = stripe.dispute(payment.id)
    story = [status, "needs_response", "under_review", "warning_closed"]
    assert verdict(read(rail, [stripe.move_dispute(id, step)[0] for step in story])) == status


@pytest.mark.parametrize(
    ("story", "end"),
    [
        ("warning_needs_response warning_under_review warning_closed", "inquiry"),
        ("warning_needs_response needs_response", "open"),
        ("needs_response won appeal_needs_response", "open"),
        ("needs_response won appeal_under_review lost", "lost"),
        ("needs_response lost appeal_under_review won", "won"),
        ("needs_response won lost", "lost"),
    ],
)
def test_a_dispute_ends_with_its_last_turn_in_any_order(stripe, rail, payment, story, end):
    id, _ = stripe.dispute(payment.id)
    facts = read(rail, [stripe.move_dispute(id, status)[0] for status in story.split()])
    assert {verdict(order) for order in permutations(facts)} == {end}


def test_a_prevented_dispute_counts_only_if_money_left(stripe, rail, payment):
    [resolved] = stripe.move_dispute(stripe.dispute(payment.id).id, "prevented")
    blocked = edited(resolved, balance_transactions=[])
    assert [fact.state for fact in read(rail, [resolved, blocked])] == ["lost", "inquiry"]


def test_neither_a_payment_link_nor_a_connected_account_can_name_a_top_up(stripe, rail):
    top_up = opened(rail)
    id, (_, completed) = stripe.pay(top_up)
    assert read(rail, [edited(completed, metadata={})]) == []
    theirs = [
        stripe.event("payment_intent.succeeded", stripe.objects[id], account="acct_other"),
        stripe.event("checkout.session.completed", stripe.session_of(top_up), account="acct_other"),
    ]
    assert read(rail, theirs) == [paid(id, top_up=None)]


def test_a_payment_from_elsewhere_is_reported_and_an_unknown_event_is_not(stripe, rail):
    id, webhooks = stripe.pay_elsewhere()
    assert read(rail, [*webhooks, stripe.unknown_event()]) == [paid(id, top_up=None, local_amount=2500)]


def test_an_event_that_cannot_be_understood_is_not_dropped(stripe, rail):
    _, (succeeded, completed) = stripe.pay(opened(rail))
    for webhook in (
        sign(b"{"),
        edited(succeeded, amount=None),
        edited(completed, payment_intent=None),
    ):
        with pytest.raises(Refusal):
            read(rail, [webhook])


def test_an_unknown_status_or_event_about_a_payment_is_doubted(stripe, rail):
    id, _ = stripe.pay(top_up := opened(rail))
    made, dispute = stripe.refund(id, 100), stripe.dispute(id)
    webhooks = [
        *(edited(reversal.webhooks[0], status="novel") for reversal in (made, dispute)),
        stripe.event("payment_intent.novel", stripe.objects[id]),
        stripe.event("charge.novel", {"object": "charge", "payment_intent": id}),
    ]
    stripe.objects[id]["status"] = "novel"
    assert [(type(fact), fact.payment_id, fact.reversal) for fact in read(rail, webhooks) + check(rail, top_up)] == [
        (Doubt, id, cause) for cause in (made.id, dispute.id, "payment_intent.novel", "charge.novel", None)
    ]


def test_no_event_that_the_sdk_knows_is_doubted(stripe, rail, payment):
    types = sdk.Event.__annotations__["type"]
    families = ("payment_intent.", "charge.", "radar.early", "review.")
    others = [name for name in get_args(types) if name.startswith(families) and name.count(".") < 2 + ("radar" in name)]
    facts = read(rail, [stripe.event(name, stripe.objects[payment.id]) for name in others])
    assert (len(others) > 15, facts) == (True, [paid(payment.id)])


def test_a_dispute_says_which_part_it_is_for(stripe, rail):
    id, _ = stripe.pay(opened(rail, currency="ISK"))
    assert {(fact.local_amount, fact.currency) for fact in read(rail, stripe.dispute(id, 500).webhooks)} == {
        (500, "ISK")
    }


def test_a_refund_is_sought_without_making_it(stripe, rail, payment):
    stripe.refund(payment.id, 1000)
    assert asyncio.run(rail.find_refund(payment, OUR_REFUND)) is None
    assert refund(rail, payment) == asyncio.run(rail.find_refund(payment, OUR_REFUND))


def test_a_payment_is_found_only_once_it_has_succeeded(stripe, rail, payment):
    waiting = stripe.start_ach(opened(rail, id="tu_2", method="ach")).payment_id
    found = [asyncio.run(rail.find_payment(id)) for id in (payment.id, waiting, "pi_unknown")]
    assert found == [paid(payment.id), None, None]


def test_a_payments_reversals_are_listed_as_they_stand_and_yield_to_a_later_event(stripe, rail, payment):
    stripe.refund(stripe.pay_elsewhere().payment_id, 100)
    made, dispute = stripe.refund(payment.id, 100), stripe.dispute(payment.id)
    stripe.win(dispute.id)
    refunded, won = asyncio.run(rail.reversals_of(payment))
    assert [refunded] == read(rail, made.webhooks)
    assert verdict([won, *read(rail, dispute.webhooks)]) == "won"
    assert verdict([won, *read(rail, stripe.lose(dispute.id))]) == "lost"
    stripe.forbidden = {"disputes"}
    assert asyncio.run(rail.reversals_of(payment)) == [refunded]


def test_a_cards_refills_are_those_of_this_ledger_that_did_not_fail(stripe, rail, refill):
    staging = rail_for(stripe)
    staging.stamper = Stamper("another key")
    check(staging, replace(refill, id="tu_theirs"))
    succeeded = check(rail, refill)
    stripe.is_slow = True
    pending = check(rail, replace(refill, id="tu_2"))
    stripe.declines = True
    check(rail, replace(refill, id="tu_3"))
    assert asyncio.run(rail.refills_of(refill.card, NOON)) == pending + succeeded


def test_any_one_signature_may_match(stripe, rail):
    [(headers, body)] = stripe.pay_elsewhere().webhooks
    rotating = headers["stripe-signature"].replace(",", f",v1={'0' * 64},") + ",v0=00"
    assert len(read(rail, [({"stripe-signature": rotating}, body)])) == 1


def test_bad_signatures_are_refused(stripe, rail):
    [good] = stripe.pay_elsewhere().webhooks
    now = int(time.time())
    for webhook in (
        stripe.forge(good),
        sign(good.body, timestamp=now - 301),
        (good.headers, good.body + b" "),
        (good.headers, b"\xff"),
        ({}, good.body),
        *(({"stripe-signature": bad}, good.body) for bad in ("t", "t=x,v1=00", f"t={now}", f"t={now},v1=é")),
    ):
        with pytest.raises(InvalidRequest, match="signature"):
            read(rail, [webhook])
    with pytest.raises(Unavailable):
        read(Stripe(Settings(**stripe.without_secret()), None), [sign(good.body, "")])


def test_the_stand_in_notices_a_parameter_that_the_sdk_lacks(stripe):
    headers = {"authorization": f"Bearer {SECRET_KEY}", "stripe-version": VERSION}
    names = ["payment_method_types[0]", "line_items[0][price_data][amount]"]
    for name in names:
        answer = httpx.post(f"{stripe.url}/v1/checkout/sessions", data={name: "x"}, headers=headers, trust_env=False)
        assert answer.status_code == 400
    assert stripe.violations == [f"SessionCreateParams has no {name}" for name in names]
    stripe.violations.clear()


@pytest.mark.skipif(not fixtures(), reason="Stripe's fixtures are not beside this checkout")
def test_the_stand_in_notices_a_field_that_the_fixtures_lack(stripe):
    stripe.event("refund.created", {"object": "refund", "amount": "100", "total": 100})
    assert stripe.violations == ["refund.amount", "refund.total"]
    stripe.violations.clear()
