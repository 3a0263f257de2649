import asyncio
import json
from datetime import timedelta
from itertools import count, permutations
from typing import get_args
from unittest.mock import ANY

import Adyen as sdk
import httpx
import msgspec
import pytest
from Adyen.util import generate_payload_sig, is_valid_hmac_notification
from msgspec.structs import replace

from tests.payments.rails.stand_ins.adyen import (
    API_KEY,
    HMAC_KEY,
    MERCHANT,
    NEWER_THAN_THE_SPEC,
    WEBHOOKS,
    AdyenStandIn,
    items_of,
    signed,
    spec,
)
from tests.payments.rails.stand_ins.base import Webhook
from tests.support import NOON
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.money.currencies import PAR
from tillbook.payments.rails.adyen.events import MEANINGLESS, UNDERSTOOD
from tillbook.payments.rails.adyen.rail import Adyen, Settings
from tillbook.payments.records.facts import Disputed, Doubt, Failed, Nudge, Paid, Pending, Refunded
from tillbook.payments.records.payments import DisputeState, Payment, PaymentRefund, RefundState, TopUp

needs_spec = pytest.mark.skipif(not spec(WEBHOOKS), reason="Adyen's specs are not beside this checkout")

_numbers = count()


@pytest.fixture(scope="module")
def running():
    with AdyenStandIn().running() as stand_in:
        yield stand_in


@pytest.fixture
def adyen(running):
    yield running
    running.rejects_refunds = False
    assert running.violations == []


@pytest.fixture
def rail(adyen):
    return rail_for(adyen)


def rail_for(adyen, **settings):
    return Adyen(msgspec.convert(adyen.settings() | settings, Settings), None)


def new_top_up(local_amount=2500, currency="USD", **fields):
    price = {"amount": 25_000_000, "currency": currency, "rate": PAR, "local_amount": local_amount}
    times = {"created_at": NOON, "expires_at": NOON + timedelta(hours=23)}
    id = f"top_{next(_numbers)}"
    return TopUp(id=id, account="acme", rail="adyen", kind="checkout", live=False, **price, **times, **fields)


def opened(rail, *arguments, **fields):
    top_up = new_top_up(*arguments, **fields)
    return replace(top_up, state="open", reference=asyncio.run(rail.open(top_up)).reference)


def paid(adyen, rail, local_amount=2500, currency="USD"):
    id = adyen.pay(opened(rail, local_amount, currency)).payment_id
    price = {"amount": 25_000_000, "currency": currency, "rate": PAR, "local_amount": local_amount}
    return Payment(id=id, account="acme", rail="adyen", grant=1, entry_id="ent_1", created_at=NOON, **price)


def check(rail, top_up):
    return asyncio.run(rail.check(top_up, NOON))


def read(rail, *webhooks):
    return [fact for webhook in webhooks for fact in asyncio.run(rail.read_webhook(*webhook))]


def refund(rail, payment, local_amount=1000, number=1):
    request = PaymentRefund(local_amount=local_amount, state="requested", own_id=f"ref_{payment.id}_{number}")
    return asyncio.run(rail.refund(payment, request))


def authorisation(adyen):
    return items_of(adyen.pay_elsewhere("top_1").webhooks[0])[0]


def edited(webhook, edit):
    body = json.loads(webhook.body)
    edit(body["notificationItems"][-1]["NotificationRequestItem"])
    return Webhook(webhook.headers, json.dumps(body).encode())


def test_a_link_is_made_once_though_its_answer_is_lost(adyen, rail):
    top_up = new_top_up(local_fee=106, return_url="https://example.com/back")
    adyen.lose_next_answer("POST", "/paymentLinks")
    with pytest.raises(Outage):
        asyncio.run(rail.open(top_up))
    checkout = asyncio.run(rail.open(top_up))
    link = adyen.link_of(top_up)
    assert (checkout.url, checkout.reference) == (link["url"], link["id"])
    assert link["amount"] == {"value": 2606, "currency": "USD"}
    assert (link["returnUrl"], link["expiresAt"]) == ("https://example.com/back", "2026-12-26T11:00:00+00:00")
    assert link["captureDelayHours"] == 0


