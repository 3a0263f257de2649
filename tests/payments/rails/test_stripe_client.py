"""Our client for Stripe beside the official SDK. Both call one server, and both judge the same webhooks."""

import asyncio
import hmac
import time
from urllib.parse import parse_qsl

import pytest
import stripe as sdk
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.servers import in_thread
from tillbook.errors import InvalidRequest, Outage, Refusal
from tillbook.outside import path_of
from tillbook.payments.rails.stripe.client import Client, Forbidden, Rejection, Settings
from tillbook.payments.rails.stripe.objects import Object

KEY, SECRET = "sk_test_key", "whsec_secret"
HEADERS = ("authorization", "stripe-version", "stripe-account", "stripe-context", "idempotency-key", "content-type")
ODD = "Zoë & co + 100%25 = a/b?c#d;e\n"
ITEM = {"price": {"amount": 0, "name": ODD}, "taxes": ("a", "b"), "left_out": None}
PARAMETERS = {"items": [ITEM, {"deleted": True}], "metadata": {"unset": "", ODD: -1}, "expand": [], "confirm": False}


class Recorder:
    """It notes each request, and answers with `error` or with a list of two pages."""

    def __init__(self):
        self.seen, self.error = [], None

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        query, form = (parse_qsl(text.decode(), True) for text in (scope["query_string"], await request.body()))
        headers = {name: request.headers.get(name) for name in HEADERS}
        self.seen.append((request.method, scope["raw_path"], sorted(query), form, headers))
        is_first = "starting_after" not in dict(query)
        data = [{"id": id, "object": "refund"} for id in (("re_3", "re_2") if is_first else ("re_1",))]
        page = {"id": "list", "object": "list", "url": "/v1/refunds", "data": data, "has_more": is_first}
        status, body = (self.error[0], {"error": self.error[1]}) if self.error else (200, page)
        await JSONResponse(body, status)(scope, receive, send)


@pytest.fixture(scope="module")
def running():
    with in_thread(recorder := Recorder()) as recorder.url:
        yield recorder


@pytest.fixture
def server(running):
    running.seen, running.error = [], None
    return running


@pytest.fixture
def ours(server):
    return Client(Settings(secret_key=KEY, webhook_secret=SECRET, base_url=server.url))


@pytest.fixture
def theirs(server, monkeypatch):
    monkeypatch.setattr(sdk, "enable_telemetry", False)  # It would write an id into the user's folder.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return sdk.StripeClient(KEY, base_addresses={"api": server.url}, max_network_retries=0)


@pytest.mark.parametrize("parameters", [PARAMETERS, {}], ids=["nested", "none"])
@pytest.mark.parametrize("method", ["get", "post", "delete"])
def test_a_request_is_the_sdks(server, ours, theirs, method, parameters):
    key, path = {"idempotency_key": "key-1"} if method == "post" else {}, path_of("coupons", "a b/ü")
    theirs.raw_request(method, f"/v1/{path}", **parameters, **key)
    asyncio.run(getattr(ours, method)(path, Object, *key.values(), **parameters))
    by_sdk, by_us = server.seen
    assert by_us == by_sdk


def test_a_list_is_paged_as_the_sdk_does_it(server, ours, theirs):
    listed = theirs.v1.refunds.list({"limit": 100, "created": {"gte": 5}})
    expected = [refund.id for refund in listed.auto_paging_iter()]
    assert [refund.id for refund in asyncio.run(ours.all("refunds", Object, created={"gte": 5}))] == expected
    assert (len(expected), server.seen[2:]) == (3, server.seen[:2])


@pytest.mark.parametrize(
    ("status", "type", "code", "by_sdk", "by_us"),
    [
        (400, "invalid_request_error", "parameter_missing", sdk.InvalidRequestError, Rejection),
        (404, "invalid_request_error", "resource_missing", sdk.InvalidRequestError, Rejection),
        (402, "card_error", "card_declined", sdk.CardError, Rejection),
        (400, "idempotency_error", None, sdk.IdempotencyError, Refusal),
        (401, "invalid_request_error", None, sdk.AuthenticationError, Refusal),
        (403, "invalid_request_error", None, sdk.PermissionError, Forbidden),
        (400, "invalid_request_error", "rate_limit", sdk.RateLimitError, Outage),
        (429, "invalid_request_error", "lock_timeout", sdk.RateLimitError, Outage),
        (409, "invalid_request_error", "idempotency_key_in_use", sdk.APIError, Outage),
        (500, "api_error", None, sdk.APIError, Outage),
    ],
)
def test_only_what_the_sdk_calls_invalid_or_declined_is_a_rejection(
    server, ours, theirs, status, type, code, by_sdk, by_us
):
    server.error = status, {"type": type, "code": code, "message": "No."}
    with pytest.raises(by_sdk):
        theirs.raw_request("post", "/v1/refunds")
    with pytest.raises(by_us) as raised:
        asyncio.run(ours.post("refunds", Object, "key-1"))
    assert (isinstance(raised.value, Rejection), len(server.seen)) == (by_us is Rejection, 2)


def passes(verify, error):
    try:
        verify()
    except error:
        return False
    return True


@pytest.mark.parametrize(
    ("shape", "age", "is_good"),
    [
        ("t={t},v1={good}", 0, True),
        ("t={t},v1={good}", 280, True),
        ("t={t},v1={good}", -3600, True),
        ("v1={bad},v0=00,v1={good},t={t},secret=whsec_***cret", 0, True),
        ("t={t},v1={good}", 301, False),
        ("t={t},v1={bad},v0={good}", 0, False),
        ("t={t},xv1={good}", 0, False),
        ("t={t},v1={good}x", 0, False),
        ("t=1,t={t},v1={good}", 0, False),
        ("t={t},v1=", 0, False),
        ("v1={good}", 0, False),
    ],
)
def test_a_signature_is_judged_as_the_sdk_does_it(ours, shape, age, is_good):
    body, sent = '{"name": "Zoë"}'.encode(), int(time.time()) - age
    good = hmac.new(SECRET.encode(), b"%d.%s" % (sent, body), "sha256").hexdigest()
    header = shape.format(t=sent, good=good, bad="0" * 64)
    by_sdk = passes(lambda: sdk.WebhookSignature.verify_header(body, header, SECRET, 300), sdk.StripeError)
    assert (passes(lambda: ours.verify(header, body), InvalidRequest), by_sdk) == (is_good, is_good)
