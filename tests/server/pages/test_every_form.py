"""Each form is found on its page, filled in, and sent three times."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.server.pages.browser import operator, routes_of
from tests.server.pages.world import MARKUP
from tests.support import eventually
from tillbook import usd
from tillbook.server.console.site import Console
from tillbook.server.portal.site import Portal
from tillbook.web.kit import site
from tillbook.web.kit.formats import link

on_both_databases = pytest.mark.parametrize("world", ["sqlite", "postgres"], indirect=True)


class Case(NamedTuple):
    """Its functions take the world and an account with $100."""

    outcome: Callable
    expected: object
    typed: dict = {}  # noqa: RUF012
    prepare: Callable = lambda w, a: a
    """Answers with the id for the route."""
    button_on: str | None = None
    """The page that has it, if it has no page of its own."""
    mistake: tuple[str, str, str] | None = None
    """A field, a wrong value, and part of the refusal."""
    query: Callable = lambda w, a: {}
    asks: bool = False
    """It has a second step, which says what will happen."""


def balance(w, a):
    return w.balance(a)


def setting(*names):
    return lambda w, a: tuple(getattr(w.ledger.get_account(a), name) for name in names)


def keys(w, a):
    return [(key.name, bool(key.revoked_at)) for key in w.ledger.keys(a)]


def budgets(w, a):
    return [(budget.limit, budget.window) for budget in w.ledger.budgets(a)]


def payouts(w, a):
    return [(payout.amount, payout.method) for payout in w.ledger.payouts(a)]


def top_ups(w, a):
    return [(top_up.kind, top_up.amount, top_up.state) for top_up in w.ledger.top_ups(a)]


def refill(w, a):
    found = w.ledger.get_account(a).auto_refill
    return found and found.enabled and (found.threshold, found.amount, found.monthly_cap)


def a_key(w, a):
    return w.ledger.create_key(a, name="k").id


def a_budget(prefix):
    return lambda w, a: w.ledger.set_budget(prefix + a, account=a, limit=1, window="day").id


def an_earlier_book(w, a):
    w.prices("earlier", 1)
    return w.prices("earlier", 1.1).price_book - 1


def subscription(*names):
    return lambda w, a: tuple(getattr(w.ledger.subscription(a), name) for name in names)


def subscribed(w, a):
    return w.subscribe(a, w.plan(per_seat=True), seats=3)


def canceled(w, a):
    return w.ledger.cancel_subscription(subscribed(w, a)).account


def canceled_and_waiting(w, a):
    return w.ledger.change_plan(canceled(w, a), w.plan(99)).account


def own_plan(**more):
    return lambda w, a: {"plan": w.ledger.subscription(a).plan, **more}


def a_plan(w, a):
    """It has the account's id, and is at its second price."""
    w.ledger.set_plan(a, price=usd(5), credit=0)
    return w.ledger.set_plan(a, price=usd(6), credit=0).id


