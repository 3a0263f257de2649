"""What a gateway in any language can rely on."""

import json
import socket

import httpx
import pytest

from tests.server.calls import batch, on_both_databases
from tests.servers import client, serving
from tests.support import MINI, chat_response, eventually
from tillbook import usd

LIMIT = 4 * 2**20


def reserve(api, amount, **terms):
    return api.post("/v1/holds", json={"account": "acme", "amount": amount, **terms})


def refusal(answer):
    error = answer.json()["error"]
    assert (answer.headers["content-type"], bool(error["message"])) == ("application/json", True)
    return answer.status_code, error["code"]


def advice(answer):
    return answer.headers.get("x-should-retry"), answer.headers.get("retry-after")


def test_each_refusal_has_its_status_and_code(api, server, ledger):
    released = ledger.release(ledger.reserve("acme", amount=1).id)
    assert refusal(invalid := reserve(api, 1.5)) == (400, "invalid_request")
    assert refusal(unknown := reserve(api, 1, colour="red")) == (400, "invalid_request")
    assert [answer.json()["error"]["field"] for answer in (invalid, unknown)] == ["amount", "colour"]
    assert refusal(reserve(client(server, None), 1)) == (401, "unauthorized")
    assert refusal(reserve(client(server, ledger.create_key("acme").secret), 1)) == (403, "forbidden")
    assert refusal(api.get("/v1/holds/hold_0")) == refusal(api.get("/v2")) == (404, "not_found")
    assert refusal(api.delete("/v1/holds")) == (405, "invalid_request")
    assert refusal(reserve(api, None, model="openai/none", input_tokens=1)) == (422, "unknown_model")
    assert refusal(api.post(f"/v1/holds/{released.id}/heartbeat")) == (422, "hold_closed")
    ledger.pause("acme")
    assert refusal(reserve(api, 1)) == (403, "account_paused")


def test_a_402_says_whether_to_retry(api, ledger):
    answer = reserve(api, usd(11))
    assert (refusal(answer), advice(answer)) == ((402, "insufficient_credit"), ("false", None))
    assert answer.json()["error"].items() >= {"required": usd(11), "available": usd(10)}.items()
    reserve(api, usd(6))
    assert advice(reserve(api, usd(6))) == ("true", "1")

    ledger.set_budget("cap", limit=usd(7), window="day", account="acme")
    assert advice(answer := reserve(api, usd(2))) == ("true", "1")
    assert refusal(answer) == (402, "budget_exceeded")
    assert answer.json()["error"].items() >= {"budget": "cap", "resets_at": "2026-12-26T00:00:00Z"}.items()
    assert advice(reserve(api, usd(8))) == ("false", None)


def test_a_throttled_call_is_told_how_long_to_wait(api, ledger):
    ledger.set_budget("cap", limit=100, window="day", account="acme")
    ledger.charge("acme", amount=95)
    answer = reserve(api, 1, priority="low")
    assert refusal(answer) == (429, "throttled")
    assert 1 <= int(answer.headers["retry-after"]) <= 60


def test_an_idempotency_key(api):
    def grant(amount, key="clé", **more):
        body = {"amount": amount, "reason": "gift", **more}
        return api.post("/v1/accounts/acme/grants", json=body, headers={"idempotency-key": key.encode()})

    first = grant(5).json()
    assert grant(5).json() == first | {"replayed": True}
    assert grant(5, key="", idempotency_key="clé").json()["id"] == first["id"]
    assert refusal(grant(6)) == (422, "idempotency_conflict")
    assert refusal(grant(5, idempotency_key="another")) == refusal(grant(5, "k" * 256)) == (400, "invalid_request")
    assert api.get("/v1/accounts/acme/balance").json()["balance"] == usd(10) + 5


@on_both_databases
def test_paging(api, ledger):
    for amount in range(1, 12):
        ledger.charge("acme", amount=amount)

    def walk(path, cursor=None):
        page = api.get(path, params={"limit": 5} | ({"cursor": cursor} if cursor else {})).json()
        assert len(page["data"]) <= 5
        return [row["id"] for row in page["data"]] + (walk(path, page["next"]) if page["next"] else [])

    assert walk("/v1/accounts/acme/entries") == [entry.id for entry in ledger.entries("acme")]
    assert walk("/v1/accounts/acme/charges") == [charge.id for charge in ledger.charges("acme")]
    for query in ("limit=0", "limit=1001", "limit=x", "cursor=-1", "cursor=%00", f"cursor={'9' * 30}", "page=2"):
        assert api.get(f"/v1/accounts/acme/entries?{query}").json()["error"]["field"] == query.partition("=")[0]


def test_the_items_of_a_batch_are_independent(api, ledger):
    charge = {"op": "charge", "account": "acme", "amount": 5}
    commands = [charge, charge | {"amount": usd(99)}, {"op": "fly"}, 7, charge | {"account": "none"}, charge]
    for replayed in (False, True):
        results = batch(api, *commands, headers={"idempotency-key": "k" * 255})
        assert [result["status"] for result in results] == [200, 402, 400, 400, 404, 200]
        assert (results[1]["error"]["required"], results[5]["result"]["replayed"]) == (usd(99), replayed)
        assert ledger.balance("acme").balance == usd(10) - 10


