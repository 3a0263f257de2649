import asyncio
import base64
import json
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import pytest
import requests
from eth_utils import is_checksum_address
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.payments.rails.stand_ins.x402 import PAY_TO, X402StandIn, decoded
from tests.servers import in_thread
from tillbook.errors import IdempotencyConflict, InvalidRequest, Outage, Refusal
from tillbook.money.currencies import PAR
from tillbook.payments.rails.x402.rail import X402, Settings
from tillbook.payments.rails.x402.settings import NETWORKS
from tillbook.payments.records.facts import Authorized, Doubt, Failed, Noted, Paid
from tillbook.payments.records.payments import TopUp

TOTAL = 25_500_000
STRANGER = "0x" + "11" * 20
SETTLE = ("POST", "/settle")


class Shop:
    """Serves the rail's page, and keeps in memory what it observes."""

    def __init__(self, facilitator):
        self.facilitator, self.top_ups, self.owners, self.facts = facilitator, {}, {}, []

    def configure(self, **settings):
        self.rail = X402(msgspec.convert(self.facilitator.settings() | settings, Settings), self.url)

    def open(self):
        now, price = datetime.now(UTC), {"amount": 25_000_000, "local_amount": 25_000_000, "local_fee": 500_000}
        top_up = TopUp(
            **price,
            id=f"top_{secrets.token_hex(8)}",
            account="acme",
            rail="x402",
            kind="checkout",
            currency="USDC",
            rate=PAR,
            live=self.rail.is_live,
            created_at=now,
            expires_at=now + X402.open_for,
        )
        return self.store(top_up, state="open", url=asyncio.run(self.rail.open(top_up)).url)

    def store(self, top_up, **changes):
        self.top_ups[top_up.id] = replace(top_up, **changes)
        return self.top_ups[top_up.id]

    def check(self, top_up, minutes=0):
        """Answers with the facts that this brought out."""
        known, now = len(self.facts), datetime.now(UTC) + timedelta(minutes=minutes)
        told = asyncio.run(self.rail.follow(self.top_ups[top_up.id], now, self.observe))
        return self.facts[known:] + told

    async def observe(self, fact):
        top_up = self.top_ups[fact.top_up]
        if isinstance(fact, Noted):
            return self.store(top_up, reference=fact.reference)
        if not isinstance(fact, Authorized):
            self.facts.append(fact)
            return self.store(top_up, state={Paid: "paid", Failed: "failed"}[type(fact)])
        if self.owners.get(fact.payment_id) == top_up.id:
            return replace(top_up, replayed=True)
        if fact.payment_id in self.owners or top_up.state == "pending":
            raise IdempotencyConflict("taken")
        if top_up.is_finished:
            return top_up
        self.owners[fact.payment_id] = top_up.id
        return self.store(top_up, state="pending", reference=fact.reference)

    async def page(self, request):
        try:
            page = await self.rail.visit(self.top_ups[request.path_params["id"]], request.headers, self.observe)
        except (Outage, Refusal) as error:
            return JSONResponse({"error": str(error)}, 503)
        return JSONResponse(page.body, page.status, page.headers)


@contextmanager
def serving(facilitator):
    shop = Shop(facilitator)
    with in_thread(Starlette(routes=[Route("/pay/{id}", shop.page)])) as shop.url:
        shop.configure()
        yield shop


@pytest.fixture(scope="module")
def servers():
    with X402StandIn().running() as facilitator, serving(facilitator) as shop:
        yield facilitator, shop


@pytest.fixture
def facilitator(servers):
    """A new chain and wallet, behind the same servers."""
    facilitator, _ = servers
    facilitator.reset()
    yield facilitator
    assert facilitator.violations == []


@pytest.fixture
def shop(servers, facilitator):
    _, shop = servers
    shop.__init__(facilitator)
    shop.configure()
    return shop


def encoded(payment):
    return base64.b64encode(json.dumps(payment).encode()).decode()


