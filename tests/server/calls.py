"""A good call of every operation, and who may make it. It is written out here, so that it checks the server's table."""

from datetime import timedelta
from typing import NamedTuple
from urllib.parse import quote
from uuid import uuid4

import pytest

from tests.batch_jobs.steps import submitted
from tests.invoices.debtors import invoiced
from tests.server.outside import BACK
from tests.support import MINI, NOON, chat_response
from tillbook import TooManyTopUps, usd
from tillbook.db.records import id_stem
from tillbook.leases.operations import OpenLease

on_both_databases = pytest.mark.parametrize("place", ["sqlite", "postgres"])

ROLES = {"A": "admin", "G": "gateway", "R": "read-only", "C": "customer"}


class Call(NamedTuple):
    who: str
    route: str
    arguments: dict
    """The first is the path's id, if the path has one. A function among them makes a new thing to act on."""

    def given(self, ledger, outside):
        return {name: value(ledger, outside) if callable(value) else value for name, value in self.arguments.items()}

    def send(self, api, arguments):
        (method, path), rest = self.route.split(), dict(arguments)
        if "{id}" in path:
            path = path.format(id=quote(rest.pop(next(iter(rest))), safe=""))
        return api.request(method, path, **{"json" if method in ("POST", "PUT", "PATCH") else "params": rest})


def hold(ledger, outside):
    return ledger.reserve("acme", model=MINI, amount=5).id


def charge(ledger, outside):
    return ledger.record("acme", amount=5).id


def review(ledger, outside):
    billed = ledger.settle(id := hold(ledger, outside), amount=5)
    ledger.release(id)
    return next(item.id for item in ledger.reviews() if item.charge_id == billed.id)


def stored_settle(ledger, outside):
    ledger.settle(id := hold(ledger, outside), amount=5, defer=True)
    return ledger.get_hold(id).settling


def grant(ledger, outside):
    return ledger.grant("acme", 5, reason="gift").sequence


def budget(ledger, outside):
    return ledger.set_budget("cap", limit=10**9, window="day", account="acme").id


def batch_job(ledger, outside):
    return submitted(ledger).id


def batch_id(ledger, outside):
    return f"batch_{uuid4().hex}"


def rate_limit(ledger, outside):
    return ledger.set_rate_limit("fair", account=limited(ledger, outside), concurrent=9).id


def limited(ledger, outside):
    return ledger.create_account("limited").id


def restored_rail(ledger, outside):
    ledger.catch_up_with_rails(restored_to=NOON.replace(year=2020))
    return ledger.resume_refills().rails[0].rail


def key(ledger, outside):
    return ledger.create_key("acme").id


def other_account(ledger, outside):
    return ledger.set_allowance(ledger.create_account("other").id, 5).account


def leaver(ledger, outside):
    return ledger.create_account(uuid4().hex).id


def new_id(ledger, outside):
    return uuid4().hex


def lease_id(ledger, outside):
    return f"hold_{uuid4().hex}"


def lease(ledger, outside):
    request = OpenLease(account="acme", lease_id=lease_id(ledger, outside), amount=50)
    return ledger._loop.run(ledger._async._backend.run(request)).hold.id


def leased_call(ledger, outside):
    return f"hold_{id_stem(NOON)}{uuid4().hex}"


def leased_terms(ledger, outside):
    book = ledger.price_books()[-1].number
    return {"amount": 5, "price_book": book, "markup_bps": 0, "placed_at": NOON.isoformat()}


def checkout(ledger):
    """Acme's, unless fuzzing has opened all that acme may have."""
    try:
        return ledger.top_up("acme", usd(25), currency="USD", return_url=BACK)
    except TooManyTopUps:
        return ledger.top_up(ledger.create_account(uuid4().hex).id, usd(25), return_url=BACK)


def top_up(ledger, outside):
    return checkout(ledger).id


def payment(ledger, outside):
    outside.stripe.pay(opened := checkout(ledger))
    return ledger.check_top_up(opened.id).payment_id


def cardholder(ledger, outside):
    if ledger.create_account("cardholder").card is None:
        outside.stripe.save_card(page := ledger.save_card("cardholder", return_url=BACK))
        ledger.check_top_up(page.id)
    return "cardholder"


def refilling(ledger, outside):
    return ledger.set_auto_refill(cardholder(ledger, outside), **REFILL).account


def yen(ledger, outside):
    return ledger.update_rates()[0].currency


def app(ledger, outside):
    return ledger.set_listing("tutor", owner=ledger.create_account("creator").id, markup_bps=10_000).id