def test_the_limit_of_a_batch(api, ledger):
    charge = {"op": "charge", "account": "acme", "amount": 1}
    assert refusal(api.post("/v1/batch", json={"commands": [charge] * 1001})) == (413, "too_large")
    assert refusal(api.post("/v1/batch", json={"commands": charge})) == (400, "invalid_request")
    assert (len(batch(api)), len(batch(api, *[charge] * 1000))) == (0, 1000)
    assert ledger.balance("acme").balance == usd(10) - 1000


@on_both_databases
def test_a_settle_that_need_not_wait_is_booked_in_the_background(api, ledger, url, clock):
    one, two = (reserve(api, usd(1), model=MINI).json()["id"] for _ in range(2))
    prefer = {"prefer": "wait=1, Respond-Async"}
    answer = api.post(f"/v1/holds/{one}/settle", json={"response": chat_response()}, headers=prefer)
    assert (answer.status_code, answer.json()["status"], answer.json()["amount"]) == (202, "pending", 2100)
    assert batch(api, {"op": "settle", "hold_id": two, "amount": 5}, headers=prefer)[0]["status"] == 202
    assert (api.get(f"/v1/charges/{one}").status_code, ledger.balance("acme").held) == (202, usd(2))

    with serving(url, clock=clock, background=True):
        eventually(lambda: ledger.balance("acme").held == 0)
    assert (api.get(f"/v1/charges/{one}").status_code, ledger.balance("acme").balance) == (200, usd(10) - 2105)


@on_both_databases
def test_usage_reports(api, ledger, clock):
    for user in ("ann", "ann", "bob"):
        ledger.charge("acme", amount=10, cost=7, user=user)
        clock.advance(hours=6)

    def report(query, *figures):
        return [[row[name] for name in figures] for row in api.get(f"/v1/usage?{query}").json()["data"]]

    assert report("", "calls", "cost", "amount", "margin") == [[3, 21, 30, 9]]
    for by in ("by=day,user", "by=day&by=user"):
        assert report(by, "day", "user", "amount") == [["2026-12-25", "ann", 20], ["2026-12-26", "bob", 10]]
    assert report("user=ann&since=2026-12-25T14:00:00%2B01:00", "calls") == [[1]]
    for query in ("by=colour", "since=yesterday", "until=2026-12-25T00:00:00"):
        assert api.get(f"/v1/usage?{query}").json()["error"]["field"] == query.partition("=")[0]


@pytest.mark.parametrize("path", ["/v1/holds", "/v1/batch"])
def test_malformed_bodies(api, path):
    huge = b'{"account": "acme", "amount": %s}' % (b"9" * 100_000)
    nested = b'{"metadata": %s}' % (b"[" * 10**5)
    for body in (b"{", b"[]", b"null", b"a=1", b'{"a": "\xff"}', b'{"a": "\\ud800"}', b'{"a": NaN}', huge, nested):
        assert refusal(api.post(path, content=body)) == (400, "invalid_request"), body[:40]


def test_nesting_just_short_of_what_the_parser_refuses(api):
    for depth in (40, 400, *range(900, 1000, 3), 1400, 5000):
        deep = '{"content":' * depth + "1" + "}" * depth
        for path, fields in [
            ("/v1/holds", f'"amount": 1, "metadata": {deep}'),
            ("/v1/holds", f'"model": {deep}, "request": {{}}'),
            ("/v1/holds", f'"model": "{MINI}", "request": {{"messages": [{deep}]}}'),
            ("/v1/records", f'"model": "{MINI}", "response": {{"usage": {deep}}}'),
            ("/v1/records", f'"provider": {deep}, "response": {json.dumps(chat_response())}'),
        ]:
            assert api.post(path, content=f'{{"account": "acme", {fields}}}').status_code < 500, (depth, fields[:60])


def test_the_limit_of_a_body(api):
    body = b'{"account": "acme", "amount": 1}'.ljust(LIMIT)
    assert api.post("/v1/holds", content=body).status_code == api.post("/v1/holds", content=[body]).status_code == 200
    assert refusal(api.post("/v1/holds", content=body + b" ")) == (413, "too_large")


@pytest.mark.parametrize(
    "start",
    [b"content-length: 9999999999\r\n\r\n", b"transfer-encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (LIMIT + 1)],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_is_refused_before_it_ends(api, server, start):
    with socket.create_connection(("127.0.0.1", httpx.URL(server).port), timeout=30) as connection:
        token = api.headers["authorization"].encode()
        connection.sendall(b"POST /v1/batch HTTP/1.1\r\nhost: x\r\nauthorization: %s\r\n%s" % (token, start))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_wrong_method_names_all_the_right_ones(api):
    answer = api.patch("/v1/budgets/x")
    assert (answer.status_code, set(answer.headers["allow"].split(", "))) == (405, {"PUT", "GET", "DELETE", "HEAD"})
