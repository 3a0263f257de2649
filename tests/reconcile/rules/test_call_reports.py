"""What a report about one call may change: its usage, the provider's own cost, and its marks."""

import pytest
from msgspec.structs import replace

from tests.in_memory.till import HOUR, LARGE, SMALL, card, has, price_book, provider, tokens
from tests.support import NOON
from tillbook import Usage
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.records.calls import Charge
from tillbook.creators.operations.listings import SetListing
from tillbook.pricing import guesses
from tillbook.pricing.price import OtherModel, Used
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reconcile.rules.calls import CallReport, _is_free_without_a_card, agrees, usage_as_reported
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review

INPUT = {"input_tokens": 100}
USAGE = Usage(input_tokens=100)


@pytest.fixture
def call(till):
    """It costs 100 µ$, and customers pay twice the cost."""
    till.set_prices(markup_bps=10_000)
    till.grant(100_000)
    return till.spend(tokens(100, model=SMALL))


def saying(**terms):
    return CallReport(**{"charge_id": "chg_1", "provider": "p", "as_of": NOON} | terms)


def report(till, id, **terms):
    till.wait(HOUR)
    return till.do(ReconcileCall, charge_id=id, provider="p", as_of=till.now, **terms)


def crashed(till, *models):
    hold = till.reserve(*models)
    till.catch_up(HOUR)
    return hold.charge_id


def test_a_report_agrees_if_it_has_our_counts_and_our_cost_within_rounding(call):
    costs = (None, 96, 97, 103, 104)
    assert [agrees(call, saying(cost=cost, counts=INPUT)) for cost in costs] == [False, False, True, True, False]
    assert not agrees(call, saying(cost=100, counts=INPUT | {"output_tokens": 1}))
    assert agrees(replace(call, usage=None), saying(cost=100, counts={"output_tokens": 0}))
    assert not agrees(replace(call, estimated=True), saying(cost=100))
    assert agrees(replace(call, estimated=True, reported_cost=100), saying(cost=100))


def test_a_call_that_agrees_stays_whatever_the_report_calls_its_model(till, call):
    assert report(till, call.id, model="large", cost=100, counts=INPUT) is None
    assert till.one(Charge) == call


@pytest.mark.parametrize(
    ("ours", "theirs", "figure"),
    [
        ({"reported_cost": 100}, {"cost": 103}, 100),
        ({"reported_cost": 100}, {"cost": 104}, 104),
        ({"reported_cost": 100}, {"cost": 96}, 96),
        ({"reported_cost": 100}, {"cost": None}, 100),
        ({"reported_cost": 100}, {"counts": {}}, 100),
        ({}, {}, None),
        ({"usage": None}, {}, 50),
        ({"estimated": True}, {}, 50),
        ({"usage": None}, {"provider": "p"}, None),
    ],
)
def test_a_reported_cost_sets_the_price_where_the_response_did_or_would_have(call, ours, theirs, figure):
    told = saying(**{"provider": "openrouter", "counts": INPUT, "cost": 50} | theirs)
    assert usage_as_reported(replace(call, **ours), told).reported_cost == figure


def test_a_report_without_counts_keeps_our_usage_unless_that_was_a_guess_with_no_cost(call):
    guess = replace(call, estimated=True)
    for ours, usage, cost in [(call, USAGE, None), (guess, None, 7), (replace(guess, reported_cost=5), USAGE, None)]:
        has(usage_as_reported(ours, saying(cost=7)), usage=usage, cost=cost)


def test_a_report_clears_guesses_and_keeps_what_it_cannot_show(call):
    others = (OtherModel(model="large", usage=USAGE),)
    marks = ("p: new: field", f"p: {guesses.NO_USAGE}", f"{SMALL}: web_searches")
    used = usage_as_reported(replace(call, other_models=others, unpriced=marks), saying(counts=INPUT))
    has(used, other_models=others, unrated=("new: field",))
    has(usage_as_reported(call, saying(counts=INPUT)), other_models=(), unrated=())


