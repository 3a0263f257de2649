import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS
from tests.in_memory.till import HOUR, conflict, copy_of, has, tokens
from tests.wording import naming
from tillbook import usd
from tillbook.access.operations.keys import CreateKey
from tillbook.core.accounts.operations import Pause
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.credit.operations.allowances import SetAllowance
from tillbook.core.credit.operations.grants import GrantCredit
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import PayOut
from tillbook.db.records import digest
from tillbook.payments.operations.top_ups import OpenTopUp
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review

KEY = {"idempotency_key": "k"}


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(100)


@pytest.mark.parametrize(
    ("kind", "fields", "retry"),
    [
        (GrantCredit, {"amount": 5, "reason": "why"}, {"actor": "eve"}),
        (Pause, {}, {}),
        (SetAllowance, {"amount": 5}, {}),
        (Reserve, {"amount": 5}, {}),
        (RecordUsage, {"used": Used(amount=5)}, {}),
        (CreateKey, {}, {"secret_hash": "another"}),
        (OpenTopUp, {"amount": usd(5), "offer": CARDS}, {"offer": replace(CARDS, fee_bps=1)}),
    ],
)
def test_a_replay_answers_with_the_first_result(till, kind, fields, retry):
    first = till.do(kind, **fields, **KEY)
    assert till.do(kind, **fields | retry, **KEY) == replace(first, replayed=True)


def test_a_key_belongs_to_one_account_and_operation_and_a_refusal_does_not_use_it_up(till):
    assert till.refusal(Reserve, amount=101, **KEY)["code"] == "insufficient_credit"
    till.hold(5, **KEY)
    other = conflict(naming("'k'", "another reserve"))
    assert till.refusal(Reserve, amount=6, **KEY) == other
    assert not till.grant(5, **KEY).replayed
    assert not till.grant(5, account="ann", **KEY).replayed


def test_how_a_settle_or_a_payout_is_sent_is_no_part_of_it(till):
    hold = till.hold(5)
    till.settle(hold, 5, **KEY)
    assert till.settle(hold, 5, defer=True, with_available=True, terms=copy_of(hold), **KEY).replayed
    till.set_prices(earnings_mature_days=0)
    till.do(SetListing, id="app", markup_bps=10_000)
    till.buy(100, account="ann")
    till.spend(100, account="ann", app="app")
    till.do(PayOut, method="credit", **KEY)
    assert till.do(PayOut, method="credit", min_amount=5, **KEY).replayed


def test_a_replayed_release_and_resolution_answer_with_their_records(till):
    hold = till.hold(5)
    for is_again in (False, True):
        has(till.do(Release, hold_id=hold.id, unconfirmed=True, **KEY), id=hold.id, replayed=is_again)
        review = till.one(Review)
        has(till.do(ResolveReview, review_id=review.id, **KEY), id=review.id, replayed=is_again)


@pytest.mark.parametrize(("so_far", "is_released"), [(0, False), (0, True), (3, True)])
def test_an_attempt_that_billed_nothing_makes_way_for_a_new_one(till, so_far, is_released):
    first = till.hold(5, **KEY)
    till.do(Heartbeat, hold_id=first.id, amount_so_far=so_far)
    till.wait(HOUR)
    if is_released:
        till.do(Release, hold_id=first.id)
    second = till.hold(5, **KEY)
    assert second.id != first.id
    assert till.hold(5, **KEY).id == second.id


@pytest.mark.parametrize(("end", "state"), [("stored", "settled"), ("expired", "expired"), ("purged", "settled")])
def test_an_attempt_that_was_billed_is_closed_for_good(till, end, state):
    hold = till.hold(5, **KEY)
    till.do(Heartbeat, hold_id=hold.id, amount_so_far=3)
    till.settle(hold, 5, defer=True) if end == "stored" else till.catch_up(HOUR)
    if end == "purged":
        till.database.read("delete from holds")
    message = naming(hold.id, state, "billed")
    assert till.refusal(Reserve, amount=5, **KEY) == {
        "code": "hold_closed",
        "message": message,
        "state": state,
    }


def test_a_stored_digest_never_changes():
    assert digest({"b": 1, "a": 2}) == digest({"a": 2, "b": 1}) == 7942335148182814945


def test_a_replayed_settle_answers_with_its_call_as_corrected(till):
    till.grant(100)
    hold, estimate = till.reserve(), tokens(10, estimated=True)
    till.settle(hold, estimate, **KEY)
    till.correct(hold, tokens(20))
    has(till.settle(hold, estimate, **KEY), amount=20, replayed=True)


def test_a_default_that_is_spelled_out_is_the_same_content(till):
    till.hold(5, **KEY)
    assert till.hold(5, demand=Demand(), **KEY).replayed
