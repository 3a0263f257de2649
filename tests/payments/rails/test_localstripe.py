"""The Stripe rail against localstripe, an independent emulator. It has no Checkout, disputes or idempotency keys."""

import asyncio
import socket
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.servers import in_thread
from tests.support import NOON, eventually
from tillbook.core.accounts.records import Card
from tillbook.invoices.jobs.stripe import StripeInvoices
from tillbook.money.currencies import PAR
from tillbook.payments.rails.stripe.rail import Settings, Stripe
from tillbook.payments.records.facts import Failed, Paid
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp

KEY, SECRET = "sk_test_local", "whsec_local"
COMMON = {"account": "acme", "rail": "stripe", "created_at": NOON}
PRICE = {"amount": 25_000_000, "currency": "USD", "rate": PAR, "local_amount": 2500}

# Its own command listens on every interface, and keeps its state at a fixed path. It also refuses the filters of a list
# of PaymentIntents, so here it ignores them.
SERVE = """
import pickle, socket, sys
from pathlib import Path
from aiohttp import web
from localstripe import resources, server

resources.Store.dump_to_disk = lambda store: Path("state.pickle").write_bytes(pickle.dumps(store))
list_all = resources.PaymentIntent._api_list_all
resources.PaymentIntent._api_list_all = lambda url, customer, created, **paging: list_all(url, **paging)
web.run_app(server.app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("localstripe")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-c", SERVE, str(listener.fileno())]
        process = subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()])
    with process, httpx.Client(base_url=url, auth=(KEY, ""), timeout=30, trust_env=False) as client:
        try:
            yield client
        finally:
            process.kill()


@pytest.fixture
def rail(api):
    return Stripe(Settings(secret_key=KEY, webhook_secret=SECRET, base_url=str(api.base_url)), None)


def refill_with(api, number):
    customer = api.post("/v1/customers").json()["id"]
    details = {"number": number, "exp_month": 12, "exp_year": 2040, "cvc": "123"}
    method = api.post("/v1/payment_methods", json={"type": "card", "card": details}).json()["id"]
    api.post(f"/v1/payment_methods/{method}/attach", data={"customer": customer}).raise_for_status()
    card = Card(rail="stripe", customer=customer, method=method, description="", top_up="tu_card")
    expiry = NOON + timedelta(hours=23)
    return TopUp(id=f"tu_{customer}", kind="refill", card=card, live=False, expires_at=expiry, **COMMON, **PRICE)


def test_a_refill_is_charged_once_and_its_webhook_says_the_same(api, rail):
    refill, webhooks = refill_with(api, "4242424242424242"), []

    async def receive(request):
        webhooks.append((dict(request.headers), await request.body()))
        return Response()

    with in_thread(Starlette(routes=[Route("/", receive, methods=["POST"])])) as url:
        wanted = {"url": url, "secret": SECRET, "events": ["payment_intent.succeeded"]}
        api.post("/_config/webhooks/ours", json=wanted).raise_for_status()
        [paid] = asyncio.run(rail.check(refill, NOON))
        webhook = eventually(lambda: next((each for each in webhooks if refill.id.encode() in each[1]), None))
        api.post("/_config/webhooks/ours", json=wanted | {"events": []}).raise_for_status()
    terms = {"local_amount": 2500, "currency": "USD", "live": False, "stamp": rail.stamper.stamp(refill)}
    assert paid == Paid(top_up=refill.id, payment_id=paid.payment_id, **terms)
    assert asyncio.run(rail.check(refill, NOON)) == asyncio.run(rail.read_webhook(*webhook)) == [paid]


@pytest.mark.parametrize(
    ("number", "code"), [("4000000000000341", "card_declined"), ("4000002760003184", "authentication_required")]
)
def test_a_card_that_cannot_be_charged_fails_the_refill(api, rail, number, code):
    refill = refill_with(api, number)
    for _ in range(2):
        [failed] = asyncio.run(rail.check(refill, NOON))
        assert isinstance(failed, Failed)
        assert failed.reason.startswith(code)


def test_partial_refunds_are_each_made_once(api, rail):
    [paid] = asyncio.run(rail.check(refill_with(api, "4242424242424242"), NOON))
    payment = Payment(id=paid.payment_id, grant=1, entry_id="ent_1", **COMMON, **PRICE)
    wanted = [
        PaymentRefund(local_amount=amount, state="requested", own_id=f"rf_{amount}") for amount in (500, 700, 500)
    ]
    first, second, again = (asyncio.run(rail.refund(payment, refund)) for refund in wanted)
    assert first == again
    assert (second.local_amount, second.state, second.own_id) == (700, "succeeded", "rf_700")
    made = api.get("/v1/refunds", params={"payment_intent": payment.id}).json()["data"]
    assert sorted(refund["amount"] for refund in made) == [500, 700]


def test_an_account_keeps_one_customer_with_its_details(api, rail):
    account = SimpleNamespace(id="acme", name="Acme", email="ada@example.com")
    id = asyncio.run(rail.customer_for(account, None))
    account.email = "bills@example.com"
    assert asyncio.run(rail.customer_for(account, id)) == id
    stored = api.get(f"/v1/customers/{id}").json()
    assert (stored["name"], stored["email"], stored["metadata"]["tillbook_account"]) == ("Acme", account.email, "acme")


def test_a_monthly_invoice_is_read_and_voided(api, rail):
    """It makes invoices only for subscriptions, and cannot finalize one or list its payments."""
    card, invoices = refill_with(api, "4000002760003184").card, StripeInvoices(rail)
    customer, default = card.customer, {"invoice_settings": {"default_payment_method": card.method}}
    api.post(f"/v1/customers/{customer}", json=default).raise_for_status()
    terms = {"amount": 1234, "currency": "usd", "interval": "month", "product": {"name": "Usage"}}
    items = [{"plan": api.post("/v1/plans", json=terms).json()["id"]}]
    api.post("/v1/subscriptions", json={"customer": customer, "items": items}).raise_for_status()
    id = api.get("/v1/invoices", params={"customer": customer}).json()["data"][0]["id"]
    found = asyncio.run(invoices.get(id))
    assert (found.status, found.customer, found.subtotal, found.total) == ("open", customer, 1234, 1234)
    assert asyncio.run(invoices.close(found, SimpleNamespace(state="credited"))).status == "void"
