"""PayPal's orders, payments, disputes, reports and signature check, held to its published OpenAPI documents."""

import json
import re
import secrets
import threading
import uuid
import zlib
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, wraps
from urllib.parse import urlencode

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from jsonschema import Draft4Validator
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.payments.rails.stand_ins.base import Paying, Reversing, StandIn, Webhook
from tests.support import published

CLIENT_ID, CLIENT_SECRET = "a-client-id", "a-client-secret"
MERCHANT_ID, WEBHOOK_ID = "MERCHANT23456", "8PT597110X687430L"

ORDERS, PAYMENTS = "checkout_orders_v2", "payments_payment_v2"
DISPUTES, WEBHOOKS = "customer_disputes_v1", "notifications_webhooks_v1"
REPORTS, SEARCH = "reporting_transactions_v1", "/v1/reporting/transactions"
VERIFY = "/v1/notifications/verify-webhook-signature"

RSA_SHA256 = padding.PKCS1v15(), hashes.SHA256()
RESOURCES = {
    "checkout-order": (ORDERS, "order"),
    "capture": (PAYMENTS, "capture-2"),
    "refund": (PAYMENTS, "refund"),
    "dispute": (DISPUTES, "dispute"),
}
ERRORS = {
    400: ("INVALID_REQUEST", "Request is not well-formed, syntactically incorrect, or violates schema."),
    401: (
        "AUTHENTICATION_FAILURE",
        "Authentication failed due to missing authorization header, or invalid authentication credentials.",
    ),
    403: ("NOT_AUTHORIZED", "Authorization failed due to insufficient permissions."),
    404: ("RESOURCE_NOT_FOUND", "The specified resource does not exist."),
    422: (
        "UNPROCESSABLE_ENTITY",
        "The requested action could not be performed, semantically incorrect, or failed business validation.",
    ),
}


@cache
def spec(name):
    return published(f"paypal/{name}.json")


@cache
def validator(name, *place):
    """For the schema at this place in a spec."""
    pointer = "/".join(part.replace("/", "~1") for part in place)
    return Draft4Validator({"$ref": f"#/{pointer}", **{part: spec(name)[part] for part in ("paths", "components")}})


@cache
def key_of(owner):
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def signed_text(transmission_id, time, webhook_id, body):
    return f"{transmission_id}|{time}|{webhook_id}|{zlib.crc32(body)}"


def money(local_amount, currency):
    whole, cents = (local_amount, 0) if currency == "JPY" else divmod(local_amount, 100)
    return {"currency_code": currency, "value": str(whole) if currency in ("JPY", "HUF") else f"{whole}.{cents:02}"}


def new_id():
    return secrets.token_hex(9)[:17].upper()


class Refused(Exception):
    def __init__(self, status, issue=None, **fields):
        self.status = status
        name, message = ERRORS[status]
        details = {"details": [{"issue": issue}]} if issue else {}
        self.body = {"name": name, "message": message, "debug_id": new_id(), **details, **fields}


def story(method):
    """Tests tell their stories from other threads than the server's."""

    @wraps(method)
    def locked(self, *arguments, **options):
        with self.lock:
            return method(self, *arguments, **options)

    return locked


