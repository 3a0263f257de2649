"""A model has one name however it is spelled, and budgets count the model that a call asked for."""

import pytest
from msgspec.structs import replace

from tests.in_memory.till import HOUR, LARGE, OTHER, SMALL, card, command, copy_of, has, tokens
from tests.proof.sandbox import at_once
from tillbook import BudgetExceeded, UnknownModel, Usage
from tillbook.core.accounts.operations import CreateAccount
from tillbook.core.budgets.operations.changes import SetBudget
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.core.calls.operations.holds import Heartbeat
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Charge
from tillbook.creators.operations.listings import SetListing
from tillbook.prices.operations.repricing import RepriceCall
from tillbook.pricing.estimate import Demand, WorstCase
from tillbook.pricing.price import Used
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reviews.records import Review
from tillbook.upkeep.audit import audit

SNAPSHOT, MINI = "p/small-2024", "p/small-mini"


@pytest.fixture(autouse=True)
def models(till):
    own = {name: card(name[2:], context_window=100_000) for name in (SNAPSHOT, MINI, f"{MINI}-2024")}
    till.set_prices(models=own)
    till.buy(10**6)
    yield
    assert at_once(audit(till.database)).problems == []


@pytest.mark.parametrize("sum_of_money", ["amount", "cost"])
@pytest.mark.parametrize("name", ["small", "SMALL", "P/Small", " small "])
def test_a_sum_of_money_fills_the_budget_of_its_model(till, name, sum_of_money):
    till.budget(100, model=SMALL)
    used = Used(model=name, **{sum_of_money: 90})
    has(till.do(ChargeNow, used=used), model=SMALL, requested_model=None)
    assert till.refusal(ChargeNow, used=used)["code"] == "budget_exceeded"


def test_a_sum_of_money_pays_the_creator_of_its_model(till):
    till.do(CreateAccount, account="ada")
    till.do(SetListing, account="ada", id=SMALL, kind="model", markup_bps=5000, share_bps=10_000)
    for charge in (
        till.spend(Used(cost=100, model="Small")),
        till.spend(Used(cost=100, served_model="small", provider="P")),
        till.settle(till.reserve(SMALL, LARGE), Used(cost=100, model="small")),
        till.settle(till.reserve(SMALL, LARGE), Used(cost=100, served_model="small")),
    ):
        assert (charge.amount, [earning.amount for earning in charge.earnings]) == (150, [50])


@pytest.mark.parametrize(
    ("used", "name"),
    [
        ({"model": "Flux-Pro"}, "flux-pro"),
        ({"model": "FAL/Flux"}, "fal/flux"),
        ({"model": "P/New"}, "p/new"),
        ({"served_model": "New", "provider": "P"}, "p/new"),
        ({"provider": "p"}, None),
    ],
)
def test_a_model_with_no_price_is_billed_in_lower_case(till, used, name):
    has(till.spend(Used(amount=5, **used)), model=name, requested_model=None, amount=5)


@pytest.mark.parametrize("allowed", ["small", "P/SMALL", "P/*"])
def test_allowed_models_take_any_spelling(till, allowed):
    terms = {"allowed_models": (allowed,)}
    assert till.reserve(SMALL, **terms)
    assert till.do(ChargeNow, used=Used(amount=1, model="Small"), **terms)
    assert till.do(ChargeNow, used=tokens(1, model="small", served_model="small-2024"), **terms)
    assert till.refusal(ChargeNow, used=Used(amount=1, model="other"), **terms)["code"] == "forbidden"


@pytest.mark.parametrize("made_later", [False, True])
@pytest.mark.parametrize(
    ("model", "counted"),
    [(SMALL, (7, 8)), (SNAPSHOT, (7, 0)), (LARGE, (0, 0)), ("P/*", (7, 8)), ("q/*", (16, 8)), ("*", (23, 8))],
)
def test_a_budget_counts_the_requested_and_the_billed_model_once(till, model, counted, made_later):
    if not made_later:
        till.budget(10**6, model=model)
    till.settle(till.reserve(SMALL), tokens(1, served_model="small-2024"))
    till.settle(till.reserve(SMALL), Used(amount=2, model="small-2024"))
    till.do(ChargeNow, used=tokens(4, model="small", served_model="small-2024"))
    till.spend(Used(amount=16, model="Q/unpriced"))
    till.hold(8, model=(OTHER, SMALL))
    if made_later:
        till.budget(10**6, model=model)
    assert till.tallied() == counted


def test_the_requested_models_budget_refuses_a_charge(till):
    till.budget(100, model=SMALL)
    assert till.refusal(ChargeNow, used=tokens(101, model=SMALL, served_model="small-2024"))["budget"] == "cap"


