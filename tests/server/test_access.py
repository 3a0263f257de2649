"""Who may do what."""

import time
from urllib.parse import quote

import pytest

from tests.server.calls import CALLS, ROLES, WITHOUT_A_TOKEN, batch, on_both_databases
from tests.servers import client, serving
from tests.support import MINI, run_sql


@pytest.fixture
def config(outside):
    return outside.config()


def test_the_walk_leaves_out_no_route(api):
    paths = api.get("/openapi.json").json()["paths"]
    described = {op["operationId"]: f"{method.upper()} {path}" for path in paths for method, op in paths[path].items()}
    walked = {name: call.route for name, call in CALLS.items()}
    assert described == walked | {"batch": "POST /v1/batch"} | WITHOUT_A_TOKEN


@pytest.mark.parametrize("who", [*ROLES.values(), "another customer", "unknown", "nobody"])
def test_every_route_singly_and_in_a_batch(server, ledger, outside, who):
    ledger.create_account("rival")
    secrets = {role: ledger.create_token(role, role=role).secret for role in ("admin", "gateway", "read-only")}
    secrets |= {"customer": ledger.create_key("acme").secret, "another customer": ledger.create_key("rival").secret}
    api = client(server, (secrets | {"unknown": "tbt_guess"}).get(who))

    expected, singly, batched = {}, {}, {}
    for name, call in CALLS.items():
        is_allowed = who.removeprefix("another ") in map(ROLES.get, call.who)
        expected[name] = 401 if who not in secrets else 200 if is_allowed else 403
        singly[name] = call.send(api, given := call.given(ledger, outside)).status_code
        given = call.given(ledger, outside) if singly[name] == 200 else given
        answer = api.post("/v1/batch", json={"commands": [{"op": name, **given}]})
        batched[name] = answer.json()["results"][0]["status"] if answer.is_success else answer.status_code
    if who.endswith("customer"):
        expected["my_request"] = 404
    if who == "another customer":
        expected["balance"] = expected["top_up"] = 404
    assert singly == expected
    assert batched == expected


def test_a_key_cannot_tell_another_account_from_none_or_speak_for_another_caller(server, ledger):
    api = client(server, ledger.create_key(ledger.create_account("rival").id).secret)
    real, missing = (api.get(f"/v1/accounts/{id}/balance").text for id in ("acme", "acne"))
    assert real == missing.replace("acne", "acme")
    assert api.get("/v1/accounts/rival/balance?account=acme").status_code == 400
    assert batch(api, {"op": "me", "caller": {"id": "x", "account": "acme"}})[0]["status"] == 400


def test_a_key_sees_its_own_balance_and_limits(server, ledger):
    ledger.set_budget("each", limit=50, window="day", account="acme", per="user")
    ledger.set_budget("bob's", limit=70, window="week", account="acme", user="bob")
    ledger.set_budget("watch-list", limit=60, window="week", account="acme", alert_only=True)
    ledger.charge("acme", amount=20, user="ann")
    me = client(server, ledger.create_key("acme", user="ann").secret).get("/v1/me").json()
    assert (me["key"]["user"], me["key"]["secret"], me["balance"]["available"]) == ("ann", None, 9_999_980)
    assert [(budget.get("id"), budget["limit"], budget["remaining"]) for budget in me["budgets"]] == [(None, 50, 30)]


def test_a_key_sees_its_figures_in_its_accounts_currency(server, ledger):
    ledger.set_currency("acme", "credits", credit_value=10_000)
    ledger.set_budget("cap", limit=1_000_000, window="day", account="acme")
    ledger.charge("acme", amount=200_000)
    ledger.reserve("acme", amount=100_000)
    me = client(server, ledger.create_key("acme").secret).get("/v1/me").json()
    assert [me["balance"][name] for name in ("currency", "local_balance", "local_available")] == ["credits", 980, 970]
    assert [me["budgets"][0][f"local_{name}"] for name in ("limit", "spent", "remaining")] == [100, 20, 70]