WHY = {"reason": MARKUP}
ACCOUNT = "/console/accounts/{id}"
CASES = {
    "/console/new-account": Case(
        lambda w, a: [account.credit_limit for account in w.ledger.accounts() if account.id == ".."],
        ["unlimited"],
        {"id": "..", "credit_limit": "Unlimited"},
        mistake=("credit_limit", "-1", "at least $0.00"),
    ),
    f"{ACCOUNT}/pay-invoice": Case(
        lambda w, a: w.balance(f"{a}+"),
        -usd(6),
        {"amount": "4", "payment_id": f"wire {MARKUP}"},
        prepare=lambda w, a: w.invoice(f"{a}+").account,
        mistake=("amount", "4.001", "whole number of cents"),
        asks=True,
    ),
    f"{ACCOUNT}/write-off": Case(
        lambda w, a: w.balance(f"{a}+"), 0, WHY, prepare=lambda w, a: w.invoice(f"{a}+").account, asks=True
    ),
    f"{ACCOUNT}/erase": Case(lambda w, a: bool(w.ledger.get_account(a).erased_at), True, WHY, asks=True),
    f"{ACCOUNT}/erase-user": Case(
        keys,
        [],
        {"user": MARKUP, **WHY},
        prepare=lambda w, a: w.ledger.create_key(a, user=MARKUP).account,
        mistake=("user", "x" * 256, "255"),
        asks=True,
    ),
    f"{ACCOUNT}/invoicing": Case(
        lambda w, a: w.ledger.get_account(a).invoicing.timezone,
        "Asia/Tokyo",
        {"timezone": "Asia/Tokyo"},
        mistake=("timezone", "Tokyo", "IANA"),
    ),
    f"{ACCOUNT}/grant": Case(
        balance,
        usd("1100.50"),
        {"amount": " $1,000.50", "kind": "purchased", "payment_id": "by hand", "expires_at": "2030-01-01", **WHY},
        mistake=("payment_id", "", "needs its payment's id"),
        asks=True,
    ),
    f"{ACCOUNT}/adjust": Case(
        balance, usd(95), {"amount": "-5", **WHY}, mistake=("amount", "1,5", "ambiguous"), asks=True
    ),
    f"{ACCOUNT}/pause": Case(lambda w, a: w.ledger.get_account(a).paused, True),
    f"{ACCOUNT}/resume": Case(
        lambda w, a: w.ledger.get_account(a).paused, False, {}, lambda w, a: w.ledger.pause(a).id, ACCOUNT
    ),
    f"{ACCOUNT}/new-key": Case(keys, [(MARKUP, False)], {"name": MARKUP}, mistake=("name", "x" * 256, "255")),
    "/console/keys/{id}/revoke": Case(keys, [("k", True)], prepare=a_key),
    f"{ACCOUNT}/new-budget": Case(
        lambda w, a: [(budget.limit, budget.window, budget.model) for budget in w.ledger.budgets(a)],
        [(usd(5), "week", "openai/*")],
        {"id": MARKUP, "limit": "5", "window": "week", "per": "user", "model": "OpenAI/*"},
        mistake=("id", "portal:mine", "the customer can delete"),
        asks=True,
    ),
    "/console/budgets/{id}/delete": Case(budgets, [], prepare=a_budget(""), query=lambda w, a: {"account": a}),
    f"{ACCOUNT}/new-rate-limit": Case(
        lambda w, a: [(limit.tokens_per_minute, limit.concurrent, limit.per) for limit in w.ledger.rate_limits(a)],
        [(100_000, None, "user")],
        {"id": MARKUP, "tokens_per_minute": "100,000", "per": "user"},
        mistake=("tokens_per_minute", "1,5", "whole number"),
        asks=True,
    ),
    "/console/rate-limits/{id}/delete": Case(
        lambda w, a: list(w.ledger.rate_limits(a)),
        [],
        prepare=lambda w, a: w.ledger.set_rate_limit("fair", account=a, concurrent=1).id,
        query=lambda w, a: {"account": a},
    ),
    "/console/payments/{id}/refund": Case(
        lambda w, a: (w.balance(a), len(w.stripe.refunds(next(w.ledger.payments(a)).id))),
        (usd(117), 1),
        {"amount": "3", **WHY},
        lambda w, a: w.payment(a),
        mistake=("amount", "-21", "above $0.00"),
        asks=True,
    ),
    f"{ACCOUNT}/pay-out": Case(
        payouts,
        [(usd(2), "routable")],
        {"amount": "2", "reference": " "},
        lambda w, a: w.bank(a) or a,
        mistake=("amount", "50", "available"),
        asks=True,
    ),
    "/console/charges/{id}/correct": Case(
        balance,
        usd(98),
        {"amount": "2", **WHY},
        lambda w, a: w.ledger.charge(a, amount=usd(5)).id,
        mistake=("amount", "-2", "at least $0.00"),
        asks=True,
    ),
    "/console/charges/{id}/release": Case(
        lambda w, a: w.ledger.balance(a).available, usd(100), prepare=lambda w, a: w.ledger.reserve(a, amount=usd(5)).id
    ),
    "/console/charges/{id}/refund": Case(
        balance,
        usd(96),
        {"amount": "1", **WHY},
        lambda w, a: w.ledger.charge(a, amount=usd(5)).id,
        asks=True,
        mistake=("reason", "", "“Reason” is required"),
    ),
    "/console/prices/{id}/restore": Case(
        lambda w, a: sum(book.source.startswith("rollback") for book in w.ledger.price_books()), 1, {}, an_earlier_book
    ),
    f"{ACCOUNT}/details": Case(
        lambda w, a: (w.ledger.get_account(a).name, w.ledger.get_account(a).email),
        (MARKUP, None),
        {"name": MARKUP, "email": ""},
        lambda w, a: w.ledger.update_account(a, email="a@example.com").id,
        mistake=("email", "nobody", "email"),
    ),
    f"{ACCOUNT}/limits": Case(
        setting("credit_limit", "low_balance"),
        (usd(50), usd(2)),
        {"credit_limit": "50", "low_balance": "2"},
        mistake=("low_balance", "-1", "at least $0.00"),
        asks=True,
    ),
    f"{ACCOUNT}/currency": Case(
        setting("currency", "credit_value"),
        (MARKUP, 1000),
        {"currency": "credits", "credit_name": MARKUP, "credit_value": "0.001"},
        mistake=("credit_value", "1001", "at most $1,000.00"),
        asks=True,
    ),
    f"{ACCOUNT}/new-markup": Case(
        setting("markups"), ({"*": 1250},), {"markup_bps": "12.5"}, mistake=("markup_bps", "x", "percentage"), asks=True
    ),
    f"{ACCOUNT}/markup": Case(
        setting("markups"),
        ({},),
        {"markup_bps": ""},
        lambda w, a: w.ledger.set_markup(a, 5).id,
        query=lambda w, a: {"model": "*"},
        asks=True,
    ),
    f"{ACCOUNT}/allowance": Case(balance, usd(103), {"amount": "3"}, mistake=("amount", "0", "above $0.00"), asks=True),
    f"{ACCOUNT}/end-allowance": Case(
        setting("allowance"), (None,), prepare=lambda w, a: w.ledger.set_allowance(a, 5).account
    ),
    f"{ACCOUNT}/edit-grant": Case(
        lambda w, a: [(grant.expires_at and grant.expires_at.year, grant.draw_order) for grant in w.ledger.grants(a)],
        [(2030, -2)],
        {"expires_at": "2030-01-01", "draw_order": "-2"},
        mistake=("expires_at", "soon", "must be a day"),
        query=lambda w, a: {"number": w.ledger.grants(a)[0].number},
        asks=True,
    ),
    f"{ACCOUNT}/auto-refill": Case(
        refill, (usd(5), usd(20), usd(50)), {"amount": "20"}, lambda w, a: w.refill(a) or a, asks=True
    ),
    f"{ACCOUNT}/end-auto-refill": Case(refill, False, prepare=lambda w, a: w.refill(a) or a),
    f"{ACCOUNT}/forget-card": Case(setting("card"), (None,), prepare=lambda w, a: w.card(a) or a),
    "/console/keys/{id}/edit": Case(
        lambda w, a: [(key.name, key.user, key.models) for key in w.ledger.keys(a)],
        [(None, MARKUP, ("openai/*",))],
        {"name": "", "user": MARKUP, "models": "openai/*", "expires_at": ""},
        a_key,
        mistake=("expires_at", "soon", "must be a day"),
        asks=True,
    ),
    "/console/new-token": Case(
        lambda w, a: [token.role for token in w.ledger.tokens() if token.name == MARKUP],
        ["gateway"],
        {"name": MARKUP, "role": "gateway"},
        mistake=("name", "", "“Name” is required"),
    ),
    "/console/budgets/{id}/edit": Case(
        budgets,
        [(usd(9), "day")],
        {"limit": "9", "notify_at": "50%"},
        a_budget(""),
        mistake=("notify_at", "50, 2000", "“Alert at” must be"),
        query=lambda w, a: {"account": a},
    ),
    "/console/new-budget": Case(
        lambda w, a: [(budget.id, budget.feature) for budget in w.ledger.budgets()],
        [("everyone", "rare")],
        {"id": "everyone", "limit": "5", "feature": "rare", "timezone": "UTC"},
        mistake=("timezone", "Tokyo", "“Time zone” must be"),
        asks=True,
    ),
    "/console/rate-limits/{id}/edit": Case(
        lambda w, a: [(limit.concurrent, limit.user) for limit in w.ledger.rate_limits(a)],
        [(2, "ann")],
        {"concurrent": "2", "per": ""},
        lambda w, a: w.ledger.set_rate_limit("fair", account=a, concurrent=5, user="ann").id,
        mistake=("per", "key", "only one of “Applies to”"),
        query=lambda w, a: {"account": a},
        asks=True,
    ),
    "/console/new-rate-limit": Case(
        lambda w, a: [limit.concurrent for limit in w.ledger.rate_limits()],
        [900],
        {"id": "everyone", "concurrent": "900"},
        mistake=("concurrent", "", "at least one of “Requests a minute”"),
        asks=True,
    ),
    "/console/new-plan": Case(
        lambda w, a: [(plan.price, plan.credit, plan.self_serve) for plan in w.ledger.plans() if plan.id == ".."],
        [(usd(20), usd(38), True)],
        {"id": "..", "price": "$20", "credit": "38", "self_serve": "yes", "budgets": "5 per=user"},
        mistake=("budgets", "5 a day", "like 5 window=day"),
    ),
    "/console/plans/{id}/edit": Case(
        lambda w, a: (w.ledger.get_plan(a).version, w.ledger.get_plan(a).markup_bps),
        (3, 1250),
        {"price": "7", "markup_bps": "12.5%"},
        a_plan,
        mistake=("price", "-7", "at least $0.00"),
    ),
    "/console/plans/{id}/retire": Case(lambda w, a: w.ledger.get_plan(a).retired, True, prepare=a_plan),
    "/console/plans/{id}/move": Case(lambda w, a: bool(w.ledger.get_plan(a).moved_to), True, prepare=a_plan),
    f"{ACCOUNT}/plan/change": Case(
        lambda w, a: (w.ledger.subscription(a).seats, w.balance(a)),
        (5, usd(180)),
        {"payment_id": "five seats", "amount": "16"},
        subscribed,
        query=own_plan(seats=5),
    ),
    f"{ACCOUNT}/plan/renew": Case(
        subscription("prepaid"),
        (usd(24),),
        {"payment_id": MARKUP, "amount": "24"},
        subscribed,
        mistake=("payment_id", "", "required"),
    ),
    f"{ACCOUNT}/plan/cancel": Case(subscription("is_canceled", "state"), (True, "active"), prepare=subscribed),
    f"{ACCOUNT}/plan/resume": Case(subscription("is_canceled"), (False,), {}, canceled),
    f"{ACCOUNT}/plan/withdraw": Case(subscription("is_canceled", "amount_due"), (True, None), {}, canceled_and_waiting),
    "/portal/plan/withdraw": Case(
        subscription("is_canceled", "amount_due"), (True, None), {}, canceled_and_waiting, "/portal/plan"
    ),
    "/portal/plan/change": Case(subscription("seats", "next_seats"), (3, 2), {}, subscribed, query=own_plan(seats=2)),
    "/portal/plan/cancel": Case(subscription("is_canceled", "state"), (True, "active"), prepare=subscribed),
    "/portal/plan/resume": Case(subscription("is_canceled"), (False,), {}, canceled, "/portal/plan"),
    "/portal/new-key": Case(keys, [(MARKUP, False)], {"name": MARKUP}, mistake=("name", "x" * 256, "255")),
    "/portal/keys/{id}/revoke": Case(keys, [("k", True)], prepare=a_key),
    "/portal/new-budget": Case(
        budgets,
        [(usd(5), "day")],
        {"limit": "5", "window": "day"},
        mistake=("limit", "0.0000001", "above zero"),
        asks=True,
    ),
    "/portal/budgets/{id}/edit": Case(budgets, [(usd(5), "day")], {"limit": "5"}, a_budget("portal:"), asks=True),
    "/portal/keys/{id}/edit": Case(
        lambda w, a: keys(w, a) + budgets(w, a),
        [(MARKUP, False), (usd(5), "month")],
        {"name": MARKUP, "limit": "5"},
        a_key,
        asks=True,
    ),
    "/portal/budgets/{id}/delete": Case(budgets, [], {}, a_budget("portal:")),
    "/portal/top-up": Case(
        top_ups, [("checkout", usd(25), "open")], {"amount": "25"}, mistake=("amount", "0.50", "from $1.00")
    ),
    "/portal/card": Case(top_ups, [("card", 0, "open")], button_on="/portal/billing"),
    "/portal/card/forget": Case(lambda w, a: w.ledger.get_account(a).card, None, {}, lambda w, a: w.card(a)),
    "/portal/auto-refill": Case(
        refill,
        (usd(1), usd(20), usd(40)),
        {"threshold": "1", "amount": "20", "monthly_cap": "40"},
        lambda w, a: w.card(a),
        mistake=("monthly_cap", "19", "One refill charges $20.00"),
        asks=True,
    ),
    "/portal/auto-refill/end": Case(refill, False, {}, lambda w, a: w.refill(a)),
    "/portal/pay-out": Case(
        payouts,
        [(usd(2), "credit")],
        {"amount": "2", "method": "credit"},
        lambda w, a: w.earnings(a),
        mistake=("amount", "50", "available"),
        asks=True,
    ),
    "/portal/bank-account": Case(
        lambda w, a: sum(MARKUP in company.values() for company in w.routable.companies),
        1,
        {"name": MARKUP, "email": "a@example.com", "kind": "business", "country": "de"},
        lambda w, a: w.earnings(a),
        mistake=("country", "USA", "two letters"),
    ),
}