def test_a_budget_for_an_unknown_provider_is_refused(till):
    with pytest.raises(UnknownModel, match="provider 'pp'"):
        till.budget(100, model="pp/*")


@pytest.mark.parametrize(
    ("served", "requested"), [("small", None), ("small-mini", None), ("small-2024", SMALL), ("small-mini-2024", MINI)]
)
def test_of_a_list_of_fallbacks_only_the_one_that_answered_counts(till, served, requested):
    hold = till.reserve(OTHER, LARGE, MINI, SMALL)
    has(till.settle(hold, tokens(1, served_model=served)), model=f"p/{served}", requested_model=requested)


@pytest.mark.parametrize(("served", "requested"), [("small", None), ("small-2024", SMALL)])
def test_a_report_that_bills_a_crashed_call_counts_only_the_fallback_that_answered(till, served, requested):
    hold = till.reserve(LARGE, SMALL)
    till.catch_up(HOUR)
    report = {"provider": "p", "as_of": till.now, "model": served, "counts": {"input_tokens": 1}}
    till.do(ReconcileCall, charge_id=hold.charge_id, **report)
    has(till.one(Charge), model=f"p/{served}", requested_model=requested)


def test_a_correction_keeps_the_request_unless_it_names_another_model(till):
    till.budget(10**6, model=SMALL)
    charge = till.settle(till.reserve(SMALL), tokens(10))
    for used, spent in (
        (tokens(20, served_model="small-2024"), 20),
        (tokens(30), 30),
        (Used(amount=40, model="SMALL-2024"), 40),
        (tokens(50, model="large"), 0),
        (tokens(60, model="small", served_model="small-2024"), 60),
    ):
        till.correct(charge, used)
        assert till.tallied() == (spent, 0)
    till.refund(charge, 15)
    assert till.tallied() == (45, 0)


def test_a_settle_after_expiry_and_a_repricing_keep_the_request(till):
    till.budget(10**6, model=SMALL)
    old = till.set_prices()
    hold = till.reserve(SMALL)
    till.do(Heartbeat, hold_id=hold.id, usage_so_far=Usage(input_tokens=5))
    till.catch_up(HOUR)
    assert till.tallied() == (5, 0)
    charge = till.settle(hold, tokens(10, served_model="small-2024"))
    till.set_prices(models={SNAPSHOT: card("small-2024", 3)})
    till.do(RepriceCall, charge_id=charge.id, price_book=old)
    has(till.one(Charge), model=SNAPSHOT, requested_model=SMALL)
    assert till.tallied() == (30, 0)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("account", ["acme", ""])
@pytest.mark.parametrize("model", [MINI, "p/*"])
def test_a_ceiling_is_set_aside_in_the_budget_of_a_fallback(till, model, account, together):
    till.set_prices(
        models={MINI: card("small-mini", context_window=100_000), "q/big": card("big", 2, context_window=100_000)}
    )
    till.do(SetBudget, id="cap", account=account, limit=50_000, window="day", model=model)
    demand = Demand(input_tokens=1000, max_output_tokens=100, worst_case=WorstCase(input_tokens=10**9))
    calls = [command(Reserve, model=(MINI, "q/big"), demand=demand)] * 2
    first, second = till.batch(*calls) if together else [till.batch(call)[0] for call in calls]
    assert first.model == "q/big"
    assert isinstance(second, BudgetExceeded)


@pytest.mark.parametrize(
    ("held", "model", "is_the_same"),
    [((SMALL, OTHER), OTHER, True), ((SMALL,), f"q/{SMALL}", True), ((OTHER,), "q/another", False)],
)
def test_a_settle_that_named_only_a_provider_replays_with_the_model_that_this_implies(till, held, model, is_the_same):
    hold = till.reserve(*held)
    till.settle(hold, Used(cost=5, provider="q"), idempotency_key="once")
    again = Used(cost=5, provider="q", model=model)
    [answer] = till.batch(command(Settle, hold_id=hold.id, used=again, idempotency_key="once"))
    assert answer.replayed if is_the_same else answer.code == "idempotency_conflict"


def test_the_terms_of_a_lost_hold_take_any_spelling(till):
    till.budget(10**6, model=SMALL)
    hold = till.reserve(LARGE, SMALL)
    terms = replace(copy_of(hold), model="Large", alternatives=("P/SMALL",))
    charge = till.do(Settle, hold_id=f"{hold.id}0", terms=terms, used=Used(cost=5, served_model="small-2024"))
    has(charge, model=SNAPSHOT, requested_model=SMALL)
    assert (till.tallied(), till.all(Review)) == ((5, hold.amount), [])