@pytest.mark.parametrize(
    ("own", "cost", "may_be_a_fee", "stands"),
    [(None, 0, True, 0), (90, 50, True, 90), (90, 50, False, 50), (90, 95, True, 95), (90, None, True, 90)],
)
def test_a_cost_that_may_be_only_a_fee_never_lowers_the_responses_own(till, own, cost, may_be_a_fee, stands):
    call = till.spend(tokens(100, model=SMALL, provider="p", reported_cost=own))
    report(till, call.id, cost=cost, cost_may_be_a_fee=may_be_a_fee)
    assert till.one(Charge).cost == stands


def test_a_free_variant_has_no_card_unless_the_price_book_lists_it():
    prices = replace(
        price_book(), providers={"p": provider(card("a"), card("b:free", 0)), "q": provider(card("c:free", 0))}
    )
    names = (None, "a", "a:free", "b:free", "c:free")
    assert [_is_free_without_a_card(prices, saying(model=name)) for name in names] == [False, False, True, False, True]


@pytest.mark.parametrize(("cost", "amount"), [(None, 0), (7, 14)])
def test_a_free_variant_is_billed_by_its_reported_cost_and_keeps_its_usage(till, call, cost, amount):
    for id in (call.id, crashed(till)):
        report(till, id, model="small:free", counts=INPUT, cost=cost)
        has(till.one(Charge, id=id), amount=amount, usage=USAGE, lines=(), reported_cost=None)
    priced = till.spend(Used(amount=50, model=SMALL))
    assert report(till, priced.id, model="small:free", counts=INPUT) is None


@pytest.mark.parametrize(("served", "requested"), [("large", None), ("small", None), ("free", LARGE)])
def test_a_crashed_call_remembers_what_it_asked_for_only_if_none_of_its_candidates_served(
    till, call, served, requested
):
    report(till, id := crashed(till, LARGE, SMALL), model=served, counts=INPUT)
    has(till.one(Charge, id=id), model=f"p/{served}", requested_model=requested)


def test_the_model_that_served_a_crashed_call_brings_its_markup_and_its_owner(till, call):
    till.do(SetMarkup, model=SMALL, markup_bps=0)
    till.do(SetListing, id=SMALL, kind="model", account="ann", markup_bps=5000, share_bps=10_000)
    till.wait(HOUR)
    assert report(till, crashed(till, LARGE), model="small", counts=INPUT).amount == 150


@pytest.mark.parametrize(
    ("terms", "resolution"), [({"counts": {"input_tokens": 5}}, None), ({"is_orphan": True}, "mended")]
)
def test_only_a_report_that_bills_nothing_answers_whether_a_released_call_was_overcharged(
    till, call, terms, resolution
):
    till.settle(hold := till.reserve(), tokens(10))
    till.do(Release, hold_id=hold.id)
    report(till, hold.charge_id, **terms)
    has(till.one(Review), resolution=resolution, resolved_by=resolution and "tillbook")


def test_an_approval_holds_for_a_later_report_that_says_the_same(till, call):
    report(till, call.id, cost=200, approval_above=0)
    till.do(ResolveReview, review_id=till.one(Review).id, book=True)
    report(till, call.id, cost=100)
    assert report(till, call.id, cost=200, approval_above=0).outcome == "booked"


def test_a_fee_of_nothing_is_below_the_smallest_cost_that_a_response_gave(till):
    call = till.spend(tokens(100, model=SMALL, provider="p", reported_cost=1))
    report(till, call.id, cost=50)
    assert report(till, call.id, cost=0, cost_may_be_a_fee=True) is None


def test_a_settled_call_keeps_its_discount_whatever_was_spent_since(till):
    till.set_prices(discounts={"p": ((0, 1000), (1, 5000))})
    till.grant(1000)
    call = till.settle(till.reserve(), tokens(100))
    report(till, call.id, counts={"input_tokens": 200})
    has(till.one(Charge), discount_bps=1000, cost=180)


@pytest.mark.parametrize(("reported", "cost"), [(153, 150), (154, 154)])
def test_our_cost_of_the_reported_usage_stands_within_rounding(till, call, reported, cost):
    report(till, call.id, counts={"input_tokens": 150}, cost=reported)
    has(till.one(Charge), amount=300, cost=cost)