TESTED_BY_NAME = {
    *("/console/payouts/{id}/cancel", "/portal/payouts/{id}/cancel"),
    *("/console/new-listing", "/console/listings/{id}/edit", "/console/listings/{id}/end"),
    *("/console/upload-bill", "/console/exchange-rates/update"),
    *(f"/console/reconciliation/{{id}}/{deed}" for deed in ("book", "book-unseen", "dismiss")),
    *(f"/console/prices/{deed}" for deed in ("edit", "remove", "reprice", "markup", "alias", "apply", "update")),
    *("/console/review/{id}/resolve", "/console/outbox/{id}/retry", "/console/outbox/{id}/resolve"),
    *("/console/review/{id}/credit", "/console/audit/run", "/console/reconciliation/{id}/run", f"{ACCOUNT}/portal"),
    *("/console/deliveries/retry", "/console/deliveries/{id}/retry"),
    *("/console/review/{id}/refund", "/console/outbox/{id}/outcome"),
    *("/console/restore/catch-up", "/console/restore/confirm/{id}", "/console/restore/refills"),
    *("/console/rails/reconcile", "/console/spool/{id}/book"),
    *("/console/enroll", f"{ACCOUNT}/plan/choose", "/portal/plan/seats", "/portal/plan/card"),
    *("/console/sign-in", "/console/sign-out", "/console/search", "/portal/sign-out"),
}


