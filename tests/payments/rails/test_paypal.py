import json
import zlib
from asyncio import run
from itertools import permutations
from typing import get_args

import httpx
import pytest
from msgspec.structs import replace
from paypalrestsdk import WebhookEvent

from tests.payments.rails.stand_ins.base import Webhook
from tests.payments.rails.stand_ins.paypal import ORDERS, VERIFY, PayPalStandIn, money, signed_text, spec
from tests.support import NOON
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.money.currencies import NATIONAL, PAR
from tillbook.payments.rails.paypal.rail import PayPal, Settings
from tillbook.payments.records.facts import Disputed, Doubt, Failed, Nudge, Paid, Pending, Refunded
from tillbook.payments.records.payments import Dispute, DisputeState, Payment, PaymentRefund, TopUp

ANOTHER_MERCHANT = "STRANGER23456"
OUR_REFUND = PaymentRefund(local_amount=1050, state="requested", own_id="ref_1")


@pytest.fixture
def paypal():
    with PayPalStandIn().running() as paypal:
        yield paypal


@pytest.fixture
def rail(paypal):
    return rail_for(paypal)


def rail_for(paypal, public_url=None, **changes):
    return PayPal(Settings(**paypal.settings() | changes), public_url)


def priced(local_amount=2500, currency="USD"):
    common = {"account": "acme", "rail": "paypal", "amount": 25_000_000, "rate": PAR, "created_at": NOON}
    return common | {"local_amount": local_amount, "currency": currency}


def opened(rail, **price):
    back = "https://example.com/thanks"
    top_up = TopUp(id="top_1", kind="checkout", live=False, return_url=back, expires_at=NOON, **priced(**price))
    fact = run(rail.open(top_up))
    return replace(top_up, state="open", url=fact.url, reference=fact.reference)


def check(rail, top_up):
    return [unstamped(fact) for fact in run(rail.check(top_up, NOON))]


def read(rail, webhooks):
    return [unstamped(fact) for webhook in webhooks for fact in run(rail.read_webhook(*webhook))]


def unstamped(fact):
    return replace(fact, stamp=None) if isinstance(fact, Paid) else fact


def paid(payment_id, local_amount=2500, currency="USD", top_up="top_1"):
    return Paid(top_up=top_up, payment_id=payment_id, local_amount=local_amount, currency=currency, live=False)


def captured(paypal, rail, **price):
    top_up = opened(rail, **price)
    paypal.approve(top_up)
    (fact,) = check(rail, top_up)
    return Payment(id=fact.payment_id, grant=1, entry_id="ent_1", **priced(**price))


def is_clawed_back(facts):
    """Of the facts about each dispute, the highest step and state holds."""
    assert {type(fact) for fact in facts} == {Disputed}
    ranked = sorted(facts, key=lambda fact: (fact.step, get_args(DisputeState).index(fact.state)))
    return any(dispute.stands for dispute in {fact.id: Dispute(fact.id, fact.state) for fact in ranked}.values())


def with_same_crc(original, forged):
    """Pads an object with spaces and tabs until it has the original's CRC32, which is linear in them."""

    def padded(tabs):
        return forged[:-1] + bytes(b" \t"[tabs >> place & 1] for place in range(64)) + b"}"

    base, basis = zlib.crc32(padded(0)), []

    def reduced(change, tabs):
        for known_change, known_tabs in basis:
            if change ^ known_change < change:
                change, tabs = change ^ known_change, tabs ^ known_tabs
        return change, tabs

    for place in range(64):
        basis.append(reduced(zlib.crc32(padded(1 << place)) ^ base, 1 << place))
    return padded(reduced(zlib.crc32(original) ^ base, 0)[1])


def tampered(webhook, event_type=None, **resource):
    """Another body that the same signature fits."""
    event = json.loads(webhook.body)
    event |= {"event_type": event_type or event["event_type"], "resource": event["resource"] | resource}
    return Webhook(webhook.headers, with_same_crc(webhook.body, json.dumps(event).encode()))


