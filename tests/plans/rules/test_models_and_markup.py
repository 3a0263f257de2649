import pytest
from msgspec import convert, to_builtins
from msgspec.structs import replace

from tests.in_memory.plans import change, next_month, set_plan, subscribe
from tests.in_memory.till import HOUR, LARGE, MINUTE, OTHER, SMALL, command, copy_of, has, tokens
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.arguments import HoldCopy
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.earnings.records import FormerTerms
from tillbook.db.records import id_stem
from tillbook.leases.operations import OpenLease
from tillbook.plans.operations.subscriptions import CancelSubscription
from tillbook.pricing.terms import MAX_MARKUPS, with_plans_markup
from tillbook.reviews.records import Review

LEASE = "hold_" + "a" * 24
WAYS = {
    "reserve": lambda model: (Reserve, {"amount": 5, "model": (model,)}),
    "fallback": lambda model: (Reserve, {"amount": 5, "model": (SMALL, model)}),
    "own key": lambda model: (Reserve, {"amount": 5, "model": (model,), "byok": True}),
    "charge": lambda model: (ChargeNow, {"used": tokens(5, model=model)}),
    "lease": lambda model: (OpenLease, {"amount": 5, "model": (model,), "lease_id": LEASE}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_model_outside_the_plan_is_forbidden_until_the_plan_has_it(till, way):
    set_plan(till, "basic", models=(SMALL,))
    subscribe(till, "basic")
    kind, fields = WAYS[way](LARGE)
    has(till.refusal(kind, **fields), code="forbidden", plan="basic")
    set_plan(till, "basic", models=("p/*",))
    assert till.do(kind, **fields)


def test_a_model_must_be_in_both_the_keys_list_and_the_plans(till):
    set_plan(till, "basic", models=(SMALL, LARGE))
    subscribe(till, "basic")
    key = {"amount": 5, "allowed_models": (SMALL, OTHER)}
    has(till.do(Reserve, model=(SMALL,), **key), model=SMALL)
    assert "plan" not in till.refusal(Reserve, model=(LARGE,), **key)
    has(till.refusal(Reserve, model=(OTHER,), **key), code="forbidden", plan="basic")


def test_a_refusal_names_the_plan_and_its_models(till):
    set_plan(till, "basic", name="Starter", models=(SMALL, OTHER))
    subscribe(till, "basic")
    message = till.refusal(Reserve, amount=5, model=(LARGE,))["message"]
    assert all(fact in message for fact in ("Starter", LARGE, f"{SMALL}, {OTHER}"))


def test_a_charge_passes_if_the_model_that_was_asked_for_is_allowed(till):
    set_plan(till, "basic", models=("p/*",))
    subscribe(till, "basic")
    has(till.do(ChargeNow, used=tokens(1, model=SMALL, served_model="large"), allowed_models=(SMALL,)), model=LARGE)
    set_plan(till, "basic", models=(SMALL,))
    has(till.do(ChargeNow, used=tokens(1, model=SMALL, served_model="large")), model=LARGE)


def test_served_usage_and_charges_without_a_model_pass(till):
    set_plan(till, "basic", models=(SMALL,))
    subscribe(till, "basic")
    has(till.spend(tokens(5, model=LARGE)), amount=50)
    has(till.settle(till.reserve(SMALL), tokens(5, model=LARGE)), amount=50)
    has(till.hold(7), amount=7)


@pytest.fixture
def marked_up(till):
    set_plan(till, "basic", markup_bps=5000)
    set_plan(till, "pro", markup_bps=1000)
    subscribe(till, "basic")
    till.wait(HOUR)


def test_the_plans_markup_prices_every_call_and_a_hold_freezes_it(till, marked_up):
    hold = till.reserve(input=100, output=0)
    has(till.do(ChargeNow, used=tokens(100, model=SMALL)), amount=150)
    has(till.do(OpenLease, amount=5, model=(SMALL,), lease_id=LEASE).hold, markup_bps=5000, markups={"*": 5000})
    set_plan(till, "basic", markup_bps=0)
    has(till.spend(tokens(100, model=SMALL)), amount=100)
    assert (hold.amount, till.settle(hold, tokens(100)).amount) == (150, 150)


def test_the_accounts_own_markup_wins(till, marked_up):
    till.do(SetMarkup, markup_bps=100, model=SMALL)
    assert [till.spend(tokens(100, model=model)).amount for model in (SMALL, OTHER)] == [101, 450]
    till.do(SetMarkup, markup_bps=0)
    assert [till.spend(tokens(100, model=model)).amount for model in (SMALL, OTHER)] == [101, 300]


def test_a_plans_markup_fits_beside_the_most_that_an_account_may_have(till, marked_up):
    markups = with_plans_markup({f"p/{number}": 1 for number in range(MAX_MARKUPS)}, 5)
    assert convert(to_builtins(replace(copy_of(till.reserve()), markups=markups)), HoldCopy).markups == markups


def settle_without_its_hold(till, terms):
    hold_id = f"hold_{id_stem(terms.placed_at)}{len(till.journal()):014x}"
    return till.do(Settle, hold_id=hold_id, terms=terms, used=tokens(100)).amount


CHANGES = {
    "the plan's markup": lambda till: set_plan(till, "basic", markup_bps=1000),
    "no markup": lambda till: set_plan(till, "basic"),
    "an upgrade": lambda till: change(till, "pro", "pi_2"),
    "its own markup": lambda till: till.do(SetMarkup, markup_bps=1000),
    "the end": lambda till: (till.do(CancelSubscription), next_month(till)),
    "both": lambda till: (change(till, "pro", "pi_2"), till.wait(HOUR), set_plan(till, "basic", markup_bps=1)),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_claim_is_billed_the_markup_that_stood_when_it_was_placed(till, marked_up, what):
    before = copy_of(hold := till.reserve())
    till.settle(hold, 0)
    till.wait(HOUR)
    CHANGES[what](till)
    changed_at = till.now
    till.wait(HOUR)
    after = copy_of(hold := till.reserve())
    price = till.settle(hold, tokens(100)).amount

    assert settle_without_its_hold(till, before) == 150
    assert settle_without_its_hold(till, after) == price < 150
    if what != "both":
        assert settle_without_its_hold(till, replace(before, placed_at=changed_at + MINUTE)) == 150
        assert settle_without_its_hold(till, replace(after, placed_at=changed_at - MINUTE)) == price
    assert till.all(Review) == []

    assert settle_without_its_hold(till, replace(after, placed_at=before.placed_at)) == 150
    assert settle_without_its_hold(till, replace(before, placed_at=after.placed_at)) == price
    assert len(till.all(Review, kind="doubtful_terms")) == 2


def test_of_two_changes_at_one_moment_the_first_ends_the_terms(till, marked_up):
    before = copy_of(hold := till.reserve())
    till.settle(hold, 0)
    till.wait(HOUR)
    till.batch(*(command(SetMarkup, markup_bps=bps) for bps in (1, 2)))
    assert settle_without_its_hold(till, before) == 150
    assert all(terms.id.startswith("trm_") for terms in till.all(FormerTerms))


def test_only_a_change_of_markup_or_of_plan_is_remembered(till):
    set_plan(till, "basic", grace_days=1)
    set_plan(till, "new", price=0, credit=0, markup_bps=5)
    assert till.all(FormerTerms) == []