def test_no_form_is_left_out():
    assert routes_of(Console, "POST") | routes_of(Portal, "POST") == CASES.keys() | TESTED_BY_NAME


@on_both_databases
@pytest.mark.parametrize("route", CASES)
def test_a_mistake_keeps_what_was_typed_and_a_double_click_books_once(world, route, monkeypatch):
    monkeypatch.setattr(site, "ANSWERS_KEPT", 0)  # As if each click reached another process.
    case, account = CASES[route], world.account()
    id = link("", case.prepare(world, account))[1:]
    browser = world.operator() if route.startswith("/console") else world.customer(account)
    if case.button_on:
        page = browser.open(case.button_on.format(id=id))
        [form] = [form for form in page.forms if form.action == route.format(id=id)]
    else:
        form = browser.open(route.format(id=id) + link("", **case.query(world, account))).form()
    before = case.outcome(world, account)
    assert before != case.expected

    if case.mistake:
        field, wrong, why = case.mistake
        refusal = form.send(**case.typed | {field: wrong})
        form = refusal.form()
        assert (refusal.status, why in refusal.alert, "micro" in refusal.alert) == (400, True, False), refusal.alert
        assert {
            name: value.strip() for name, value in (case.typed | {field: wrong}).items()
        }.items() <= form.fields.items()
        assert ("x-injected" in refusal.names, case.outcome(world, account)) == (False, before)

    if case.asks:
        question = form.send(**case.typed)
        assert (question.asks, case.outcome(world, account)) == (True, before)
        pages = question.form().double_click()
    else:
        pages = form.double_click(**case.typed)
    assert [(page.status, page.alert, page.asks) for page in pages] == [(200, None, False)] * 3
    assert len({(page.path, page.snippet) for page in pages}) == 1
    assert case.outcome(world, account) == case.expected