# Orders


def test_an_order_is_made_once_even_if_its_answer_is_lost(paypal, rail):
    paypal.lose_next_answer("POST", "/orders")
    with pytest.raises(Outage):
        opened(rail)
    top_up = opened(rail)
    assert list(paypal.orders) == [top_up.reference]
    assert top_up.url.endswith(f"token={top_up.reference}")


@pytest.mark.parametrize(
    ("public_url", "back"),
    [(None, "https://example.com/thanks"), ("https://pay.example.com/", "https://pay.example.com/pay/top_1")],
)
def test_the_customer_returns_through_our_own_page_if_there_is_one(paypal, public_url, back):
    opened(rail_for(paypal, public_url))
    assert paypal.last_return_url == back


def test_approval_moves_no_money_until_a_check_captures_it(paypal, rail):
    top_up = opened(rail)
    assert check(rail, top_up) == []
    payment_id, webhooks = paypal.approve(top_up)
    assert read(rail, webhooks) == [Nudge(top_up="top_1")]
    assert paypal.captures == {}
    assert check(rail, top_up) == check(rail, top_up) == [paid(payment_id)]


def test_the_event_of_a_capture_nudges_until_the_api_has_the_capture(paypal, rail):
    top_up = opened(rail)
    payment_id, (_, completed) = paypal.pay(top_up)
    assert read(rail, [completed]) == [Nudge(top_up="top_1")]
    assert check(rail, top_up) == read(rail, [completed]) == [paid(payment_id)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"amount": money(1, "USD")}, "another amount"),
        ({"amount": money(2500, "MXN")}, "or currency"),
        ({"payee": {"merchant_id": ANOTHER_MERCHANT}}, "another merchant"),
    ],
)
def test_an_order_that_was_changed_is_not_captured(paypal, rail, change, reason):
    paypal.approve(top_up := opened(rail), **change)
    (fact,) = check(rail, top_up)
    assert isinstance(fact, Failed)
    assert reason in fact.reason
    assert paypal.captures == {}


def test_a_wrong_amount_that_someone_else_captured_is_reported_as_it_is(paypal, rail):
    payment_id, (_, completed) = paypal.pay(top_up := opened(rail), local_amount=100)
    assert check(rail, top_up) == read(rail, [completed]) == [paid(payment_id, 100)]


def test_money_for_another_merchant_pays_no_top_up(paypal, rail):
    payment_id, webhooks = paypal.pay_elsewhere("top_1", ANOTHER_MERCHANT)
    assert read(rail, webhooks) == [paid(payment_id, top_up=None)]

    payment_id, _ = paypal.approve(top_up := opened(rail), payee={"merchant_id": ANOTHER_MERCHANT})
    paypal.capture(payment_id)
    assert check(rail, top_up) == [paid(payment_id, top_up=None)]


def test_a_capture_whose_answer_is_lost_is_found(paypal, rail):
    payment_id, _ = paypal.approve(top_up := opened(rail))
    paypal.lose_next_answer("POST", "/capture")
    with pytest.raises(Outage):
        check(rail, top_up)
    assert check(rail, top_up) == [paid(payment_id)]


def test_an_order_that_is_captured_just_before_us_is_fetched(paypal, rail):
    payment_id, _ = paypal.approve(top_up := opened(rail))

    def get_there_first(method, path):
        if path.endswith("/capture"):
            paypal.capture(payment_id)

    paypal.before = get_there_first
    assert check(rail, top_up) == [paid(payment_id)]


def test_a_completed_order_with_a_pending_capture_is_not_paid_until_that_clears(paypal, rail):
    paypal.holds_captures = True
    payment_id, (_, pending) = paypal.pay(top_up := opened(rail))
    assert check(rail, top_up) == read(rail, [pending]) == [Pending(top_up="top_1")]
    assert paypal.orders[top_up.reference]["status"] == "COMPLETED"
    assert read(rail, paypal.clear(payment_id)) == read(rail, [pending]) == check(rail, top_up) == [paid(payment_id)]