def creator(ledger, outside):
    """With $140 more to be paid, and a bank account at Routable."""
    ledger.grant(ledger.create_account("student").id, usd(400), reason="paid", kind="purchased")
    ledger.record("student", amount=usd(400), app=app(ledger, outside))
    if ledger.get_account("creator").payee is None:
        outside.routable.complete_onboarding(ledger.onboard_creator("creator", **ANN).url)
    return "creator"


def payout(ledger, outside):
    return ledger.pay_out(creator(ledger, outside), usd(1), method="manual", reference=uuid4().hex).id


def earlier_book(ledger, outside):
    if len(ledger.price_books()) == 1:
        ledger.update_prices(download=True)
    return 1


def reporting_provider(ledger, outside):
    (outside.reports / "groq.csv").write_text("provider_request_id,model,input_tokens\nreq_1,llama-3.1-8b-instant,9\n")
    return "groq"


def run_with_differences(ledger, outside):
    return ledger.reconcile(reporting_provider(ledger, outside), ask_first=True).run_id


def plan(ledger, outside):
    return ledger.set_plan(uuid4().hex, price=usd(5), credit=usd(5)).id


def subscriber(ledger, outside):
    account = ledger.create_account(uuid4().hex).id
    return ledger.subscribe(account, plan(ledger, outside), payment_id=uuid4().hex).account


def card_subscriber(ledger, outside):
    account = ledger.create_account(uuid4().hex).id
    before, outside.stripe.clock = outside.stripe.clock, ledger._async._backend._clock
    outside.stripe.complete_checkout(
        ledger.subscribe(account, plan(ledger, outside), rail="stripe", return_url=BACK).url
    )
    ledger.reconcile_rails("stripe")
    outside.stripe.clock = before
    return account


def default_plan(ledger, outside):
    """It returns `dry_run`, so that no account joins."""
    return ledger.set_plan("free", price=0, credit=0, default=True).default


def debtor(ledger, outside):
    return invoiced(ledger, ledger._async._backend._clock, uuid4().hex).account


def last_month(ledger, outside):
    return f"{ledger._async._backend._clock().replace(day=1) - timedelta(days=1):%Y-%m}"


SUBSCRIPTION = "/v1/accounts/{id}/subscription"
REFILL = {"threshold": 0, "amount": usd(20), "monthly_cap": usd(100)}
ANN = {"name": "Ann Lee", "email": "ann@example.com"}
ACME = {"account": "acme"}
LEASED = {"lease_id": lease, "hold_id": leased_call, "terms": leased_terms} | ACME