def altered(signature, **fields):
    payment = decoded(signature)
    payment["payload"]["authorization"] |= fields
    return encoded(payment)


def paid(top_up, payment_id, live=False):
    return Paid(top_up=top_up.id, payment_id=payment_id, local_amount=TOTAL, currency="USDC", live=live)


@pytest.mark.parametrize(("network", "live"), [("base", True), ("base-sepolia", False)])
def test_the_official_client_pays_by_itself_and_only_once(network, live):
    from x402.http.clients import x402_requests

    with X402StandIn(network).running() as facilitator, serving(facilitator) as shop:
        top_up = shop.open()
        with x402_requests(facilitator.client) as session:
            session.trust_env = False
            first, second = session.get(top_up.url), session.get(top_up.url)
        assert (first.status_code, second.status_code) == (200, 200)
        assert first.json() == second.json() == {"top_up": top_up.id, "state": "paid"}
        assert len(decoded(first.headers["PAYMENT-RESPONSE"])["transaction"]) == 66
        assert shop.facts == [paid(top_up, *shop.owners, live)]
        assert (facilitator.received, shop.rail.is_live) == (TOTAL, live)


def test_an_authorization_is_bound_before_it_is_settled(shop, facilitator):
    top_up, states = shop.open(), {}
    facilitator.before = lambda method, path: states.update({path: shop.top_ups[top_up.id].state})
    paying = facilitator.pay(top_up)
    assert states == {"/verify": "open", "/settle": "pending"}
    assert shop.facts == [paid(top_up, paying.payment_id)]


def test_twin_requests_settle_once_and_none_is_asked_to_pay_again(shop, facilitator):
    signature = facilitator.sign(top_up := shop.open())
    with ThreadPoolExecutor(6) as pool:
        statuses = set(pool.map(lambda _: facilitator.visit(top_up, signature).status_code, range(6)))
    assert {200} <= statuses <= {200, 202, 409}
    assert facilitator.visit(top_up, signature).status_code == 200
    assert (facilitator.requests.count(SETTLE), facilitator.received) == (1, TOTAL)


@pytest.mark.parametrize(("meanwhile", "status"), [("authorized", 202), ("failed", 410)])
def test_what_happened_to_the_top_up_during_verification_holds(shop, facilitator, meanwhile, status):
    signature = facilitator.sign(top_up := shop.open())

    def overtake(method, path):
        shop.store(top_up, state="failed" if meanwhile == "failed" else "pending")
        if meanwhile == "authorized":
            shop.owners[facilitator.payment_id(signature)] = top_up.id

    facilitator.before = overtake
    assert facilitator.visit(top_up, signature).status_code == status
    assert SETTLE not in facilitator.requests


@pytest.mark.parametrize("is_settled", [True, False])
def test_an_authorization_pays_for_no_second_top_up_in_any_letter_case(shop, facilitator, is_settled):
    first, second = shop.open(), shop.open()
    signature = facilitator.sign(first)
    facilitator.before = lambda *request: 503 if request == SETTLE and not is_settled else None
    facilitator.visit(first, signature)
    nonce = decoded(signature)["payload"]["authorization"]["nonce"]
    respelled = altered(signature, nonce="0x" + nonce[2:].upper(), **{"from": facilitator.payer})
    assert facilitator.visit(second, respelled).status_code == 409
    assert (shop.top_ups[second.id].state, facilitator.requests.count(SETTLE)) == ("open", 1)


@pytest.mark.parametrize(
    ("terms", "complaint"),
    [
        ({"amount": str(TOTAL - 1)}, "another amount"),
        ({"amount": str(TOTAL + 1)}, "another amount"),
        ({"pay_to": STRANGER}, "another address"),
        ({"max_timeout_seconds": 3700}, "within 3600 seconds"),
        ({"max_timeout_seconds": -60}, "valid_before"),
        ({"extra": {"name": "Play money", "version": "2"}}, "signature"),
    ],
)
def test_a_payment_on_the_clients_own_terms_is_refused(shop, facilitator, terms, complaint):
    top_up = shop.open()
    answer = facilitator.visit(top_up, facilitator.sign(top_up, **terms))
    assert answer.status_code == 402
    assert complaint in decoded(answer.headers["PAYMENT-REQUIRED"])["error"]
    assert (shop.top_ups[top_up.id], facilitator.received) == (top_up, 0)