def test_a_pending_capture_can_be_denied(paypal, rail):
    paypal.holds_captures = True
    payment_id, _ = paypal.approve(top_up := opened(rail))
    check(rail, top_up)
    declined = [Failed(top_up="top_1", reason="PayPal declined the payment.")]
    assert read(rail, paypal.deny(payment_id)) == check(rail, top_up) == declined


def test_a_refusal_that_the_payer_cannot_mend_fails_the_top_up(paypal, rail):
    paypal.declines_captures = "TRANSACTION_REFUSED"
    paypal.approve(top_up := opened(rail))
    reason = "PayPal would not take the payment: TRANSACTION_REFUSED."
    assert check(rail, top_up) == [Failed(top_up="top_1", reason=reason)]


def test_the_stamp_comes_back_with_the_payment(paypal, rail):
    payment_id, (_, completed) = paypal.pay(top_up := opened(rail))
    stamped = replace(paid(payment_id), stamp=rail.stamper.stamp(top_up))
    assert run(rail.check(top_up, NOON)) == run(rail.read_webhook(*completed)) == [stamped]
    assert run(rail.find_payment(payment_id)) == stamped


def test_an_order_without_a_stamp_is_captured_as_well(paypal, rail):
    payment_id, approved = paypal.approve(top_up := opened(rail), custom_id="top_1")
    assert read(rail, approved) == [Nudge(top_up="top_1")]
    assert run(rail.check(top_up, NOON)) == [paid(payment_id)]


def test_only_a_completed_payment_to_us_is_found(paypal, rail):
    theirs = paypal.pay_elsewhere(merchant_id=ANOTHER_MERCHANT).payment_id
    paypal.holds_captures = True
    ids = ("UNKNOWN", theirs, paypal.pay_elsewhere("top_1").payment_id)
    assert [run(rail.find_payment(id)) for id in ids] == [None] * 3


def test_an_order_that_is_gone_has_expired_unless_its_money_was_on_the_way(paypal, rail):
    paypal.abandon(top_up := opened(rail))
    assert check(rail, top_up) == [Failed(top_up="top_1", reason="The PayPal order expired.")]
    with pytest.raises(Refusal, match="404: INVALID_RESOURCE_ID"):
        check(rail, replace(top_up, state="pending"))


@pytest.mark.parametrize(
    ("currency", "local_amount", "value"),
    [("USD", 2606, "26.06"), ("EUR", 1_000_000, "10000"), ("JPY", 3900, "3900"), ("HUF", 900_000, "9000")],
)
def test_amounts_go_there_and_back(paypal, rail, currency, local_amount, value):
    payment_id, _ = paypal.approve(top_up := opened(rail, local_amount=local_amount, currency=currency))
    assert check(rail, top_up) == [paid(payment_id, local_amount, currency)]
    assert paypal.captures[payment_id]["amount"] == {"currency_code": currency, "value": value}
    payment = Payment(id=payment_id, grant=1, entry_id="ent_1", **priced(local_amount, currency))
    refunded = run(rail.refund(payment, replace(OUR_REFUND, local_amount=local_amount)))
    assert (refunded.state, refunded.local_amount, refunded.currency) == ("succeeded", local_amount, currency)


def test_forints_are_never_rounded_on_the_way(rail):
    assert {name for name, decimals in rail.decimals.items() if decimals != NATIONAL[name]} == {"HUF"}
    with pytest.raises(Refusal, match="DECIMAL_PRECISION"):
        opened(rail, local_amount=900_050, currency="HUF")


# Credentials


def test_a_token_is_kept_until_paypal_turns_it_down(paypal, rail):
    check(rail, top_up := opened(rail))
    assert paypal.requests.count(("POST", "/v1/oauth2/token")) == 1
    paypal.tokens.clear()
    assert check(rail, top_up) == check(rail, top_up) == []
    assert paypal.requests.count(("POST", "/v1/oauth2/token")) == 2