def test_the_sdk_reaches_the_same_link_by_the_same_request(adyen, rail):
    top_up = opened(rail)
    links = sdk.Adyen(xapikey=API_KEY, platform="test").checkout.payment_links_api
    links.baseUrl = adyen.settings()["base_url"]
    body, _ = adyen.answers[top_up.id]
    assert links.payment_links(body, idempotency_key=top_up.id).message["id"] == top_up.reference
    assert links.get_payment_link(top_up.reference).message["reference"] == top_up.id


@pytest.mark.parametrize(("platform", "prefix"), [("test", ""), ("live", "1797a841fbb37ca7-AdyenDemo")])
def test_the_default_addresses_are_those_of_the_sdk(platform, prefix):
    oracle = sdk.Adyen(live_endpoint_prefix=prefix)
    settings = Settings(api_key="key", merchant_account=MERCHANT, live_prefix=prefix)
    assert settings.url == oracle.client._determine_api_url(platform, oracle.checkout.payment_links_api.baseUrl)
    assert Adyen(settings, None).is_live == (platform == "live")


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({}, "https://ca-test.adyen.com/reports/download/MerchantAccount/Shop"),
        ({"live_prefix": "abc"}, "https://ca-live.adyen.com/reports/download/MerchantAccount/Shop"),
        ({"merchant_account": "../@a#"}, "https://ca-test.adyen.com/reports/download/MerchantAccount/..%2F%40a%23"),
        ({"report_url": "https://reports.example/adyen/"}, "https://reports.example/adyen"),
    ],
)
def test_the_report_key_goes_only_to_adyen_or_the_configured_address(settings, folder):
    settings = Settings(**{"api_key": "key", "merchant_account": "Shop"} | settings)
    assert settings.report_address("a.csv") == f"{folder}/a.csv"
    assert settings.report_address("//other.example/a") == f"{folder}/%2F%2Fother.example%2Fa"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_key", ""),
        ("api_key", "key\n"),
        ("merchant_account", ""),
        ("hmac_key", "not hex"),
        ("previous_hmac_key", "ABC"),
        ("live_prefix", "https://abc-checkout-live.adyenpayments.com"),
        ("report_api_key", "key\n"),
        ("report_url", "ca-test.adyen.com"),
        ("report_url", "https://ca-live.adyen.com/reports/download/Company/Shop"),
        ("base_url", "checkout-test.adyen.com"),
        ("base_url", "https://abc-checkout-live.adyenpayments.com/checkout/v72"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(msgspec.ValidationError, match=name):
        msgspec.convert({"api_key": "key", "merchant_account": MERCHANT, name: value}, Settings)


def test_a_refusal_quotes_adyens_error(adyen):
    with pytest.raises(Refusal, match=r"^Adyen answered 403: Invalid Merchant Account \(error 901\)\.$"):
        opened(rail_for(adyen, merchant_account="Other"))


def test_without_its_webhook_a_payment_is_known_by_its_link(adyen, rail):
    top_up = opened(rail)
    paying = adyen.pay(top_up, local_amount=2400)
    fact = Paid(top_up=top_up.id, payment_id=paying.payment_id, local_amount=2400, currency="USD", live=False)
    fact = replace(fact, stamp=rail.stamper.stamp(top_up))
    assert check(rail, top_up) == [replace(fact, payment_id=top_up.reference, is_provisional=True)]
    assert read(rail, *paying.webhooks) == [fact]


def test_a_refused_attempt_leaves_the_link_open(adyen, rail):
    top_up = opened(rail)
    assert read(rail, *adyen.decline(top_up)) == [Nudge(top_up=top_up.id)]
    assert check(rail, top_up) == []
    assert [fact.top_up for fact in read(rail, *adyen.pay(top_up).webhooks)] == [top_up.id]


def test_a_slow_payment_is_pending_until_its_link_expires(adyen, rail):
    top_up = opened(rail)
    adyen.link_of(top_up)["status"] = "paymentPending"
    assert check(rail, top_up) == [Pending(top_up=top_up.id)]
    assert read(rail, *adyen.abandon(top_up)) == [Nudge(top_up=top_up.id)]
    assert check(rail, top_up) == [Failed(top_up=top_up.id, reason="The payment link expired.")]


def test_a_top_up_that_has_no_link_is_not_asked_about(rail):
    assert check(rail, new_top_up(state="failed")) == []


def test_a_payment_to_another_merchant_pays_no_top_up(adyen, rail):
    top_up = opened(rail)
    webhooks = adyen.pay(top_up).webhooks
    other = rail_for(adyen, merchant_account="Other")
    assert [fact.top_up for fact in read(other, *webhooks) + check(other, top_up)] == [None, None]


@pytest.mark.parametrize(
    ("currency", "ours", "theirs", "decimals"),
    [("ISK", 3200, 320_000, 0), ("IDR", 40_000_000, 400_000, 0), ("JPY", 3900, 3900, 0), ("HUF", 900_050, 900_050, 2)],
)
def test_units_are_converted_both_ways(adyen, rail, currency, ours, theirs, decimals):
    assert rail.decimals[currency] == decimals
    top_up = opened(rail, ours, currency)
    assert adyen.link_of(top_up)["amount"] == {"value": theirs, "currency": currency}
    assert [fact.local_amount for fact in read(rail, *adyen.pay(top_up).webhooks) + check(rail, top_up)] == [ours, ours]
    payment = paid(adyen, rail, ours, currency)
    refund(rail, payment, ours // 2)
    ((_, (webhook,)),) = adyen.refunds(payment.id)
    assert items_of(webhook)[0]["amount"]["value"] == theirs // 2
    assert read(rail, webhook)[0].local_amount == ours // 2


def test_part_of_a_rupiah_is_not_rounded_away(rail):
    with pytest.raises(Refusal, match="whole IDR"):
        opened(rail, 40_000_050, "IDR")


def test_the_published_vector(adyen):
    item = {
        "pspReference": "7914073381342284",
        "merchantAccountCode": "TestMerchant",
        "merchantReference": "TestPayment-1407325143704",
        "amount": {"value": 1130, "currency": "EUR"},
        "eventCode": "AUTHORISATION",
        "success": "true",
        "additionalData": {"hmacSignature": "coqCmt/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0="},
    }
    key = "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056"
    body = json.dumps({"live": "false", "notificationItems": [{"NotificationRequestItem": item}]}).encode()
    (fact,) = read(rail_for(adyen, hmac_key=key, merchant_account="TestMerchant"), Webhook({}, body))
    assert (fact.top_up, fact.payment_id, fact.local_amount) == ("TestPayment-1407325143704", "7914073381342284", 1130)


def test_every_item_of_a_batch_is_read_and_verified(adyen, rail):
    items = [authorisation(adyen), authorisation(adyen)]
    assert [fact.payment_id for fact in read(rail, signed(*items))] == [item["pspReference"] for item in items]
    changed = edited(signed(*items), lambda item: item["amount"].update(value=999_999))
    assert is_valid_hmac_notification(json.loads(changed.body), HMAC_KEY), "the SDK looks only at the first"
    with pytest.raises(InvalidRequest):
        read(rail, changed)


def test_the_previous_key_holds_during_a_rotation(adyen, rail):
    item, new_key = authorisation(adyen), "c3" * 32
    rotating = rail_for(adyen, hmac_key=new_key, previous_hmac_key=HMAC_KEY)
    assert read(rotating, signed(item), signed(item, key=new_key)) == read(rail, signed(item)) * 2 != []
    for webhook in (signed(item), signed(item, key=""), adyen.forge(signed(item, key=new_key))):
        with pytest.raises(InvalidRequest):
            read(rail_for(adyen, hmac_key=new_key), webhook)
    with pytest.raises(Unavailable):
        read(rail_for(adyen, **adyen.without_secret(), previous_hmac_key=HMAC_KEY), signed(item))


@pytest.mark.parametrize("extra", [None, [], {}, {"hmacSignature": "é"}, {"hmacSignature": 5}])
def test_a_malformed_signature_is_a_bad_one(adyen, rail, extra):
    with pytest.raises(InvalidRequest):
        read(rail, edited(signed(authorisation(adyen)), lambda item: item.update(additionalData=extra)))


@pytest.mark.parametrize(
    "body",
    [b"", b"{}", b"live=false", b'{"notificationItems": []}', b'{"live": "\xff"}', b'{"a":' * 100_000],
    ids=lambda body: repr(body[:24]),
)
def test_a_body_with_no_signed_item_is_refused(rail, body):
    with pytest.raises(InvalidRequest):
        read(rail, Webhook({"hmacsignature": "é"}, body))


def test_a_reference_is_signed_unescaped(adyen, rail):
    assert read(rail, *adyen.pay_elsewhere("a:b\\c é").webhooks)[0].top_up == "a:b\\c é"


@pytest.mark.parametrize("change", [{"amount": {"value": "25.00", "currency": "USD"}}, {"success": "yes"}])
def test_a_signed_event_that_cannot_be_read_is_refused_if_we_use_it(adyen, rail, change):
    item = authorisation(adyen) | change
    with pytest.raises(Refusal, match=next(iter(change))):
        read(rail, signed(item))
    assert read(rail, signed(item | {"eventCode": "RECURRING_CONTRACT"}), adyen.unknown_event()) == []


def test_an_unknown_event_is_a_doubt_if_it_may_be_about_our_payment(adyen, rail):
    item = authorisation(adyen) | {"eventCode": "SOMETHING_NEW"}
    own, change = read(rail, signed(item), signed(item | {"originalReference": "PAYMENT", "merchantReference": "x"}))
    assert [(type(fact), fact.payment_id) for fact in (own, change)] == [
        (Doubt, item["pspReference"]),
        (Doubt, "PAYMENT"),
    ]
    assert "SOMETHING_NEW" in own.message
    assert read(rail, signed(item | {"merchantReference": "order 7"}, item | {"merchantAccountCode": "Other"})) == []


@needs_spec
def test_every_event_of_the_spec_has_a_meaning_or_goes_to_a_person():
    schemas = spec(WEBHOOKS)["components"]["schemas"].values()
    codes = {code for schema in schemas for code in schema.get("properties", {}).get("eventCode", {}).get("enum", [])}
    codes |= {path.lstrip("/") for path in spec(WEBHOOKS)["webhooks"]} | set(NEWER_THAN_THE_SPEC)
    doubted = {"AUTHORISATION_ADJUSTMENT", "HANDLED_EXTERNALLY", "REFUND_WITH_DATA", "VOID_PENDING_REFUND"}
    assert (codes - UNDERSTOOD - MEANINGLESS, UNDERSTOOD & MEANINGLESS) == (doubted, set())


def test_the_unsigned_live_flag_can_only_stop_a_credit(adyen, rail):
    item, live_rail = authorisation(adyen), rail_for(adyen, live_prefix="abc")
    assert read(live_rail, signed(item, live="true"))[0].live is True
    for fact in read(rail, signed(item, live="true")) + read(live_rail, signed(item, live="false")):
        assert (type(fact), fact.payment_id, fact.top_up) == (Doubt, item["pspReference"], None)


def test_unsigned_additional_data_changes_nothing(adyen, rail):
    _, webhook = adyen.dispute(adyen.pay_elsewhere().payment_id).webhooks
    changed = edited(webhook, lambda item: item["additionalData"].update(disputeStatus="Won"))
    assert [fact.state for fact in read(rail, changed)] == ["open"]


def test_a_refund_is_made_once_and_is_pending_until_its_webhook(adyen, rail):
    payment = paid(adyen, rail)
    adyen.lose_next_answer("POST", "/refunds")
    with pytest.raises(Outage):
        refund(rail, payment)
    receipt = refund(rail, payment)
    (made,) = adyen.refunds(payment.id)
    own_id = f"ref_{payment.id}_1"
    assert receipt == Refunded(
        payment_id=payment.id, id=made.id, own_id=own_id, local_amount=1000, currency="USD", state="pending"
    )
    assert read(rail, *made.webhooks) == [replace(receipt, state="succeeded", news=ANY)]


@pytest.mark.parametrize("code", ["REFUND_FAILED", "REFUNDED_REVERSED"])
def test_a_refund_is_undone_by_an_event_that_says_success(adyen, rail, code):
    made = adyen.refund(adyen.pay_elsewhere().payment_id, 700)
    (webhook,) = adyen.follow(made.id, code)
    assert items_of(webhook)[0]["success"] == "true"
    assert read(rail, webhook) == [replace(read(rail, *made.webhooks)[0], state="failed", news=ANY)]


def test_a_refund_that_is_turned_down_later_overrules_its_receipt(adyen, rail):
    payment = paid(adyen, rail)
    adyen.refund(payment.id, 2000)
    receipt = refund(rail, payment)
    (outcome,) = read(rail, *adyen.refunds(payment.id)[-1].webhooks)
    assert outcome == replace(receipt, state="failed", news=ANY)
    assert max(receipt.state, outcome.state, key=get_args(RefundState).index) == "failed"


def test_a_refund_is_rejected_only_if_it_surely_was_not_made(adyen, rail):
    payment = paid(adyen, rail)
    with pytest.raises(Refusal, match="401"):
        refund(rail_for(adyen, api_key="revoked"), payment)
    with pytest.raises(Refusal, match="AUTHORISATION"):
        refund(rail, replace(payment, is_provisional=True))
    adyen.in_progress.add(f"ref_{payment.id}_1")
    with pytest.raises(Outage):
        refund(rail, payment)
    adyen.rejects_refunds = True
    outcome = refund(rail, payment, number=2)
    assert (outcome.id, outcome.state, adyen.refunds(payment.id)) == (None, "rejected", [])


@pytest.mark.parametrize(
    "story",
    [
        "REQUEST_FOR_INFORMATION:inquiry NOTIFICATION_OF_CHARGEBACK:open CHARGEBACK:open",
        "CHARGEBACK:open INFORMATION_SUPPLIED:open DISPUTE_DEFENSE_PERIOD_ENDED:lost",
        "CHARGEBACK:open ISSUER_RESPONSE_TIMEFRAME_EXPIRED:won",
        "CHARGEBACK:open CHARGEBACK_REVERSED:won PREARBITRATION_OPEN:won PREARBITRATION_LOST:lost",
        "CHARGEBACK:open CHARGEBACK_REVERSED:won SECOND_CHARGEBACK:lost PREARBITRATION_WON:won",
        "CHARGEBACK_REVERSED:won SECOND_CHARGEBACK:lost PREARBITRATION_LOST:lost SCHEME_ARBITRATION_WON:won",
        "CHARGEBACK_REVERSED:won PREARBITRATION_WON:won SCHEME_ARBITRATION:won SCHEME_ARBITRATION_LOST:lost",
    ],
)
def test_each_stage_of_a_dispute_stands_the_same_in_any_order(adyen, rail, story):
    codes, states = zip(*(stage.split(":") for stage in story.split()), strict=True)
    payment_id = adyen.pay_elsewhere().payment_id
    dispute = adyen.modify(payment_id, *codes)
    for stage, state in enumerate(states, 1):
        for order in permutations(dispute.webhooks[:stage]):
            holds = max(read(rail, *order), key=lambda fact: (fact.step, get_args(DisputeState).index(fact.state)))
            assert (holds.payment_id, holds.id, holds.state) == (payment_id, dispute.id, state)


def test_a_dispute_that_is_won_can_still_be_lost(adyen, rail):
    id = adyen.dispute(adyen.pay_elsewhere().payment_id).id
    won, lost = read(rail, *adyen.win(id), *adyen.lose(id))
    assert (won.state, lost.state) == ("won", "lost")
    assert lost.step > won.step


@pytest.mark.parametrize("code", ["CANCELLATION", "TECHNICAL_CANCEL"])
def test_a_payment_that_is_undone_is_a_lost_dispute(adyen, rail, code):
    payment_id = adyen.pay_elsewhere().payment_id
    undoing = adyen.modify(payment_id, code)
    assert read(rail, *undoing.webhooks) == [Disputed(payment_id=payment_id, id=undoing.id, state="lost")]
    assert read(rail, *adyen.modify(payment_id, code, success="false").webhooks) == []


@needs_spec
def test_every_published_example(adyen):
    examples = {name.split("-", 1)[1]: one["value"] for name, one in spec(WEBHOOKS)["components"]["examples"].items()}
    rail, found = rail_for(adyen, merchant_account="YOUR_MERCHANT_ACCOUNT"), {}
    for name, example in examples.items():
        body = json.dumps(example).encode()
        webhook = Webhook({"hmacsignature": generate_payload_sig(body, HMAC_KEY).decode()}, body)
        if "notificationItems" in example:
            webhook = signed(*items_of(webhook), live=example["live"])
        for fact in read(rail, webhook):
            found[name.split("-")[0]] = type(fact), getattr(fact, "state", None), getattr(fact, "payment_id", None)
    own, original = "QFQTPCQ8HXSKGK82", "9913140798220028"
    assert len(examples) == 42
    assert found == {
        "AUTHORISATION": (Paid, None, own),
        "OFFER_CLOSED": (Nudge, None, None),
        **dict.fromkeys(["REFUND", "REFUND_FAILED", "REFUNDED_REVERSED"], (Refunded, "failed", original)),
        **dict.fromkeys(["CANCELLATION", "CAPTURE_FAILED"], (Disputed, "lost", original)),
        "CANCEL_OR_REFUND": (Refunded, "succeeded", original),
        **dict.fromkeys(
            ["AUTHORISATION_ADJUSTMENT", "REFUND_WITH_DATA", "VOID_PENDING_REFUND"], (Doubt, None, original)
        ),
        "TECHNICAL_CANCEL": (Disputed, "lost", "8313547924770610"),
        "EXPIRE": (Disputed, "lost", own),
        "REQUEST_FOR_INFORMATION": (Disputed, "inquiry", original),
        **dict.fromkeys(["NOTIFICATION_OF_CHARGEBACK", "CHARGEBACK"], (Disputed, "open", original)),
        "DISPUTE_DEFENSE_PERIOD_ENDED": (Disputed, "lost", "9914444444444444"),
        "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": (Disputed, "won", "9914444444444444"),
        # These examples have no originalReference.
        **dict.fromkeys(["CHARGEBACK_REVERSED", "SECOND_CHARGEBACK"], (Doubt, None, own)),
        **dict.fromkeys(["PREARBITRATION_LOST", "PREARBITRATION_WON"], (Doubt, None, own)),
    }


def test_a_dispute_event_that_names_no_payment_goes_to_a_person(adyen, rail):
    (item,) = items_of(adyen.modify(adyen.pay_elsewhere().payment_id, "SECOND_CHARGEBACK").webhooks[0])
    del item["originalReference"]
    (fact,) = read(rail, signed(item))
    assert (type(fact), fact.payment_id) == (Doubt, item["pspReference"])
    assert "SECOND_CHARGEBACK" in fact.message


@needs_spec
def test_the_stand_in_notices_what_breaks_the_spec(adyen):
    body = {"amount": {"value": "25", "currency": "USD"}, "merchantAccount": MERCHANT, "reference": "top"}
    httpx.post(f"{adyen.url}/v72/paymentLinks", json=body, headers={"x-api-key": API_KEY}, trust_env=False)
    adyen.modify(adyen.pay_elsewhere().payment_id, "CHARGEBACK", success=True)
    (request, answer, webhook), adyen.violations = adyen.violations, []
    assert "'requestBody'): '25' is not of type 'integer'" in request
    assert "'201'): '25' is not of type 'integer'" in answer
    assert "True is not of type 'string'" in webhook