class PayPalStandIn(StandIn):
    name = "paypal"
    rejects_refunds = False
    holds_captures = False
    """Captures stay pending until `clear` or `deny`, as those paid by eCheck do."""
    declines_captures = None
    """The issue with which captures are refused."""
    features = ("Disputes", "Transaction search")
    refreshed_at = None
    """Transaction search knows of nothing later."""
    most_results, longest_page = 10_000, 500

    def __init__(self):
        super().__init__()
        self.lock = threading.RLock()
        self.tokens = set()
        self.answers = {}
        """By path and PayPal-Request-Id."""
        self.orders, self.captures, self.all_refunds, self.disputes = {}, {}, {}, {}
        self.order_of = {}
        """By the id of its capture, which is fixed in advance: the order's own, backwards."""
        self.refunds_of = {}
        self.transactions = []
        self.last_return_url = None
        self.time = datetime.now(UTC) - timedelta(minutes=10)
        """Each event moves it on by a second, so it starts behind the ledger's clock."""

    def settings(self):
        return self.without_secret() | {"webhook_id": WEBHOOK_ID}

    def without_secret(self):
        login = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        return login | {"merchant_id": MERCHANT_ID, "base_url": self.url}

    # The story

    @story
    def approve(self, top_up, **changes):
        """The customer approves the order, after making any changes to its purchase unit. No money moves."""
        order = self.orders[top_up.reference] = self.order_of[top_up.reference[::-1]]  # Even one that was abandoned.
        order["purchase_units"][0].update(changes)
        if order["status"] != "COMPLETED":
            order["status"] = "APPROVED"
        capture = self._capture_of(order)
        return Paying(capture["id"], [self.event("CHECKOUT.ORDER.APPROVED", "checkout-order", order)])

    @story
    def pay(self, top_up, *, local_amount=None):
        """An approval, with the event of the capture that is to follow.

        The rail would not capture a wrong amount, so the customer's browser does that.
        """
        changes = {} if local_amount is None else {"amount": money(local_amount, top_up.currency)}
        payment_id, webhooks = self.approve(top_up, **changes)
        if local_amount not in (None, top_up.local_total):
            self.capture(payment_id)
        return Paying(payment_id, [*webhooks, self._capture_event(self._capture_of(self.order_of[payment_id]))])

    @story
    def asked(self, top_up):
        amount = self.orders[top_up.reference]["purchase_units"][0]["amount"]
        return Decimal(amount["value"]) * (1 if amount["currency_code"] == "JPY" else 100), amount["currency_code"]

    @story
    def pay_in(self, top_up, currency):
        payment_id, webhooks = self.approve(top_up, amount=money(top_up.local_total, currency))
        return Paying(payment_id, [*webhooks, self._capture_event(self.capture(payment_id))])

    @story
    def capture(self, payment_id):
        """Whoever asks for it, an order is captured once."""
        if payment_id not in self.captures:
            order = self.order_of[payment_id]
            self.captures[payment_id] = self._capture_of(order)
            order["status"] = "COMPLETED"
            custom = self.captures[payment_id].get("custom_id", "").replace("#", "")  # The reports allow fewer signs.
            self.list_transaction("T0006", payment_id, custom_field=custom)
        return self.captures[payment_id]

    @story
    def clear(self, payment_id, status="COMPLETED"):
        self.captures[payment_id]["status"] = status
        return [self._capture_event(self.captures[payment_id])]

    def deny(self, payment_id):
        return self.clear(payment_id, "DECLINED")

    @story
    def abandon(self, top_up):
        del self.orders[top_up.reference]
        return []

    @story
    def pay_elsewhere(self, reference=None, merchant_id=MERCHANT_ID):
        unit = {"amount": money(2500, "USD"), "payee": {"merchant_id": merchant_id}}
        order = self._new_order(unit | ({"custom_id": reference} if reference else {}))
        capture = self.capture(self._capture_of(order)["id"])
        return Paying(capture["id"], [self._capture_event(capture)])

    def unknown_event(self):
        return self.event("CATALOG.PRODUCT.CREATED", "product", {"id": "PROD-1", "name": "Crème brûlée"})

    def forge(self, webhook):
        return self.sign(webhook.body, signer="a forger")

    @story
    def refund(self, payment_id, local_amount, status="COMPLETED"):
        amount = money(local_amount, self.capture(payment_id)["amount"]["currency_code"])
        self._refund(payment_id, amount, status=status)
        return self.refunds_of[payment_id][-1]

    @story
    def fail_refund(self, refund_id):
        refund = self.all_refunds[refund_id]
        refund["status"] = "FAILED"
        self._restate(refund["links"][0]["href"].rpartition("/")[2])
        return [self.event("PAYMENT.REFUND.FAILED", "refund", refund)]

    @story
    def refunds(self, payment_id):
        return list(self.refunds_of.get(payment_id, []))

    @story
    def reverse(self, payment_id, local_amount=None):
        """PayPal takes back what is left of a payment, or a part of it."""
        currency = self.capture(payment_id)["amount"]["currency_code"]
        left = {"currency_code": currency, "value": str(self._left(payment_id))}
        amount = money(local_amount, currency) if local_amount else left
        reversal = self._take_back(payment_id, amount, "T1106", note_to_payer="Payment reversed")
        return [self.event("PAYMENT.CAPTURE.REVERSED", "refund", reversal)]

    @story
    def dispute(self, payment_id, stage="CHARGEBACK", local_amount=None, **fields):
        dispute_id, gross = f"PP-D-{new_id()}", self.capture(payment_id)["amount"]
        self.disputes[dispute_id] = {
            "dispute_id": dispute_id,
            "create_time": self._tick(),
            "disputed_transactions": [{"seller_transaction_id": payment_id, "gross_amount": gross}],
            "dispute_amount": money(local_amount, gross["currency_code"]) if local_amount else gross,
            "dispute_life_cycle_stage": stage,
            **fields,
        }
        return Reversing(dispute_id, self._update(dispute_id, "CREATED", status="WAITING_FOR_SELLER_RESPONSE"))

    @story
    def resolve(self, dispute_id, outcome, refunded=None, **fields):
        outcome = {"outcome_code": outcome} | ({"amount_refunded": refunded} if refunded else {})
        return self._update(dispute_id, "RESOLVED", status="RESOLVED", dispute_outcome=outcome, **fields)

    @story
    def appeal(self, dispute_id):
        return self._update(dispute_id, "UPDATED", status="UNDER_REVIEW", dispute_life_cycle_stage="PRE_ARBITRATION")

    def win(self, dispute_id):
        return self.resolve(dispute_id, "RESOLVED_SELLER_FAVOUR")

    @story
    def lose(self, dispute_id):
        payment_id = self.disputes[dispute_id]["disputed_transactions"][0]["seller_transaction_id"]
        amount = self.disputes[dispute_id]["dispute_amount"]
        part = min(Decimal(amount["value"]), self._left(payment_id)) * (1 if amount["currency_code"] == "JPY" else 100)
        reversal = self.reverse(payment_id, int(part)) if part else []
        return self.resolve(dispute_id, "RESOLVED_BUYER_FAVOUR") + reversal

    @story
    def list_transaction(self, code, id, **fields):
        row = {"transaction_id": id, "transaction_event_code": code, "transaction_initiation_date": self._tick()}
        self.transactions.append(row | {name: value for name, value in fields.items() if value})

    def event(self, event_type, resource_type, resource):
        event = {"id": f"WH-{new_id()}", "event_type": event_type, "resource_type": resource_type, "resource": resource}
        self._conform(event, WEBHOOKS, "components", "schemas", "event")
        if resource_type in RESOURCES:
            name, schema = RESOURCES[resource_type]
            self._conform(resource, name, "components", "schemas", schema)
        # Spaced as no encoder would by default, so that a body which is encoded again fails the check.
        return self.sign(json.dumps(event, separators=(" ,", " : "), ensure_ascii=False).encode())

    def sign(self, body, signer="PayPal", webhook_id=WEBHOOK_ID):
        time, signature = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", ""
        while not signature[:2].isalnum():  # The spec's pattern allows no + or / in front.
            transmission_id = str(uuid.uuid4())
            text = signed_text(transmission_id, time, webhook_id, body)
            signature = b64encode(key_of(signer).sign(text.encode(), *RSA_SHA256)).decode()
        headers = {
            "content-type": "application/json",
            "paypal-auth-algo": "SHA256withRSA",
            "paypal-cert-url": f"{self.url}/v1/notifications/certs/CERT-1",
            "paypal-transmission-id": transmission_id,
            "paypal-transmission-sig": signature,
            "paypal-transmission-time": time,
        }
        return Webhook(headers, body)

    # PayPal's books

    def _tick(self):
        self.time += timedelta(seconds=1)
        return f"{self.time:%Y-%m-%dT%H:%M:%SZ}"

    def _new_order(self, unit, **fields):
        order_id = new_id()
        link = {"rel": "payer-action", "href": f"{self.url}/checkoutnow?token={order_id}", "method": "GET"}
        order = {"id": order_id, "status": "PAYER_ACTION_REQUIRED", "purchase_units": [unit], "links": [link], **fields}
        self.orders[order_id] = self.order_of[order_id[::-1]] = order
        return order

    def _capture_of(self, order):
        """As it is, or as it will be."""
        capture_id, status = order["id"][::-1], "PENDING" if self.holds_captures else "COMPLETED"
        related = {"supplementary_data": {"related_ids": {"order_id": order["id"]}}}
        capture = {"id": capture_id, "status": status, **order["purchase_units"][0], **related}
        return self.captures.get(capture_id, capture)

    def _capture_event(self, capture):
        kind = {"PENDING": "PENDING", "DECLINED": "DENIED"}.get(capture["status"], "COMPLETED")
        return self.event(f"PAYMENT.CAPTURE.{kind}", "capture", capture)

    def _left(self, payment_id):
        return Decimal(self.captures[payment_id]["amount"]["value"]) - sum(
            Decimal(refund["amount"]["value"])
            for refund in self.all_refunds.values()
            if refund["links"][0]["href"].endswith(payment_id) and refund["status"] != "FAILED"
        )

    def _restate(self, payment_id):
        capture = self.captures[payment_id]
        statuses = {0: "REFUNDED", Decimal(capture["amount"]["value"]): "COMPLETED"}
        capture["status"] = statuses.get(self._left(payment_id), "PARTIALLY_REFUNDED")

    def _take_back(self, payment_id, amount, code="T1107", **fields):
        up = {"rel": "up", "href": f"{self.url}/v2/payments/captures/{payment_id}", "method": "GET"}
        refund = {"id": new_id(), "status": "COMPLETED", "amount": amount, "create_time": self._tick(), "links": [up]}
        self.all_refunds[refund["id"]] = refund = refund | fields
        self.list_transaction(code, refund["id"], paypal_reference_id=payment_id, paypal_reference_id_type="TXN")
        self._restate(payment_id)
        return refund

    def _refund(self, payment_id, amount, **fields):
        refund = self._take_back(payment_id, amount, **fields)
        event_type = "PAYMENT.REFUND.PENDING" if refund["status"] == "PENDING" else "PAYMENT.CAPTURE.REFUNDED"
        made = Reversing(refund["id"], [self.event(event_type, "refund", refund)])
        self.refunds_of.setdefault(payment_id, []).append(made)
        return refund

    def _update(self, dispute_id, kind, **changes):
        self.disputes[dispute_id].update(changes, update_time=self._tick())
        return [self.event(f"CUSTOMER.DISPUTE.{kind}", "dispute", self.disputes[dispute_id])]

    # The API

    def routes(self):
        return [
            Route("/v1/oauth2/token", self._issue_token, methods=["POST"]),
            self._route(ORDERS, "post", "/v2/checkout/orders", self._create_order),
            self._route(ORDERS, "get", "/v2/checkout/orders/{id}", self._show_order),
            self._route(ORDERS, "post", "/v2/checkout/orders/{id}/capture", self._capture_order),
            self._route(PAYMENTS, "get", "/v2/payments/captures/{capture_id}", lambda id: find(self.captures, id)),
            self._route(PAYMENTS, "post", "/v2/payments/captures/{capture_id}/refund", self._refund_capture),
            self._route(PAYMENTS, "get", "/v2/payments/refunds/{refund_id}", lambda id: find(self.all_refunds, id)),
            self._route(DISPUTES, "get", "/v1/customer/disputes/{id}", lambda id: find(self.disputes, id)),
            self._route(DISPUTES, "get", "/v1/customer/disputes", self._list_disputes),
            self._route(REPORTS, "get", SEARCH, self._search),
            self._route(WEBHOOKS, "post", VERIFY, self._verify),
        ]

    def _route(self, name, method, path, work):
        def carry_out(request, body):
            if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
                raise Refused(401)
            if {DISPUTES: "Disputes", REPORTS: "Transaction search"}.get(name) not in (None, *self.features):
                raise Refused(403)
            if method == "get":
                self._conform_query(request.query_params, name, path)
                return 200, work(*request.path_params.values(), **request.query_params)
            assert request.headers["content-type"] == "application/json"
            if path == VERIFY:
                return 200, work(body.decode(errors="replace"))
            self._conform_request(sent := json.loads(body), name, path)
            key = request.url.path, request.headers["paypal-request-id"]
            if key not in self.answers:
                try:
                    self.answers[key] = work(sent, *request.path_params.values())
                except Refused as refusal:
                    if not path.endswith("/capture"):
                        raise
                    self.answers[key] = refusal  # PayPal does not promise to forget it.
            if isinstance(self.answers[key], Refused):
                raise self.answers[key]
            is_whole = request.headers.get("prefer") == "return=representation"
            return 201, {k: v for k, v in self.answers[key].items() if is_whole or k in ("id", "status", "links")}

        async def endpoint(request):
            body = await request.body()
            with self.lock:
                try:
                    status, answer = carry_out(request, body)
                except Refused as refusal:
                    status, answer = refusal.status, refusal.body
                self._conform_answer(answer, name, method, path, str(status))
                return JSONResponse(answer, status)

        return Route(path, endpoint, methods=[method.upper()])

    def _conform(self, value, name, *place):
        if spec(name):
            errors = validator(name, *place).iter_errors(value)
            self.violations += [f"{' '.join(place[:4])}: {error.json_path}: {error.message}" for error in errors]

    def _conform_request(self, value, name, path):
        self._conform(value, name, "paths", path, "post", "requestBody", "content", "application/json", "schema")

    def _conform_query(self, query, name, path):
        if spec(name):
            shared = spec(name)["components"].get("parameters", {})
            listed = spec(name)["paths"][path]["get"]["parameters"]
            listed = [shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in listed]
            schemas = {each["name"]: each["schema"] for each in listed if each["in"] == "query"}
            for field, text in query.items():
                value = int(text) if schemas[field]["type"] == "integer" else text
                self.violations += [error.message for error in Draft4Validator(schemas[field]).iter_errors(value)]

    def _conform_answer(self, value, name, method, path, status):
        if not spec(name):
            return
        if status in spec(name)["paths"][path][method]["responses"]:
            place = ("paths", path, method, "responses", status, "content", "application/json", "schema")
        elif name == REPORTS:
            if (value["name"], value["message"]) != ERRORS[int(status)]:
                return  # Its spec lacks the errors about a range, which PayPal's guides and users describe.
            place = ("components", "schemas", "error_default")
        else:
            place = ("components", "schemas", "error")  # Where a spec lists no statuses, it has one shape for all.
        self._conform(value, name, *place)

    async def _issue_token(self, request):
        assert await request.body() == b"grant_type=client_credentials"
        if request.headers["authorization"] != f"Basic {b64encode(f'{CLIENT_ID}:{CLIENT_SECRET}'.encode()).decode()}":
            return JSONResponse({"error": "invalid_client", "error_description": "Client Authentication failed"}, 401)
        self.tokens.add(token := secrets.token_urlsafe())
        return JSONResponse({"access_token": token, "token_type": "Bearer", "expires_in": 32400})

    def _create_order(self, sent):
        (unit,) = sent["purchase_units"]
        check_decimals(unit["amount"])
        order = self._new_order(unit | {"payee": {"merchant_id": MERCHANT_ID}}, intent=sent["intent"])
        self.last_return_url = sent["payment_source"]["paypal"]["experience_context"]["return_url"]
        return order

    def _show_order(self, order_id):
        order = find(self.orders, order_id)
        if order["status"] != "COMPLETED":
            return order
        # Within an order, only the purchase unit names the payee.
        capture = {k: v for k, v in self._capture_of(order).items() if k not in ("payee", "supplementary_data")}
        refunds = [each for each in self.all_refunds.values() if each["links"][0]["href"].endswith(capture["id"])]
        payments = {"captures": [capture]} | ({"refunds": refunds} if refunds else {})
        return order | {"purchase_units": [order["purchase_units"][0] | {"payments": payments}]}

    def _search(self, start_date, end_date, page_size, page, transaction_id=None):
        start, end = datetime.fromisoformat(start_date), datetime.fromisoformat(end_date)
        if not timedelta(0) <= end - start <= timedelta(days=31) or start < self.time - timedelta(days=3 * 365):
            raise Refused(400)
        if self.refreshed_at and start > self.refreshed_at:
            raise Refused(404, name="INVALID_REQUEST", message="Data for the given start date is not available.")
        end = min(end, self.refreshed_at or end)
        rows = [
            {"transaction_info": row}
            for row in self.transactions
            if start <= datetime.fromisoformat(row["transaction_initiation_date"]) <= end
            if transaction_id in (None, row["transaction_id"])
        ]
        if len(rows) > self.most_results:
            raise Refused(400, name="RESULTSET_TOO_LARGE")
        size, page = min(int(page_size), self.longest_page), int(page)
        counts = {"page": page, "total_items": len(rows), "total_pages": -(-len(rows) // size)}
        lag = {"last_refreshed_datetime": f"{self.refreshed_at:%Y-%m-%dT%H:%M:%SZ}"} if self.refreshed_at else {}
        return counts | lag | ({"transaction_details": rows[(page - 1) * size : page * size]} if rows else {})

    def _list_disputes(self, next_page_token="0", **query):
        after, capture = query.get("update_time_after"), query.get("disputed_transaction_id")
        if after and datetime.fromisoformat(after) < self.time - timedelta(days=180):
            raise Refused(400, "INVALID_START_TIME_RANGE")
        items = [
            {"dispute_id": dispute["dispute_id"]}
            for dispute in reversed(self.disputes.values())
            if not after or datetime.fromisoformat(dispute["update_time"]) >= datetime.fromisoformat(after)
            if capture in (None, *(each["seller_transaction_id"] for each in dispute["disputed_transactions"]))
        ]
        start = int(next_page_token)
        end = start + min(int(query["page_size"]), self.longest_page)
        href = f"{self.url}/v1/customer/disputes?{urlencode(query | {'next_page_token': end})}"
        links = [{"rel": "next" if end < len(items) else "first", "href": href, "method": "GET"}]
        return {"links": links} | ({"items": items[start:end]} if items else {})

    def _capture_order(self, sent, order_id):
        order = find(self.orders, order_id)
        if order["status"] != "APPROVED":
            raise Refused(422, "ORDER_ALREADY_CAPTURED" if order["status"] == "COMPLETED" else "ORDER_NOT_APPROVED")
        if self.declines_captures:
            links = [{"rel": "information_link", "href": f"{self.url}/docs", "method": "GET"}]
            if self.declines_captures == "PAYER_ACTION_REQUIRED":
                links.append({"rel": "payer-action", "href": f"{self.url}/confirm?token={order_id}", "method": "GET"})
            raise Refused(422, self.declines_captures, links=links)
        self.capture(self._capture_of(order)["id"])
        return self._show_order(order_id)

    def _refund_capture(self, sent, payment_id):
        capture = find(self.captures, payment_id)
        check_decimals(sent["amount"])
        if self.rejects_refunds:
            raise Refused(422, "REFUND_NOT_ALLOWED")
        if sent["amount"]["currency_code"] != capture["amount"]["currency_code"]:
            raise Refused(422, "REFUND_CAPTURE_CURRENCY_MISMATCH")
        if Decimal(sent["amount"]["value"]) > self._left(payment_id):
            raise Refused(422, "REFUND_AMOUNT_EXCEEDED")
        return self._refund(payment_id, **sent)

    def _verify(self, text):
        sent = json.loads(text)
        start = re.search(r'"webhook_event"\s*:\s*', text).end()
        body = text[start : json.JSONDecoder().raw_decode(text, start)[1]].encode()
        signed = signed_text(sent["transmission_id"], sent["transmission_time"], sent["webhook_id"], body)
        try:
            signature = b64decode(sent["transmission_sig"], validate=True)
            key_of("PayPal").public_key().verify(signature, signed.encode(), *RSA_SHA256)
        except ValueError:
            raise Refused(400) from None
        except InvalidSignature:
            return {"verification_status": "FAILURE"}
        # Only now: what a forger sends may break the spec through no fault of the rail.
        self._conform_request(sent, WEBHOOKS, VERIFY)
        return {"verification_status": "SUCCESS"}


def find(table, id):
    if id not in table:
        raise Refused(404, "INVALID_RESOURCE_ID")
    return table[id]


def check_decimals(amount):
    if len(amount["value"].partition(".")[2]) > (0 if amount["currency_code"] in ("HUF", "JPY") else 2):
        raise Refused(422, "DECIMAL_PRECISION")