def test_one_model_is_rolled_back_as_it_was_shown(world):
    def preview():
        return world.operator().open(link("/console/prices", good, "restore", model="shown/one"))

    good = world.ledger.set_price("shown/one", {"input_mtok": usd(1)}).price_book
    world.ledger.set_price("shown/one", {"input_mtok": usd(7)})
    assert "Undo" in world.operator().open(f"/console/prices/{good + 1}").text
    assert "$7.00 → $1.00" in (page := preview()).text
    world.ledger.set_price("shown/two", {"input_mtok": usd(2)})
    assert "stored meanwhile" in page.form("Roll back").send().text
    preview().form("Roll back").send()
    usage = {"input_tokens": 1}
    assert [world.ledger.price(name, usage=usage).cost for name in ("shown/one", "shown/two")] == [1, 2]


@on_both_databases
def test_runs_are_started_by_their_buttons(world):
    browser = world.operator()
    for kind, button in (("audit", "Audit now"), ("reconciliation", "Reconcile openai")):
        before = {run.id for run in world.ledger.runs(kind)}
        page = browser.open(f"/console/{kind}").form(button).send()
        assert (page.form().send() if page.asks else page).status == 200
        eventually(lambda: [run for run in world.ledger.runs(kind) if run.id not in before and run.ended_at])  # noqa: B023
    assert "passed. It checked everything." in browser.open("/console/audit").text


def test_an_audit_that_has_ended_shows_only_its_outcome(world):
    page = world.operator().open("/console/audit").form("Audit now").send()
    assert "The audit has run" not in page.text
    assert "passed. It checked everything." in page.text or "The audit has started" in page.text


def test_a_form_that_is_sent_again_with_other_values_asks_first(world):
    account = world.account()
    form = world.operator().open(link("/console/accounts", account, "grant")).form()
    form.confirm(amount="1", reason="one")
    asked = form.confirm(amount="2", reason="two")
    assert ("sent before" in asked.alert, world.balance(account)) == (True, usd(101))
    asked.form().confirm()
    assert world.balance(account) == usd(103)


def test_a_new_key_works_and_the_token_is_the_actor(world):
    account, browser = world.account(), world.operator()
    secret = browser.open(link("/console/accounts", account, "new-key")).form().send(name="k").snippet
    assert world.ledger.charge(key=secret, amount=1).account == account
    browser = operator(world.server, world.ledger, name="dana")
    browser.open(link("/console/accounts", account, "adjust")).form().confirm(amount="1", reason="why")
    assert list(world.ledger.entries(account))[-1].actor == "dana"
