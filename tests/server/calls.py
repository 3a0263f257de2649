"""A good call of every operation, and who may make it. It is written out here, so that it checks the server's table."""

from typing import NamedTuple
from urllib.parse import quote

import pytest

from tests.support import MINI, chat_response

on_both_databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)

ROLES = {"A": "admin", "G": "gateway", "R": "read-only", "C": "customer"}


class Call(NamedTuple):
    who: str
    route: str
    arguments: dict
    """The first is the path's id, if the path has one. A function among them makes a new thing to act on."""

    def given(self, ledger):
        return {name: value(ledger) if callable(value) else value for name, value in self.arguments.items()}

    def send(self, api, arguments):
        (method, path), rest = self.route.split(), dict(arguments)
        if "{id}" in path:
            path = path.format(id=quote(rest.pop(next(iter(rest))), safe=""))
        return api.request(method, path, **{"json" if method in ("POST", "PUT") else "params": rest})


def hold(ledger):
    return ledger.reserve("acme", model=MINI, amount=5).id


def charge(ledger):
    return ledger.record("acme", amount=5).id


def review(ledger):
    billed = ledger.settle(id := hold(ledger), amount=5)
    ledger.release(id)
    return next(item.id for item in ledger.reviews() if item.charge_id == billed.id)


def stored_settle(ledger):
    ledger.settle(id := hold(ledger), amount=5, defer=True)
    return ledger.get_hold(id).settling


def budget(ledger):
    return ledger.set_budget("cap", limit=10**9, window="day", account="acme").id


def key(ledger):
    return ledger.create_key("acme").id


def other_account(ledger):
    return ledger.set_allowance(ledger.create_account("other").id, 5).account


ACME = {"account": "acme"}

CALLS = {
    "reserve": Call("AG", "POST /v1/holds", ACME | {"model": MINI, "input_tokens": 9, "max_output_tokens": 9}),
    "settle": Call("AG", "POST /v1/holds/{id}/settle", {"hold_id": hold, "response": chat_response()}),
    "heartbeat": Call("AG", "POST /v1/holds/{id}/heartbeat", {"hold_id": hold}),
    "release": Call("AG", "POST /v1/holds/{id}/release", {"hold_id": hold}),
    "get_hold": Call("AGR", "GET /v1/holds/{id}", {"hold_id": hold}),
    "charge": Call("AG", "POST /v1/charges", ACME | {"amount": 5}),
    "record": Call("AG", "POST /v1/records", ACME | {"model": MINI, "usage": {"input_tokens": 9}}),
    "get_charge": Call("AGR", "GET /v1/charges/{id}", {"charge_id": charge}),
    "refund": Call("A", "POST /v1/charges/{id}/refunds", {"charge_id": charge, "reason": "outage"}),
    "correct": Call("A", "POST /v1/charges/{id}/corrections", {"charge_id": charge, "amount": 3, "reason": "typo"}),
    "price": Call("AGR", "POST /v1/price", {"model": MINI, "usage": {"input_tokens": 9}}),
    "me": Call("AGRC", "GET /v1/me", {}),
    "my_request": Call("C", "GET /v1/me/requests/{id}", {"id": "never made"}),
    "balance": Call("AGRC", "GET /v1/accounts/{id}/balance", ACME),
    "create_account": Call("A", "POST /v1/accounts", {"id": "new"}),
    "accounts": Call("AR", "GET /v1/accounts", {}),
    "get_account": Call("AR", "GET /v1/accounts/{id}", ACME),
    "set_credit_limit": Call("A", "PUT /v1/accounts/{id}/credit-limit", ACME | {"credit_limit": 5}),
    "set_low_balance": Call("A", "PUT /v1/accounts/{id}/low-balance", ACME | {"low_balance": 5}),
    "pause": Call("A", "POST /v1/accounts/{id}/pause", {"account": other_account}),
    "resume": Call("A", "POST /v1/accounts/{id}/resume", ACME),
    "grant": Call("A", "POST /v1/accounts/{id}/grants", ACME | {"amount": 5, "reason": "gift"}),
    "grants": Call("AR", "GET /v1/accounts/{id}/grants", ACME),
    "adjust": Call("A", "POST /v1/accounts/{id}/adjustments", ACME | {"amount": 5, "reason": "typo"}),
    "set_allowance": Call("A", "PUT /v1/accounts/{id}/allowance", ACME | {"amount": 5}),
    "end_allowance": Call("A", "DELETE /v1/accounts/{id}/allowance", {"account": other_account}),
    "entries": Call("AR", "GET /v1/accounts/{id}/entries", ACME),
    "holds": Call("AGR", "GET /v1/accounts/{id}/holds", ACME),
    "charges": Call("AGR", "GET /v1/accounts/{id}/charges", ACME),
    "create_key": Call("A", "POST /v1/accounts/{id}/keys", ACME),
    "keys": Call("AR", "GET /v1/accounts/{id}/keys", ACME),
    "revoke_key": Call("A", "DELETE /v1/keys/{id}", {"id": key}),
    "create_token": Call("A", "POST /v1/tokens", {"name": "new", "role": "admin"}),
    "tokens": Call("A", "GET /v1/tokens", {}),
    "set_budget": Call("A", "PUT /v1/budgets/{id}", {"id": "all", "limit": 10**15, "window": "week"}),
    "budgets": Call("AGR", "GET /v1/budgets", {}),
    "get_budget": Call("AGR", "GET /v1/budgets/{id}", {"id": budget}),
    "delete_budget": Call("A", "DELETE /v1/budgets/{id}", {"id": budget}),
    "usage": Call("AR", "GET /v1/usage", {"by": ["day", "model"]}),
    "resolve_review": Call("A", "POST /v1/reviews/{id}/resolve", {"review_id": review}),
    "reviews": Call("AR", "GET /v1/reviews", {"include_resolved": True}),
    "retry_outbox": Call("A", "POST /v1/outbox/{id}/retry", {"id": stored_settle}),
    "resolve_outbox": Call("A", "POST /v1/outbox/{id}/resolve", {"id": stored_settle, "action": "charge"}),
    "outbox": Call("AR", "GET /v1/outbox", {}),
    "update_prices": Call("A", "POST /v1/prices/update", {}),
    "run_due": Call("A", "POST /v1/run-due", {}),
    "audit": Call("AR", "GET /v1/audit", {}),
}


def batch(api, *commands, **options):
    answer = api.post("/v1/batch", json={"commands": commands}, **options)
    assert answer.status_code == 200, answer.text
    return answer.json()["results"]