def test_a_wrong_secret_is_named_but_not_quoted(paypal):
    with pytest.raises(Refusal, match=r"^PayPal answered 401: invalid_client\.$"):
        opened(rail_for(paypal, client_secret="wrong"))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"live": True, "base_url": "https://api-m.sandbox.paypal.com/"}, "disagree"),
        ({"base_url": "https://api-m.paypal.com"}, "disagree"),
        ({"base_url": "api-m.paypal.com"}, "must begin with"),
        ({"merchant_id": "shop@example.com"}, "merchant ID"),
        ({"client_secret": "secret\n"}, "line break"),
    ],
)
def test_bad_settings_are_explained(paypal, changes, problem):
    with pytest.raises(ValueError, match=problem):
        Settings(**paypal.settings() | changes)


def test_live_chooses_the_address(paypal):
    apis = [Settings(**paypal.settings() | {"base_url": None, "live": live}).api for live in (False, True)]
    assert apis == ["https://api-m.sandbox.paypal.com", "https://api-m.paypal.com"]


# Webhooks


def test_the_signed_text_is_that_of_paypals_own_sdk():
    parts, body = ("an-id", "2026-12-25T12:00:00Z", "WEBHOOK1"), '{"name": "Crème brûlée"}'
    assert signed_text(*parts, body.encode()) == WebhookEvent._get_expected_sig(*parts, body)
    assert signed_text(*parts, b"{}").endswith("|2745614147")


def test_only_the_exact_bytes_that_paypal_signed_for_us_pass(paypal, rail):
    headers, body = genuine = paypal.unknown_event()
    assert read(rail, [genuine]) == []
    for webhook in (
        paypal.forge(genuine),
        paypal.sign(body, webhook_id="ANOTHERWEBHOOK"),
        Webhook(headers, json.dumps(json.loads(body)).encode()),
        Webhook(headers | {"paypal-transmission-sig": "not-base64!"}, body),
    ):
        with pytest.raises(InvalidRequest):
            read(rail, [webhook])


def test_what_cannot_be_genuine_is_refused_without_a_call(paypal, rail):
    headers, body = paypal.unknown_event()
    theirs = paypal.sign(body, webhook_id="ANOTHERWEBHOOK")
    for webhook in (
        *(Webhook({k: v for k, v in headers.items() if k != name}, body) for name in headers if "paypal" in name),
        Webhook(headers | {"paypal-transmission-sig": "sïg"}, body),
        Webhook(headers, b""),
        Webhook(headers, b'{"event_type": "\xff"}'),
        Webhook(headers, b'{"resource":' + b"[" * 100_000),
        Webhook(theirs.headers, body + b', "webhook_id": "ANOTHERWEBHOOK"'),
    ):
        with pytest.raises(InvalidRequest):
            read(rail, [webhook])
    with pytest.raises(Unavailable, match="webhook_id"):
        read(rail_for(paypal, webhook_id=""), [Webhook(headers, body)])
    assert paypal.requests == []


def test_a_webhook_is_not_called_forged_because_paypal_is_down(paypal, rail):
    paypal.before = lambda method, path: 503 if path == VERIFY else None
    with pytest.raises(Outage):
        read(rail, [paypal.unknown_event()])


def test_a_changed_body_with_the_same_crc_changes_no_fact(paypal, rail):
    paypal.holds_captures = True
    _, (pending,) = paypal.pay_elsewhere("top_1")
    cleared = tampered(pending, "PAYMENT.CAPTURE.COMPLETED", status="COMPLETED", custom_id="top_2")
    assert read(rail, [cleared]) == [Pending(top_up="top_1")]

    paypal.holds_captures = False
    payment_id, (completed,) = paypal.pay_elsewhere("top_1")
    (refunded,), (disputed,) = paypal.refund(payment_id, 1000).webhooks, paypal.dispute(payment_id).webhooks
    forged = [
        tampered(completed, amount=money(999_900, "USD")),
        tampered(refunded, status="FAILED"),
        tampered(disputed, status="RESOLVED", dispute_outcome={"outcome_code": "RESOLVED_SELLER_FAVOUR"}),
    ]
    assert read(rail, forged) == read(rail, [completed, refunded, disputed])


