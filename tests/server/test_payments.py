"""Payments as the server shows them to customers, strangers and Prometheus."""

import pytest

from tests.server.calls import batch, on_both_databases
from tests.server.outside import BACK
from tests.server.test_operating import metrics
from tests.servers import client
from tests.support import MINI, chat_response
from tillbook import usd

TOP_UP = {"amount": usd(25), "return_url": BACK}


@pytest.fixture
def config(outside):
    return outside.config()


@pytest.fixture
def customer(server, ledger):
    with client(server, ledger.create_key("acme").secret) as customer:
        yield customer


def test_a_customer_tops_up_and_is_sent_back(server, customer, ledger, outside):
    opened = customer.post("/v1/accounts/acme/topups", json=TOP_UP).json()
    assert opened["url"].startswith(outside.stripe.url)
    outside.stripe.pay(ledger.get_top_up(opened["id"]))
    back = client(server, None).get(f"/pay/{opened['id']}")
    assert (back.status_code, back.headers["location"]) == (303, BACK)
    assert customer.get("/v1/accounts/acme/balance").json()["balance"] == usd(35)


def test_a_customer_tops_up_no_other_account_and_cannot_tell_it_from_none(customer, ledger, outside):
    ledger.create_account("rival")
    real, missing = (customer.post(f"/v1/accounts/{id}/topups", json=TOP_UP) for id in ("rival", "rivet"))
    assert (real.status_code, real.text) == (404, missing.text.replace("rivet", "rival"))
    assert customer.post("/v1/accounts/acme/topups", json=TOP_UP | {"account": "rival"}).status_code == 400
    commands = [{"op": "top_up", **TOP_UP, **whose} for whose in ({}, {"account": "rival"}, {"account": ["acme"]})]
    assert [outcome["status"] for outcome in batch(customer, *commands)] == [404] * 3
    assert (list(ledger.top_ups("rival")), outside.stripe.requests) == ([], [])


def test_no_caller_sets_a_rails_terms(api, customer, outside):
    offer = {"offer": {"rail": "stripe", "decimals": {"USD": 2}, "rate": 1}}
    for caller, command, terms in [
        (customer, {"op": "top_up", **TOP_UP}, offer),
        (customer, {"op": "top_up", **TOP_UP}, {"min_amount": 1}),
        (api, {"op": "save_card", "return_url": BACK}, offer),
        (api, {"op": "set_auto_refill", "threshold": 1, "amount": 1, "monthly_cap": 1}, offer),
        (api, {"op": "pay_out"}, {"min_amount": 1}),
    ]:
        [outcome] = batch(caller, {"account": "acme"} | command | terms)
        assert outcome["error"]["message"] == f"{next(iter(terms))} is not a known argument."
    assert customer.post("/v1/accounts/acme/topups", json=TOP_UP | offer).json()["error"]["field"] == "offer"
    assert outside.stripe.requests == []


def test_a_customer_learns_nothing_of_costs_creators_or_the_saved_card(server, ledger, outside):
    ledger.set_listing("tutor", owner=ledger.create_account("the-owner").id, markup_bps=2000)
    outside.stripe.save_card(page := ledger.save_card("acme", return_url=BACK))
    ledger.check_top_up(page.id)
    key, card = ledger.create_key("acme", app="tutor"), ledger.get_account("acme").card
    ledger.charge(key=key.secret, model=MINI, response=chat_response(), request_id="one")

    customer = client(server, key.secret)
    answers = [customer.get(path) for path in ("/v1/me", "/v1/me/requests/one", "/v1/accounts/acme/balance")]
    answers.append(customer.post("/v1/accounts/acme/topups", json=TOP_UP))
    assert [answer.status_code for answer in answers] == [200] * 4
    told = "".join(answer.text for answer in answers)
    private = ("cost", "margin", "markup", "payee", "earn", "the-owner", card.customer, card.method)
    assert [word for word in private if word in told] == []


def test_odd_requests_without_a_token(server):
    stranger = client(server, None)
    for id, status in {"top_0": 404, "%00": 400, "%E9": 400, "x" * 256: 400, "a%2Fb": 404}.items():
        assert {stranger.request(method, f"/pay/{id}").status_code for method in ("GET", "POST")} == {status}, id
    odd = dict.fromkeys(("stripe-signature", "routable-signature", "routable-signature-timestamp"), b"t=\xff,v1=\xe9")
    for rail, status in {"stripe": 400, "routable": 401, "paypal": 503, "%00": 404}.items():
        for headers, body in [({}, b""), ({}, b"\xff"), (odd, b"{}"), (odd, b"[" * 10_000)]:
            assert stranger.post(f"/webhooks/{rail}", content=body, headers=headers).status_code == status, rail


@on_both_databases
def test_a_waiting_checkout_is_late_only_once_its_check_is_overdue(server, ledger, outside, clock):
    def errands():
        found, names = metrics(server), ("pending_rows", "oldest_age_seconds", "failing_rows")
        return [found[f"tillbook_outbox_{name}", "rail-stripe"] for name in names]

    ledger.top_up("acme", **TOP_UP)
    assert errands() == [1, 0, 0]
    clock.advance(hours=5)
    assert errands() == [1, 5 * 3600 - 60, 0], "no worker has made the check that was due after a minute"
    ledger.run_due()
    assert errands() == [1, 0, 0]

    for outside.stripe.is_down, failing in [(True, 1), (False, 0)]:
        clock.advance(hours=1)
        ledger.run_due()
        assert errands() == [1, 0, failing]