@pytest.mark.parametrize("status", [200, 400, 402])
def test_an_empty_wallet_may_try_again(shop, facilitator, status):
    top_up, facilitator.refusal_status = shop.open(), status
    facilitator.chain.balances.clear()
    assert "insufficient_balance" in facilitator.visit(top_up, facilitator.sign(top_up)).json()["error"]
    facilitator.chain.balances[facilitator.payer] = TOTAL
    paying = facilitator.pay(top_up)
    assert shop.facts == [paid(top_up, paying.payment_id)]


def test_a_malformed_payment_never_reaches_the_facilitator(shop, facilitator, request):
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)  # As in a real server: importing the EVM packages raised it.
    good = facilitator.sign(top_up := shop.open())
    for header, complaint in [
        ("not base64!", "base64 data"),
        ("é", "ASCII"),
        (encoded([]), "Expected `object`"),
        (encoded(decoded(good) | {"x402Version": 1}), "x402Version"),
        (encoded(decoded(good) | {"padding": "x" * 13_000}), "more than 16384"),
        (base64.b64encode(b'{"x":' + b"[" * 12_000).decode(), "recursion"),
        (altered(good, nonce="0x01"), "nonce"),
        (altered(good, to=STRANGER + "\n"), "authorization.to"),
        (altered(good, value="25_500_000"), "value"),
        (altered(good, validBefore="9" * 5000), "validBefore"),
    ]:
        answer = facilitator.visit(top_up, header)
        assert (answer.status_code, complaint in answer.json()["error"]) == (400, True), answer.text
    assert facilitator.requests == []


def test_only_the_signed_part_of_a_payment_is_passed_on(shop, facilitator):
    payment = decoded(facilitator.sign(top_up := shop.open()))
    payment["payload"]["permit2Authorization"] = payment["extensions"] = {"smuggled": "1"}
    payment["accepted"] = {"asset": "smuggled"}
    assert facilitator.visit(top_up, encoded(payment)).status_code == 200
    assert "smuggled" not in shop.top_ups[top_up.id].reference


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"state": "paid"}, 200),
        ({"state": "pending"}, 202),
        ({"state": "review"}, 202),
        ({"state": "failed"}, 410),
        ({"expires_at": datetime(2020, 1, 1, tzinfo=UTC)}, 410),
    ],
)
def test_only_an_open_top_up_takes_or_asks_for_a_payment(shop, facilitator, changes, status):
    signature = facilitator.sign(top_up := shop.open())
    shop.store(top_up, **changes)
    assert [facilitator.visit(top_up, header).status_code for header in (None, signature)] == [status, status]
    assert facilitator.requests == []


def test_the_first_settle_can_fail_for_good(shop, facilitator):
    signature = facilitator.sign(top_up := shop.open())
    facilitator.after = lambda method, path: facilitator.chain.balances.clear()
    answer = facilitator.visit(top_up, signature)
    assert (answer.status_code, decoded(answer.headers["PAYMENT-RESPONSE"])["success"]) == (410, False)
    assert shop.facts == [Failed(top_up=top_up.id, reason="invalid_exact_evm_insufficient_balance")]


def test_a_settle_that_never_arrived_is_sent_again_on_its_own_terms(shop, facilitator):
    top_up = shop.open()
    assert shop.check(top_up) == []
    facilitator.before = lambda *request: 503 if request == SETTLE else None
    paying = facilitator.pay(top_up)
    with pytest.raises(Outage):
        shop.check(top_up)
    facilitator.before = lambda *request: None
    shop.configure(pay_to=STRANGER, network="base")
    assert shop.check(top_up) == [paid(top_up, paying.payment_id)]
    assert facilitator.received == TOTAL