@pytest.mark.parametrize("resource", [{}, {"id": 7}, {"id": "UNKNOWN"}])
def test_an_event_of_ours_that_cannot_be_followed_is_not_dropped(paypal, rail, resource):
    body = json.dumps({"event_type": "PAYMENT.CAPTURE.REFUNDED", "resource": resource}).encode()
    with pytest.raises(Refusal):
        read(rail, [paypal.sign(body)])


def test_an_id_stays_within_its_path(paypal, rail):
    body = json.dumps({"event_type": "PAYMENT.CAPTURE.REFUNDED", "resource": {"id": "../orders?x"}}).encode()
    with pytest.raises(Refusal):
        read(rail, [paypal.sign(body)])
    assert paypal.requests[-1] == ("GET", "/v2/payments/refunds/../orders?x")


# Refunds and disputes


def test_each_refund_names_its_capture_and_its_own_amount(paypal, rail):
    payment_id, completed = paypal.pay_elsewhere("top_1")
    first = paypal.refund(payment_id, 1000)
    fact = Refunded(payment_id=payment_id, id=first.id, local_amount=1000, currency="USD", state="succeeded")
    assert read(rail, first.webhooks) == [fact]
    second = paypal.refund(payment_id, 500, status="PENDING")
    pending = replace(fact, id=second.id, local_amount=500, state="pending")
    assert read(rail, second.webhooks) == [pending, fact]
    assert read(rail, completed) == [paid(payment_id)]
    assert read(rail, paypal.fail_refund(first.id) + first.webhooks) == [replace(fact, state="failed"), pending] * 2


def test_our_refund_is_made_once_and_its_webhook_says_the_same(paypal, rail):
    payment = captured(paypal, rail)
    paypal.lose_next_answer("POST", "/refund")
    with pytest.raises(Outage):
        run(rail.refund(payment, OUR_REFUND))
    fact = run(rail.refund(payment, OUR_REFUND))
    (made,) = paypal.refunds(payment.id)
    assert (fact.id, fact.own_id, fact.local_amount, fact.state) == (made.id, "ref_1", 1050, "succeeded")
    assert read(rail, made.webhooks) == [fact]


def test_a_refund_is_rejected_only_if_paypal_has_weighed_it(paypal, rail):
    payment = captured(paypal, rail)
    paypal.rejects_refunds = True
    fact = run(rail.refund(payment, OUR_REFUND))
    assert (fact.id, fact.own_id, fact.state) == (None, "ref_1", "rejected")
    with pytest.raises(Refusal, match="404"):
        run(rail.refund(replace(payment, id="UNKNOWN"), OUR_REFUND))


@pytest.mark.parametrize(
    ("outcome", "stands"),
    [
        ("RESOLVED_SELLER_FAVOUR", False),
        ("CANCELED_BY_BUYER", False),
        ("DENIED", False),
        ("RESOLVED_BUYER_FAVOUR", True),
        ("ACCEPTED", True),
    ],
)
def test_a_dispute_ends_by_its_outcome(paypal, rail, outcome, stands):
    payment_id, _ = paypal.pay_elsewhere("top_1")
    dispute_id, created = paypal.dispute(payment_id)
    (start,) = read(rail, created)
    assert (start.payment_id, start.id, start.state) == (payment_id, dispute_id, "open")
    end = read(rail, paypal.resolve(dispute_id, outcome))
    assert end[0].state == ("lost" if stands else "won")
    assert is_clawed_back([*end, start]) == stands


@pytest.mark.parametrize("outcome", ["RESOLVED_WITH_PAYOUT", "NONE"])
def test_an_unclear_outcome_goes_to_a_person(paypal, rail, outcome):
    payment_id, _ = paypal.pay_elsewhere("top_1")
    disputed, doubt = read(rail, paypal.resolve(paypal.dispute(payment_id).id, outcome))
    assert (disputed.state, type(doubt), doubt.payment_id) == ("open", Doubt, payment_id)
    assert outcome in doubt.message


