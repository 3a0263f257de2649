"""Setting many plans at once, and reading in a plan's credits."""

import re

import pytest

from tests.in_memory.plans import PLANS, change, next_month, set_plan, subscribe
from tests.in_memory.till import has
from tillbook import usd
from tillbook.core.accounts.operations import CreateAccount, SetCurrency
from tillbook.core.journal.records import Entry
from tillbook.db.records import SERVICE
from tillbook.plans.operations import applying
from tillbook.plans.operations.applying import ApplyPlans
from tillbook.plans.operations.plans import RetirePlan
from tillbook.plans.records.plans import PlanRevision, Plans

NEW = {"price": usd(1), "credit": usd(2)}
GEMS = {"credit_name": "gems", "credit_value": usd("0.01")}


def apply(till, dry_run=False, idempotency_key=None, **plans):
    return till.do(ApplyPlans, account=SERVICE, plans=plans, dry_run=dry_run, idempotency_key=idempotency_key)


def stored(till):
    return Plans(till.all(PlanRevision)).by_id


def test_a_preview_shows_what_is_then_stored_once(till):
    till.do(RetirePlan, account=SERVICE, id="team", actor="ann")
    before = stored(till)
    plans = {"new": NEW, "basic": PLANS["basic"], "team": PLANS["team"] | {"price": usd(31)}}
    preview = apply(till, True, "key", **plans)
    assert (stored(till), preview.dry_run, preview.left_alone) == (before, True, ["free", "pro", "yearly"])
    new, team = preview.changes
    has(new, before=None, last_set_at=None)
    has(team, before=before["team"], last_set_by="ann", last_set_at=till.now)
    has(team.plan, price=usd(31), version=2, retired=True)

    done = till.do(ApplyPlans, account=SERVICE, plans=plans, idempotency_key="key", actor="bo")
    has(done, changes=preview.changes, dry_run=False, replayed=False)
    assert stored(till) == before | {"new": new.plan, "team": team.plan}
    assert [r.plan_id for r in till.all(PlanRevision) if r.actor == "bo"] == ["new", "team"]
    assert apply(till, False, "key", **plans).replayed
    assert apply(till, **plans).changes == []


def test_a_plan_is_retired_or_offered_again_only_by_name(till):
    for retired in (True, False):
        apply(till, new=NEW | {"retired": retired})
        assert (apply(till, new=NEW).changes, stored(till)["new"].retired) == ([], retired)


@pytest.mark.parametrize("also", [{}, {"free": {"price": 0, "credit": usd(3)}}])
def test_a_new_default_takes_the_place_of_the_former(till, also):
    done = apply(till, hobby={"price": 0, "credit": 0, "default": True}, **also)
    assert [(change.plan.id, change.plan.default) for change in done.changes] == [("hobby", True), ("free", False)]
    assert (stored(till)["free"].credit, "free" in done.left_alone) == (usd(3 if also else 1), False)


@pytest.mark.parametrize(
    ("wrong", "code", "field"),
    [
        ({"price": 1, "credit": 0}, "invalid_request", "plans.bad"),
        (NEW | {"models": ["openai/none-such"]}, "unknown_model", "plans.bad"),
        (NEW | {"retired": "yes"}, "invalid_request", "plans.bad"),
        (NEW | {"credit_name": "gems"}, "invalid_request", "plans.bad"),
        (NEW | GEMS | {"credit_name": "eur"}, "invalid_request", "plans.bad"),
        (NEW | {"account": "acme"}, "invalid_request", "plans"),
        (PLANS["free"] | {"retired": True}, "invalid_request", "plans.bad"),
    ],
)
def test_one_bad_plan_stores_none(till, wrong, code, field):
    before = stored(till)
    refusal = till.refusal(ApplyPlans, account=SERVICE, plans={"good": PLANS["free"], "bad": wrong})
    assert (refusal["code"], refusal["field"], "plans.bad" in refusal["message"]) == (code, field, True)
    assert stored(till) == before


def test_two_defaults_are_refused_by_name(till):
    refusal = till.refusal(ApplyPlans, account=SERVICE, plans=dict.fromkeys("ab", PLANS["free"]))
    assert (refusal["field"], re.findall(r"plans\.(\w)", refusal["message"])) == ("plans", ["a", "b"])


def test_the_limit_counts_the_plans_that_are_left_alone(till, monkeypatch):
    monkeypatch.setattr(applying, "MAX_PLANS", len(PLANS) + 1)
    refusal = till.refusal(ApplyPlans, account=SERVICE, plans={"a": NEW, "b": NEW})
    assert (refusal["code"], f" {len(PLANS) + 1} " in refusal["message"]) == ("too_large", True)
    assert len(apply(till, a=NEW, pro=NEW).changes) == 2


def test_a_new_account_reads_in_the_default_plans_credits_from_its_first_entry(till):
    set_plan(till, "free", **GEMS)
    has(till.do(CreateAccount, account="new"), currency="gems", credit_value=usd("0.01"), replayed=False)
    has(till.one(Entry, account="new"), currency="gems", local_amount=100)


def test_an_account_follows_its_plans_credits_and_keeps_what_rounding_left(till):
    subscribe(till, "yearly")
    set_plan(till, "yearly", credit_value=usd("0.01"))
    next_month(till)
    assert till.account.currency == "credits"
    till.spend(usd("0.004"))
    carried = till.account.display
    change(till, "yearly")
    assert till.account.display == carried
    set_plan(till, "max", price=usd(480), credit=usd(80), interval="year")
    change(till, "max", "pi_2")
    assert till.account.display is None


@pytest.mark.parametrize("choice", [{"currency": "USD"}, {"currency": "credits", "credit_name": "stars"}])
def test_an_accounts_own_choice_stays_until_it_asks_for_the_plans_credits(till, choice):
    set_plan(till, "yearly", **GEMS)
    chosen = till.do(SetCurrency, **choice).currency
    subscribe(till, "yearly")
    assert till.account.currency == chosen
    assert till.do(SetCurrency, **choice).currency == chosen
    has(till.do(SetCurrency, currency="credits"), currency="gems", credit_value=usd("0.01"))
