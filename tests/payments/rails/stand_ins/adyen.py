"""Adyen's payment links, refunds, standard webhooks and daily reports. Its own SDK signs the webhooks."""

import json
import secrets
from datetime import UTC, datetime
from fractions import Fraction
from functools import cache

from Adyen.util import generate_notification_sig
from jsonschema import Draft202012Validator
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.payments.rails.stand_ins.adyen_reports import Reports
from tests.payments.rails.stand_ins.base import Paying, Reversing, StandIn, Webhook
from tests.support import published

API_KEY = "AQEyhmfx-the-api-key-of-the-tests"
REPORT_KEY = "AQEqhmfx-the-key-of-the-report-user"
HMAC_KEY = "A1" * 32
MERCHANT = "TillbookECOM"

CHECKOUT, WEBHOOKS = "adyen/CheckoutService-v72.json", "adyen/Webhooks-v1.json"
LINKS, LINK, REFUNDS = "/paymentLinks", "/paymentLinks/{linkId}", "/payments/{paymentPspReference}/refunds"

REPORTS = f"/reports/download/MerchantAccount/{MERCHANT}"

NEWER_THAN_THE_SPEC = ("SETTLED_REVERSED", "REFUND_NOT_CLEARED", "DISPUTE_OPENED_WITH_CHARGEBACK")
"""Adyen's API Explorer has these. They are checked as the modifications that they are."""

_UNITS_FOR_ONE_OF_OURS = {"ISK": 100, "IDR": Fraction(1, 100)}

spec = cache(published)


@cache
def _validator(name, *place):
    node = spec(name)
    for key in place:
        node = node[key]
    return Draft202012Validator(
        node["content"]["application/json"]["schema"] | {"components": spec(name)["components"]}
    )


def signed(*items, key=HMAC_KEY, live="false"):
    def sign(item):
        signature = {"hmacSignature": generate_notification_sig(item, key).decode()}
        return {"NotificationRequestItem": item | {"additionalData": item.get("additionalData", {}) | signature}}

    body = {"live": live, "notificationItems": [sign(item) for item in items]}
    return Webhook({"content-type": "application/json"}, json.dumps(body).encode())


def items_of(webhook):
    return [wrapper["NotificationRequestItem"] for wrapper in json.loads(webhook.body)["notificationItems"]]


def _new_reference():
    return secrets.token_hex(8).upper()


def _amount(local_amount, currency):
    return {"value": int(local_amount * _UNITS_FOR_ONE_OF_OURS.get(currency, 1)), "currency": currency}


def _error(status, code, message, kind="validation"):
    return status, {"status": status, "errorCode": code, "message": message, "errorType": kind}