def test_an_inquiry_takes_nothing_back(paypal, rail):
    assert not is_clawed_back(read(rail, paypal.dispute(paypal.pay_elsewhere().payment_id, "INQUIRY").webhooks))


def test_a_lost_dispute_and_its_reversal_are_no_refund_and_a_won_appeal_lifts_both(paypal, rail):
    dispute_id, _ = paypal.dispute(paypal.pay_elsewhere("top_1").payment_id)
    lost = paypal.lose(dispute_id)
    facts = read(rail, lost)
    assert [(type(fact), fact.state) for fact in facts] == [(Disputed, "lost")] * 4
    facts += read(rail, paypal.appeal(dispute_id))
    assert is_clawed_back(facts)
    won = paypal.win(dispute_id)
    for late in permutations(lost + won):
        assert not is_clawed_back(facts + read(rail, late))


def test_a_win_lifts_a_reversal_that_came_before_the_dispute_but_not_a_later_one(paypal, rail):
    early, late = paypal.pay_elsewhere().payment_id, paypal.pay_elsewhere().payment_id
    facts = read(rail, paypal.reverse(early))
    assert is_clawed_back(facts)
    assert not is_clawed_back(facts + read(rail, paypal.win(paypal.dispute(early).id)))
    assert is_clawed_back(read(rail, paypal.win(paypal.dispute(late).id) + paypal.reverse(late)))


def test_an_appeal_opens_a_won_dispute_again(paypal, rail):
    dispute_id, _ = paypal.dispute(paypal.pay_elsewhere().payment_id)
    won = read(rail, paypal.win(dispute_id))
    assert is_clawed_back(won + read(rail, paypal.appeal(dispute_id)))


def test_a_refund_is_looked_for_without_being_made(paypal, rail):
    payment = captured(paypal, rail)
    paypal.refund(payment.id, 1050)
    assert run(rail.find_refund(payment, OUR_REFUND)) is None
    made = run(rail.refund(payment, OUR_REFUND))
    assert (run(rail.find_refund(payment, OUR_REFUND)), len(paypal.refunds(payment.id))) == (made, 2)
    paypal.orders.clear()
    with pytest.raises(Refusal, match="does not show the order"):
        run(rail.find_refund(payment, OUR_REFUND))


def test_a_payments_reversals_are_what_its_webhooks_told(paypal, rail):
    payment = captured(paypal, rail)
    assert run(rail.reversals_of(payment)) == []
    paypal.dispute(paypal.pay_elsewhere().payment_id)
    webhooks = paypal.refund(payment.id, 300).webhooks + paypal.lose(paypal.dispute(payment.id, local_amount=500).id)
    facts = run(rail.reversals_of(payment))
    assert [(type(fact), fact.local_amount) for fact in facts] == [(Disputed, 500), (Disputed, 500), (Refunded, 300)]
    assert set(facts) == set(read(rail, webhooks))


# The stand-in


def test_the_spec_check_can_fail(paypal, rail):
    if not spec(ORDERS):
        pytest.skip("PayPal's published specs are not beside this checkout")
    top_up = opened(rail)
    paypal.orders[top_up.reference]["status"] = "MISLAID"
    check(rail, top_up)
    headers = {"authorization": f"Bearer {next(iter(paypal.tokens))}", "paypal-request-id": "1"}
    httpx.post(f"{paypal.url}/v2/payments/captures/X/refund", json={"amount": {}}, headers=headers, trust_env=False)
    paypal.event("PAYMENT.CAPTURE.COMPLETED", "capture", {"status": "PAID"})
    found, paypal.violations = "\n".join(paypal.violations), []
    for problem in ("'MISLAID' is not one of", "'value' is a required property", "'PAID' is not one of"):
        assert problem in found