CALLS = {
    "reserve": Call("AG", "POST /v1/holds", ACME | {"model": MINI, "input_tokens": 9, "max_output_tokens": 9}),
    "settle": Call("AG", "POST /v1/holds/{id}/settle", {"hold_id": hold, "response": chat_response()}),
    "heartbeat": Call("AG", "POST /v1/holds/{id}/heartbeat", {"hold_id": hold}),
    "release": Call("AG", "POST /v1/holds/{id}/release", {"hold_id": hold}),
    "get_hold": Call("AGR", "GET /v1/holds/{id}", {"hold_id": hold}),
    "charge": Call("AG", "POST /v1/charges", ACME | {"amount": 5}),
    "record": Call("AG", "POST /v1/records", ACME | {"model": MINI, "usage": {"input_tokens": 9}}),
    "get_charge": Call("AGR", "GET /v1/charges/{id}", {"charge_id": charge}),
    "explain": Call("AGR", "GET /v1/charges/{id}/explanation", {"charge_id": charge}),
    "refund": Call("A", "POST /v1/charges/{id}/refunds", {"charge_id": charge, "reason": "outage"}),
    "correct": Call("A", "POST /v1/charges/{id}/corrections", {"charge_id": charge, "amount": 3, "reason": "typo"}),
    "price": Call("AGR", "POST /v1/price", {"model": MINI, "usage": {"input_tokens": 9}}),
    "me": Call("AGRC", "GET /v1/me", {}),
    "my_request": Call("C", "GET /v1/me/requests/{id}", {"id": "never made"}),
    "balance": Call("AGRC", "GET /v1/accounts/{id}/balance", ACME),
    "create_account": Call("A", "POST /v1/accounts", {"id": "new"}),
    "update_account": Call("A", "PATCH /v1/accounts/{id}", ACME | {"name": "Acme", "clear": ["email"]}),
    "accounts": Call("AR", "GET /v1/accounts", {}),
    "get_account": Call("AR", "GET /v1/accounts/{id}", ACME),
    "set_credit_limit": Call("A", "PUT /v1/accounts/{id}/credit-limit", ACME | {"credit_limit": 5}),
    "set_low_balance": Call("A", "PUT /v1/accounts/{id}/low-balance", ACME | {"low_balance": 5}),
    "erase_account": Call("A", "POST /v1/accounts/{id}/erase", {"id": leaver, "reason": "asked"}),
    "erase_user": Call("A", "POST /v1/accounts/{id}/erase-user", {"account": leaver, "user": "u", "reason": "asked"}),
    "pause": Call("A", "POST /v1/accounts/{id}/pause", {"account": other_account}),
    "resume": Call("A", "POST /v1/accounts/{id}/resume", ACME),
    "grant": Call("A", "POST /v1/accounts/{id}/grants", ACME | {"amount": 5, "reason": "gift"}),
    "update_grant": Call("A", "PATCH /v1/accounts/{id}/grants", ACME | {"number": grant, "draw_order": 1}),
    "grants": Call("AR", "GET /v1/accounts/{id}/grants", ACME),
    "adjust": Call("A", "POST /v1/accounts/{id}/adjustments", ACME | {"amount": 5, "reason": "typo"}),
    "set_plan": Call("A", "PUT /v1/plans/{id}", {"id": "pro", "price": usd(20), "credit": usd(38)}),
    "apply_plans": Call("A", "PUT /v1/plans", {"plans": {"max": {"price": usd(50), "credit": usd(90)}}}),
    "get_plan": Call("AR", "GET /v1/plans/{id}", {"id": plan}),
    "plans": Call("AR", "GET /v1/plans", {}),
    "retire_plan": Call("A", "POST /v1/plans/{id}/retire", {"id": plan}),
    "move_subscribers": Call("A", "POST /v1/plans/{id}/move-subscribers", {"plan": plan}),
    "enroll_accounts": Call("A", "POST /v1/default-plan/enrollments", {"dry_run": default_plan}),
    "subscribe": Call("A", f"POST {SUBSCRIPTION}", {"account": subscriber, "plan": plan}),
    "change_plan": Call("A", f"PUT {SUBSCRIPTION}", {"account": subscriber, "plan": plan}),
    "quote_plan": Call("A", f"POST {SUBSCRIPTION}/quotes", {"account": subscriber, "plan": plan}),
    "renew": Call("A", f"POST {SUBSCRIPTION}/renewals", {"account": subscriber, "payment_id": new_id}),
    "cancel_subscription": Call("A", f"POST {SUBSCRIPTION}/cancel", {"account": subscriber}),
    "change_plan_card": Call("A", f"POST {SUBSCRIPTION}/card", {"account": card_subscriber, "return_url": BACK}),
    "resume_subscription": Call("A", f"POST {SUBSCRIPTION}/resume", {"account": subscriber}),
    "subscription": Call("AR", f"GET {SUBSCRIPTION}", {"account": subscriber}),
    "invoice": Call("AR", "GET /v1/accounts/{id}/invoice", {"account": debtor}),
    "invoices": Call("AR", "GET /v1/invoices", {}),
    "set_invoicing": Call("A", "PUT /v1/accounts/{id}/invoicing", ACME | {"timezone": "Asia/Tokyo"}),
    "pay_invoice": Call(
        "A", "POST /v1/accounts/{id}/invoice-payments", {"account": debtor, "month": last_month, "payment_id": new_id}
    ),
    "write_off": Call("A", "POST /v1/accounts/{id}/write-offs", {"account": debtor, "reason": "gone"}),
    "set_allowance": Call("A", "PUT /v1/accounts/{id}/allowance", ACME | {"amount": 5}),
    "end_allowance": Call("A", "DELETE /v1/accounts/{id}/allowance", {"account": other_account}),
    "entries": Call("AR", "GET /v1/accounts/{id}/entries", ACME),
    "find_entries": Call("AR", "GET /v1/entries", {"kind": "grant"}),
    "find_calls": Call("AGR", "GET /v1/calls", {"status": "under_way"}),
    "holds": Call("AGR", "GET /v1/accounts/{id}/holds", ACME),
    "charges": Call("AGR", "GET /v1/accounts/{id}/charges", ACME),
    "create_key": Call("A", "POST /v1/accounts/{id}/keys", ACME),
    "keys": Call("AR", "GET /v1/accounts/{id}/keys", ACME),
    "update_key": Call("A", "PATCH /v1/keys/{id}", {"id": key, "name": "laptop"}),
    "revoke_key": Call("A", "DELETE /v1/keys/{id}", {"id": key}),
    "create_token": Call("A", "POST /v1/tokens", {"name": "new", "role": "admin"}),
    "tokens": Call("A", "GET /v1/tokens", {}),
    "batch_jobs": Call("AGR", "GET /v1/batch-jobs", {"account": "acme"}),
    "link_batch": Call("A", "POST /v1/batch-jobs/{id}/link", {"id": batch_job, "provider_batch_id": batch_id}),
    "set_rate_limit": Call("A", "PUT /v1/rate-limits/{id}", {"id": "fair", "account": limited, "concurrent": 9}),
    "rate_limits": Call("AGR", "GET /v1/rate-limits", {"account": limited}),
    "get_rate_limit": Call("AGR", "GET /v1/rate-limits/{id}", {"id": rate_limit, "account": limited}),
    "delete_rate_limit": Call("A", "DELETE /v1/rate-limits/{id}", {"id": rate_limit, "account": limited}),
    "set_budget": Call("A", "PUT /v1/budgets/{id}", {"id": "all", "limit": 10**15, "window": "week"}),
    "budgets": Call("AGR", "GET /v1/budgets", {}),
    "get_budget": Call("AGR", "GET /v1/budgets/{id}", {"id": budget}),
    "delete_budget": Call("A", "DELETE /v1/budgets/{id}", {"id": budget}),
    "top_up": Call("AC", "POST /v1/accounts/{id}/topups", ACME | {"amount": usd(25), "return_url": BACK}),
    "open_lease": Call("AG", "POST /v1/leases", ACME | {"lease_id": lease_id, "amount": 50}),
    "draw": Call("AG", "POST /v1/leases/{id}/draws", LEASED | {"amount": 5}),
    "hold_from_lease": Call("AG", "POST /v1/leases/{id}/holds", LEASED),
    "recalls": Call("AG", "GET /v1/leases/recalls", {}),
    "portal_link": Call("A", "POST /v1/accounts/{id}/portal-links", ACME),
    "top_ups": Call("AR", "GET /v1/accounts/{id}/topups", ACME),
    "get_top_up": Call("AR", "GET /v1/topups/{id}", {"id": top_up}),
    "check_top_up": Call("A", "POST /v1/topups/{id}/check", {"id": top_up}),
    "record_payment": Call("A", "POST /v1/accounts/{id}/payments", ACME | {"amount": usd(5), "payment_id": new_id}),
    "get_payment": Call("AR", "GET /v1/payments/{id}", {"payment_id": payment}),
    "refund_payment": Call(
        "A", "POST /v1/payments/{id}/refunds", {"payment_id": payment, "amount": usd(1), "reason": "unused"}
    ),
    "payments": Call("AR", "GET /v1/accounts/{id}/payments", ACME),
    "save_card": Call("A", "POST /v1/accounts/{id}/card", ACME | {"return_url": BACK}),
    "set_auto_refill": Call("A", "PUT /v1/accounts/{id}/auto-refill", {"account": cardholder} | REFILL),
    "end_auto_refill": Call("A", "DELETE /v1/accounts/{id}/auto-refill", {"account": refilling}),
    "forget_card": Call("A", "DELETE /v1/accounts/{id}/card", ACME),
    "reconcile_rails": Call("A", "POST /v1/rails/reconcile", {}),
    "last_restore": Call("AR", "GET /v1/restore", {}),
    "restored_keys": Call("A", "GET /v1/restore/keys", {}),
    "catch_up_with_rails": Call("A", "POST /v1/restore/catch-up", {}),
    "confirm_rail": Call("A", "POST /v1/restore/confirm", {"rail": restored_rail}),
    "resume_refills": Call("A", "POST /v1/restore/resume-refills", {}),
    "update_rates": Call("A", "POST /v1/rates/update", {}),
    "rates": Call("AGR", "GET /v1/rates", {}),
    "set_currency": Call("A", "PUT /v1/accounts/{id}/currency", ACME | {"currency": yen}),
    "set_listing": Call("A", "PUT /v1/listings/{id}", {"id": "notes", "owner": "acme"}),
    "end_listing": Call("A", "DELETE /v1/listings/{id}", {"id": app}),
    "listings": Call("AR", "GET /v1/listings", {}),
    "onboard_creator": Call("A", "POST /v1/accounts/{id}/onboarding-links", ACME | ANN),
    "pay_out": Call("A", "POST /v1/accounts/{id}/payouts", {"account": creator, "amount": usd(100)}),
    "get_payout": Call("AR", "GET /v1/payouts/{id}", {"id": payout}),
    "cancel_payout": Call("A", "POST /v1/payouts/{id}/cancel", {"id": payout, "reason": "bounced"}),
    "payouts": Call("AR", "GET /v1/accounts/{id}/payouts", {"account": creator}),
    "earnings": Call("AR", "GET /v1/accounts/{id}/earnings", {"account": creator}),
    "usage": Call("AR", "GET /v1/usage", {"by": ["day", "model"]}),
    "resolve_review": Call("A", "POST /v1/reviews/{id}/resolve", {"review_id": review}),
    "review_holds": Call("AR", "GET /v1/reviews/{id}/holds", {"review_id": review}),
    "reviews": Call("AR", "GET /v1/reviews", {"include_resolved": True}),
    "retry_outbox": Call("A", "POST /v1/outbox/{id}/retry", {"id": stored_settle}),
    "resolve_outbox": Call("A", "POST /v1/outbox/{id}/resolve", {"id": stored_settle, "action": "charge"}),
    "changes": Call("AR", "GET /v1/changes", {}),
    "retry_deliveries": Call("A", "POST /v1/deliveries/retry", {}),
    "outbox": Call("AR", "GET /v1/outbox", {}),
    "set_markup": Call("A", "PUT /v1/accounts/{id}/markup", ACME | {"markup_bps": 500, "model": "openai/*"}),
    "open_balance": Call("A", "POST /v1/accounts/{id}/opening-balances", {"account": new_id, "amount": 5}),
    "update_prices": Call("A", "POST /v1/prices/update", {"download": True}),
    "held_prices": Call("AR", "GET /v1/prices/held", {}),
    "price_books": Call("AR", "GET /v1/prices/books", {}),
    "price_changes": Call("AR", "GET /v1/prices/changes", {"price_book": 1}),
    "price_settings": Call("AR", "GET /v1/prices/settings", {}),
    "apply_pricing": Call("A", "PUT /v1/prices/settings", {"pricing": {"aliases": {"own/file": "openai/gpt-4o"}}}),
    "set_default_markup": Call("A", "PUT /v1/prices/markup", {"markup_bps": 500, "model": "mistral/*"}),
    "set_price": Call("A", "PUT /v1/prices/models/{id}", {"model": "own/priced", "prices": {"input_mtok": 5}}),
    "remove_price": Call("A", "DELETE /v1/prices/models/{id}", {"model": "own/priced"}),
    "set_alias": Call("A", "PUT /v1/prices/aliases/{id}", {"name": "own/alias", "model": "openai/gpt-4o"}),
    "remove_alias": Call("A", "DELETE /v1/prices/aliases/{id}", {"name": "own/alias"}),
    "roll_back_prices": Call("A", "POST /v1/prices/rollback", {"to": earlier_book, "everything": True}),
    "reprice": Call("A", "POST /v1/prices/reprice", {"price_book": earlier_book}),
    "reconcile": Call("A", "POST /v1/reconciliations", {"provider": reporting_provider}),
    "differences": Call("AR", "GET /v1/runs/{id}/differences", {"run_id": run_with_differences}),
    "resolve_differences": Call(
        "A", "POST /v1/runs/{id}/differences/resolve", {"run_id": run_with_differences, "book": False}
    ),
    "runs": Call("AR", "GET /v1/runs", {"kind": "reconciliation"}),
    "statement": Call("AR", "GET /v1/statement", ACME | {"timezone": "Asia/Tokyo"}),
    "income": Call("AR", "GET /v1/income", {}),
    "trial_balance": Call("AR", "GET /v1/trial-balance", {}),
    "size": Call("AR", "GET /v1/size", {}),
    "timezone": Call("AR", "GET /v1/timezone", {}),
    "journal": Call("AR", "GET /v1/journal", {"since": "2026-12-01T00:00:00Z"}),
    "calls": Call("AR", "GET /v1/charges", {}),
    "transfers": Call("AR", "GET /v1/transfers", {}),
    "run_due": Call("A", "POST /v1/run-due", {}),
    "audit": Call("AR", "GET /v1/audit", {}),
}

WITHOUT_A_TOKEN = {
    "webhook": "POST /webhooks/{rail}",
    "get_pay_page": "GET /pay/{id}",
    "post_pay_page": "POST /pay/{id}",
}


def batch(api, *commands, **options):
    answer = api.post("/v1/batch", json={"commands": commands}, **options)
    assert answer.status_code == 200, answer.text
    return answer.json()["results"]