class AdyenStandIn(StandIn):
    """Requests are served on one thread, with no pause between looking up an idempotency key and storing it."""

    name = "adyen"
    rejects_refunds = False

    def __init__(self):
        super().__init__()
        self.links = {}
        self.reports = Reports(MERCHANT)
        self.now = lambda: datetime.now(UTC)
        self.answers = {}
        """By idempotency key: the request, and its status and answer."""
        self.in_progress = set()
        """Idempotency keys whose first request has not ended."""
        self._items = {}
        """By pspReference: the first event of each payment, refund and dispute."""
        self._refunds = {}
        self._undone = set()
        """The refunds that failed, and the chargebacks that were reversed."""

    def settings(self):
        keys = {"api_key": API_KEY, "hmac_key": HMAC_KEY, "report_api_key": REPORT_KEY}
        return keys | {"merchant_account": MERCHANT, "base_url": f"{self.url}/v72", "report_url": self.url + REPORTS}

    def without_secret(self):
        return self.settings() | {"hmac_key": ""}

    def routes(self):
        return [
            self._route("post", LINKS, self._create_link),
            self._route("get", LINK, self._get_link),
            self._route("post", REFUNDS, self._create_refund),
            Route(REPORTS + "/{name}", self._download),
        ]

    def pay(self, top_up, *, local_amount=None):
        link = self.link_of(top_up)
        if local_amount is not None:
            link["amount"] = _amount(local_amount, link["amount"]["currency"])
        link["status"] = "completed"
        metadata = {f"metadata.{key}": value for key, value in link.get("metadata", {}).items()}
        additional = {"paymentLinkId": link["id"]} | metadata
        return self._authorise(link["reference"], link["amount"], additionalData=additional)

    def asked(self, top_up):
        amount = self.link_of(top_up)["amount"]
        return Fraction(amount["value"], _UNITS_FOR_ONE_OF_OURS.get(amount["currency"], 1)), amount["currency"]

    def pay_in(self, top_up, currency):
        self.link_of(top_up)["amount"] = _amount(top_up.local_total, currency)
        return self.pay(top_up)

    def decline(self, top_up):
        """One attempt is refused, and the link stays open."""
        item = self._item("AUTHORISATION", top_up.id, self.link_of(top_up)["amount"], success="false", reason="Refused")
        return [self._webhook(item)]

    def abandon(self, top_up):
        link = self.link_of(top_up)
        link["status"] = "expired"
        return [self._webhook(self._item("OFFER_CLOSED", link["reference"], link["amount"]))]

    def pay_elsewhere(self, reference=None):
        return self._authorise(reference or "", _amount(2500, "USD"))

    def unknown_event(self):
        return self._webhook(self._item("REPORT_AVAILABLE", "", _amount(0, "EUR")))

    def forge(self, webhook):
        return signed(*items_of(webhook), key="B2" * 32)

    def refund(self, payment_id, local_amount):
        return self._refund(payment_id, _amount(local_amount, self._items[payment_id]["amount"]["currency"]))

    def fail_refund(self, refund_id):
        self._undone.add(refund_id)
        return self.follow(refund_id, "REFUND_FAILED")

    def refunds(self, payment_id):
        return list(self._refunds[payment_id])

    def dispute(self, payment_id, local_amount=None, currency=None):
        whole = self._items[payment_id]["amount"]
        amount = _amount(local_amount, currency or whole["currency"]) if local_amount else whole
        return self.modify(payment_id, "NOTIFICATION_OF_CHARGEBACK", "CHARGEBACK", amount=amount)

    def settle(self, payment_id):
        """Adyen sends no webhook for this."""
        self.reports.book(self._items[payment_id], "Settled", self.now(), id=_new_reference())

    def win(self, dispute_id):
        self._undone.add(dispute_id)
        return self.follow(dispute_id, "CHARGEBACK_REVERSED")

    def lose(self, dispute_id):
        was_won = dispute_id in self._undone
        return self.follow(dispute_id, "SECOND_CHARGEBACK" if was_won else "DISPUTE_DEFENSE_PERIOD_ENDED")

    def modify(self, payment_id, *codes, **fields):
        """Events about a payment, which share a new pspReference."""
        payment = self._items[payment_id]
        item = self._item(codes[0], payment["merchantReference"], payment["amount"], originalReference=payment_id)
        item |= fields
        return Reversing(item["pspReference"], self.follow(item["pspReference"], *codes))

    def follow(self, reference, *codes, **fields):
        return [self._webhook(self._items[reference] | {"eventCode": code} | fields) for code in codes]

    def link_of(self, top_up):
        (link,) = (link for link in list(self.links.values()) if link["reference"] == top_up.id)
        return link

    def _authorise(self, reference, amount, **fields):
        item = self._item("AUTHORISATION", reference, amount, paymentMethod="visa", **fields)
        self._refunds[item["pspReference"]] = []
        return Paying(item["pspReference"], [self._webhook(item)])

    def _refund(self, payment_id, amount, **fields):
        """Adyen takes a refund that is too large, and turns it down by webhook."""
        standing = (self._items[made.id] for made in self.refunds(payment_id) if made.id not in self._undone)
        total = amount["value"] + sum(item["amount"]["value"] for item in standing)
        fits = total <= self._items[payment_id]["amount"]["value"]
        refund = self.modify(payment_id, "REFUND", amount=amount, success=json.dumps(fits), **fields)
        if not fits:
            self._undone.add(refund.id)
        self._refunds[payment_id].append(refund)
        return refund

    def _item(self, code, reference, amount, **fields):
        item = {
            "pspReference": _new_reference(),
            "eventCode": code,
            "merchantAccountCode": MERCHANT,
            "merchantReference": reference,
            "amount": amount,
            "reason": "",
            "success": "true",
        } | fields
        self._items[item["pspReference"]] = item
        return item

    def _webhook(self, item):
        item = item | {"eventDate": self.now().isoformat(timespec="seconds")}
        self.reports.record(item, self._items.get(item.get("originalReference"), item), self.now())
        # The spec forgets hmacSignature for some events, and leaves some of its own events out of their enum.
        code = "REFUNDED_REVERSED" if item["eventCode"] in NEWER_THAN_THE_SPEC else item["eventCode"]
        listed = "CHARGEBACK" if code.startswith("SCHEME_ARBITRATION") else code
        checked = item | {"eventCode": listed}
        if "additionalData" in item:  # Its prose and examples have "metadata.KEY", which its schema cannot express.
            checked["additionalData"] = {k: v for k, v in item["additionalData"].items() if "metadata." not in k}
        body = {"live": "false", "notificationItems": [{"NotificationRequestItem": checked}]}
        self._check(body, WEBHOOKS, "webhooks", f"/{code}", "post", "requestBody")
        return signed(item)

    async def _download(self, request):
        if request.headers.get("x-api-key") != REPORT_KEY:
            return Response(status_code=401)
        text = self.reports.named(request.path_params["name"])
        return Response(status_code=404) if text is None else Response(text, media_type="text/csv")

    def _check(self, value, name, *place):
        if spec(name):
            self.violations += [f"{place}: {error.message}" for error in _validator(name, *place).iter_errors(value)]

    def _route(self, method, path, work):
        async def endpoint(request):
            body = await request.json() if method == "post" else None
            if body is not None:
                self._check(body, CHECKOUT, "paths", path, method, "requestBody")
            status, answer = self._answer(request, body, work)
            self._check(answer, CHECKOUT, "paths", path, method, "responses", str(status))
            return JSONResponse(answer, status)

        return Route(f"/v72{path}", endpoint, methods=[method])

    def _answer(self, request, body, work):
        if request.headers.get("x-api-key") != API_KEY:
            return _error(401, "000", "HTTP Status Response - Unauthorized", "security")
        if body is None:
            return work(*request.path_params.values())
        if body.get("merchantAccount") != MERCHANT:
            return _error(403, "901", "Invalid Merchant Account", "security")
        key = request.headers.get("idempotency-key") or _new_reference()
        if key in self.in_progress:
            return _error(422, "704", "request already processed or in progress")
        if key not in self.answers:
            self.answers[key] = body, work(*request.path_params.values(), body)
        first_body, answer = self.answers[key]
        if len(key) > 64 or body != first_body:
            self.violations.append(f"The idempotency key {key} is too long, or came with two bodies.")
        return answer

    def _create_link(self, body):
        id = f"PL{_new_reference()}"
        self.links[id] = body | {"id": id, "url": f"{self.url}/{id}", "status": "active", "reusable": False}
        return 201, dict(self.links[id])

    def _get_link(self, id):
        return (200, dict(self.links[id])) if id in self.links else _error(422, "000", "Payment link not found")

    def _create_refund(self, payment_id, body):
        if self.rejects_refunds or payment_id not in self._refunds:
            return _error(422, "167", "Original pspReference required for this operation")
        named = {"merchantReference": body["reference"]} if "reference" in body else {}
        refund = self._refund(payment_id, body["amount"], **named)
        return 201, body | {"paymentPspReference": payment_id, "pspReference": refund.id, "status": "received"}
