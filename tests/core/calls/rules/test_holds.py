import pytest

from tests.in_memory.till import HOUR, LARGE, MINUTE, SMALL, has, not_found, tokens
from tests.support import NOON
from tests.wording import naming
from tillbook import Usage
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.creators.operations.listings import SetListing
from tillbook.pricing.price import OtherModel
from tillbook.reviews.records import Review


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(1000)


def beat(till, hold, **news):
    return till.do(Heartbeat, hold_id=hold.id, **news)


def test_a_heartbeat_extends_the_hold_and_its_usage_only_rises(till):
    hold = till.reserve(ttl=120)
    till.wait(MINUTE)
    usage = Usage(input_tokens=10)
    has(beat(till, hold, usage_so_far=usage, provider_request_id="r"), amount_so_far=10, expires_at=NOON + 3 * MINUTE)
    till.now = NOON
    has(beat(till, hold, amount_so_far=9), usage_so_far=usage, provider_request_id="r", expires_at=NOON + 3 * MINUTE)
    has(beat(till, hold, amount_so_far=10), usage_so_far=None, amount_so_far=10)
    assert beat(till, till.hold(5), amount_so_far=0).amount_so_far == 0


def test_usage_so_far_is_priced_on_the_holds_terms(till):
    till.set_prices(markup_bps=10_000)
    till.do(SetListing, id="app", markup_bps=20_000)
    hold = till.reserve(tier="batch", app="app")
    till.set_prices(small=7)
    assert beat(till, hold, usage_so_far=Usage(input_tokens=10)).amount_so_far == 30


def test_growth_is_admitted_like_a_new_hold_and_a_refusal_keeps_the_usage(till):
    till.budget(2000)
    hold = till.hold(999)
    has(beat(till, hold, grow_to=1000), amount=1000, grow_refused=None)
    has(beat(till, hold, grow_to=1001, amount_so_far=7), amount=1000, grow_refused="insufficient_credit")
    assert (till.one(Hold).amount_so_far, till.tallied()) == (7, (0, 1000))
    till.spend(1)
    for no_more in (5, 1000):
        has(beat(till, hold, grow_to=no_more), amount=1000, grow_refused=None)


def test_a_call_on_the_customers_own_key_grows_within_budgets_only(till):
    till.budget(2000)
    hold = till.hold(10, byok=True)
    has(beat(till, hold, grow_to=2000), amount=0, byok_cost=2000)
    assert beat(till, hold, grow_to=2001).grow_refused == "budget_exceeded"


@pytest.mark.parametrize("state", ["settled", "released"])
def test_only_an_open_hold_takes_heartbeats(till, state):
    hold = till.hold(10)
    till.settle(hold, 1, defer=True) if state == "settled" else till.do(Release, hold_id=hold.id)
    message = naming(hold.id, state, "heartbeats")
    assert till.refusal(Heartbeat, hold_id=hold.id) == {"code": "hold_closed", "message": message, "state": state}
    assert till.refusal(Heartbeat, hold_id="hold_0") == not_found(naming("no hold", "'hold_0'"))


def test_expiry_bills_the_last_heartbeat_as_an_estimate_on_the_holds_terms(till):
    till.do(SetMarkup, markup_bps=10_000)
    hold, usage = till.reserve(tier="batch", user="u"), Usage(input_tokens=10)
    beat(till, hold, usage_so_far=usage, provider_request_id="r")
    till.catch_up(HOUR)
    charge = till.one(Charge)
    has(charge, id=hold.charge_id, amount=10, cost=5, held=200, usage=usage, estimated=True, provider_request_id="r")
    has(charge, model=SMALL, service_tier="batch", user="u", occurred_at=NOON, booked_at=NOON + HOUR)
    has(till.entry, kind="charge", reason="hold expired", actor="tillbook", occurred_at=NOON)
    assert till.one(Hold).state == "expired"
    settled = till.settle(hold, tokens(10))
    assert (settled.digest, settled.estimated) == (charge.digest, False)


def test_a_release_takes_back_what_expiry_billed(till):
    till.set_prices(overrun="absorb")
    hold = till.reserve()
    beat(till, hold, usage_so_far=Usage(input_tokens=300))
    till.wait(HOUR)
    has(till.do(Release, hold_id=hold.id, actor="eve"), state="released", closed_at=till.now, replayed=False)
    has(till.one(Charge), amount=0, cost=0, absorbed=0, usage=None, lines=(), estimated=False, digest=0)
    assert till.one(Charge).unpriced is None
    has(till.entry, kind="adjustment", amount=200, reason="released after its hold expired", actor="eve")
    assert till.do(Release, hold_id=hold.id).replayed is True


@pytest.mark.parametrize("first", ["settle", "stored settle", "correction"])
def test_a_release_after_a_charge_moves_nothing_and_is_flagged(till, first):
    hold = till.reserve()
    if first == "correction":
        till.correct(hold, 10)
    else:
        till.settle(hold, tokens(10, estimated=True), defer=first == "stored settle")
    assert till.do(Release, hold_id=hold.id).state != "released"
    message = naming("release arrived", "billed", "$0.00001")
    has(till.one(Review), kind="release_after_charge", charge_id=hold.charge_id, message=message)


def test_a_call_that_was_never_answered_is_free_and_flagged(till):
    hold = till.hold(5, model=(LARGE,))
    assert till.do(Release, hold_id=hold.id, unconfirmed=True).state == "released"
    message = naming("p/large", "never answered")
    review = till.one(Review)
    has(review, kind="unconfirmed_call", charge_id=hold.charge_id, message=message, created_at=NOON)
    told = {"review": review.id, "kind": "unconfirmed_call", "charge": hold.charge_id, "about": None}
    assert till.events("review.opened") == [{"account": "acme", "message": message} | told]


def test_a_release_leaves_nothing_of_what_a_guess_reported(till):
    hold, other = till.reserve(), OtherModel("large", Usage(input_tokens=1))
    till.correct(hold, tokens(10, estimated=True, reported_cost=5, other_models=(other,)))
    till.do(Release, hold_id=hold.id)
    has(till.one(Charge), amount=0, reported_cost=None, other_models=None)