def test_a_slow_transfer_is_paid_once_it_is_confirmed(shop, facilitator):
    top_up, facilitator.chain.is_slow = shop.open(), True
    paying = facilitator.pay(top_up)
    assert shop.facts == shop.check(top_up) == []
    facilitator.chain.is_slow = False
    assert shop.check(top_up, minutes=6) == [paid(top_up, paying.payment_id)]
    assert facilitator.received == TOTAL


@pytest.mark.parametrize("mishap", ["lost answer", "lost hash", "spent by another"])
def test_money_that_may_have_arrived_is_left_to_a_person(shop, facilitator, mishap):
    signature = facilitator.sign(top_up := shop.open())
    nonce = bytes.fromhex(decoded(signature)["payload"]["authorization"]["nonce"][2:])
    if mishap == "lost answer":
        facilitator.lose_next_answer(*SETTLE)
    elif mishap == "lost hash":
        facilitator.chain.drops_connection = True
    else:
        facilitator.after = lambda method, path: facilitator.chain.spent.add((facilitator.payer, nonce))
    assert [facilitator.visit(top_up, signature).status_code for _ in range(2)] == [202, 202]
    assert shop.facts == shop.check(top_up, minutes=4) == []
    [doubt] = shop.check(top_up, minutes=6)
    assert doubt == Doubt(top_up=top_up.id, payment_id=facilitator.payment_id(signature), message=doubt.message)
    assert "nonce_already_used" in doubt.message


def test_no_later_refusal_or_outage_fails_a_top_up(shop, facilitator):
    top_up = shop.open()
    facilitator.before = lambda *request: 401 if request == SETTLE else None
    facilitator.pay(top_up)
    facilitator.before = lambda *request: None
    facilitator.chain.balances.clear()
    assert shop.facts == shop.check(top_up) == []
    facilitator.is_down = True
    assert [type(fact) for fact in shop.check(top_up, minutes=6)] == [Doubt]


def test_a_wrong_token_binds_nothing(shop, facilitator):
    shop.configure(facilitator_token="wrong")
    top_up = shop.open()
    assert facilitator.visit(top_up, facilitator.sign(top_up)).json() == {"error": "The x402 facilitator answered 401."}
    assert shop.owners == {}


def test_settings(shop, facilitator):
    offer = asyncio.run(shop.rail.offer())
    assert (offer.rate, offer.min_amount, offer.decimals) == (PAR, 10_000, {"USDC": 6})
    with pytest.raises(InvalidRequest, match="public_url"):
        X402(shop.rail.settings, None)
    for name, value in [("pay_to", "0x123"), ("network", "ethereum"), ("facilitator_token", "a b"), ("rpc_url", "x")]:
        with pytest.raises(msgspec.ValidationError, match=name):
            shop.configure(**{name: value})


def test_a_mistyped_address_is_refused_by_its_checksum(shop):
    for address in (PAY_TO, PAY_TO.lower(), f"0x{PAY_TO[2:].upper()}", *(each.usdc for each in NETWORKS.values())):
        shop.configure(pay_to=address)
    for mistyped in (PAY_TO.replace("96", "69"), PAY_TO[:-1] + "c", PAY_TO[:-1] + "D"):
        assert not is_checksum_address(mistyped)
        with pytest.raises(msgspec.ValidationError, match="pay_to is mistyped"):
            shop.configure(pay_to=mistyped)


def test_the_stand_in_notices_a_misspelt_field(shop, facilitator):
    payment = decoded(facilitator.sign(shop.open()))
    body = {"x402Version": 2, "paymentPayload": payment, "payment_requirements": payment["accepted"]}
    with requests.Session() as session:
        session.trust_env = False
        token = facilitator.settings()["facilitator_token"]
        session.post(f"{facilitator.url}/verify", json=body, headers={"authorization": f"Bearer {token}"})
    assert "not a VerifyRequest" in facilitator.violations.pop()