def test_a_gateway_is_given_words_for_the_customer_whose_key_was_refused(api, ledger):
    ledger.set_currency("acme", "credits", credit_value=10_000)
    ledger.set_budget("secret-plan", limit=50_000, window="lifetime", account="acme")
    error = api.post("/v1/holds", json={"key": ledger.create_key("acme").secret, "amount": 65_000}).json()["error"]
    words = "A spending limit of 5 credits has 5 credits left, and this call needs 6.5 credits. Ask for a higher limit."
    assert (error["budget"], error["customer_message"]) == ("secret-plan", words)


def test_the_tokens_name_is_the_actor(api, ledger):
    grant = {"amount": 5, "reason": "gift", "actor": "someone else"}
    api.post("/v1/accounts/acme/grants", json=grant)
    batch(api, {"op": "adjust", "account": "acme", **grant})
    assert [entry.actor for entry in ledger.entries("acme")][1:] == ["ops", "ops"]


def test_a_secret_is_shown_once_and_never_stored(api, url):
    first, again = (api.post("/v1/accounts/acme/keys", headers={"idempotency-key": "k"}).json() for _ in range(2))
    assert (again["id"], again["secret"]) == (first["id"], None)
    assert first["secret"] not in str(run_sql(url, "select * from keys")) + api.get("/v1/accounts/acme/keys").text
    assert api.post("/v1/tokens", json={"name": "x", "role": "admin", "secret_hash": "00"}).status_code == 400


@on_both_databases
def test_revocation_reaches_another_server_within_a_second(api, ledger, url, clock):
    token, key = ledger.create_token("edge", role="gateway"), ledger.create_key("acme")
    with serving(url, clock=clock) as second:
        gateway, admin = client(second, token.secret), client(second, ledger.create_token("x", role="admin").secret)

        def statuses():
            presented = admin.post("/v1/holds", json={"key": key.secret, "amount": 1})
            return gateway.get("/v1/me").status_code, presented.status_code

        assert statuses() == (200, 200)
        for id in (token.id, key.id):
            api.delete(f"/v1/keys/{id}")
        time.sleep(1)
        assert statuses() == (401, 401)


def test_a_token_expires(server, ledger, clock):
    api = client(server, ledger.create_token("temp", role="admin", expires_at=clock.after(hours=1)).secret)
    assert api.get("/v1/me").status_code == 200
    clock.advance(hours=1)
    refused = api.get("/v1/me")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert "expired" in refused.text


def test_a_gateway_reserves_by_presenting_a_customers_key(server, ledger):
    gateway = client(server, ledger.create_token("edge", role="gateway").secret)
    key = ledger.create_key("acme", user="ann", models=["openai/*"])
    call = {"key": key.secret, "model": MINI, "input_tokens": 9, "user": "bob"}

    answer = gateway.post("/v1/holds", json=call)
    assert [answer.json()[name] for name in ("account", "user", "key_id")] == ["acme", "ann", key.id]
    assert key.secret not in answer.text
    for change, status in [
        ({"model": "anthropic/claude-sonnet-4-5", "allowed_models": ["anthropic/*"]}, 403),
        ({"account": "rival"}, 404),
        ({"key": "tbk_guess"}, 401),
    ]:
        assert gateway.post("/v1/holds", json=call | change).status_code == status


@on_both_databases
def test_any_id_fits_in_a_path(api):
    for id in ["a/b", "a/balance", "/", "two words", "株式会社", "مرحبا", "a%2Fb", "a+b?c#d", "🙂" * 255]:
        path = quote(id, safe="")
        api.post("/v1/accounts", json={"id": id})
        assert api.get(f"/v1/accounts/{path}").json()["id"] == id
        assert api.put(f"/v1/budgets/{path}", json={"account": id, "limit": 1, "window": "day"}).json()["id"] == id
        assert api.get("/v1/budgets", params={"account": id}).json()["data"][0]["account"] == id


def test_a_path_that_is_not_utf_8_names_no_account(api, ledger):
    ledger.create_account("caf\N{REPLACEMENT CHARACTER}")
    refused = api.get("/v1/accounts/caf%E9")
    assert (refused.status_code, "UTF-8" in refused.text) == (400, True)
