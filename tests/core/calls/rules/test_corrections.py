import pytest

from tests.in_memory.till import FREE, HOUR, LARGE, OTHER, SMALL, has, invalid, not_found, tokens
from tests.wording import naming
from tillbook import Usage
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.records.calls import Hold
from tillbook.pricing.price import Used


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(10_000)


def response(input, id="r", **more):
    return tokens(input, model=SMALL, provider_request_id=id, **more)


def test_refunds_name_their_charge_and_add_up_to_at_most_what_it_billed(till):
    charge = till.spend(10)
    entry = till.refund(charge, 1, actor="eve", idempotency_key="k")
    has(entry, kind="refund", amount=1, house="revenue", charge_id=charge.id, corrects=charge.entry_id)
    has(entry, reason="goodwill", actor="eve", idempotency_key="k")
    asked = {"charge_id": charge.id, "reason": "why"}
    too_much = invalid(naming(charge.id, "$0.000009", "$0.00001"), "amount")
    assert till.refusal(Refund, amount=10, **asked) == too_much
    has(till.refund(charge), amount=9, actor="operator")
    assert till.refusal(Refund, **asked)["field"] == "amount"
    assert till.refusal(Refund, charge_id="chg_0", reason="why") == not_found(naming("no charge", "'chg_0'"))


def test_a_correction_books_the_difference_and_a_refund_stays_given(till):
    charge = till.spend(100)
    till.refund(charge, 30)
    has(till.correct(charge, 110, actor="eve"), amount=110, refunded=30)
    has(till.entry, kind="adjustment", amount=-10, reason="mistake", actor="eve", corrects=charge.entry_id)
    has(till.correct(charge, 20), amount=20, refunded=20, draws=())
    assert till.entry.amount == 80


def test_a_new_price_alone_keeps_the_usage_and_the_cost(till):
    charge = till.spend(response(10, served_model="small", service_tier="batch"))
    has(till.correct(charge, 3), amount=3, cost=5, usage=charge.usage, served_model="small", service_tier="batch")
    has(till.correct(charge, Used(cost=4)), amount=4, cost=4, usage=None, provider_request_id="r")


@pytest.mark.parametrize("is_released", [False, True])
def test_a_call_that_never_settled_is_billed_on_its_holds_terms_and_may_yet_settle(till, is_released):
    till.do(SetMarkup, model=OTHER, markup_bps=10_000)
    hold = till.reserve(LARGE, OTHER)
    if is_released:
        till.do(Release, hold_id=hold.id)
    has(till.correct(hold, tokens(10, served_model="other")), amount=60, model=OTHER)
    assert (till.entry.kind, till.one(Hold).state) == ("charge", "expired")
    assert till.settle(hold, tokens(1)).amount == 10
    till.correct(hold, 5)
    assert till.one(Hold).state == "settled"


def test_a_settle_that_waits_is_booked_before_the_correction(till):
    hold = till.hold(50)
    till.settle(hold, 20, defer=True)
    till.correct(hold, 30)
    assert till.journal()[1:] == [("charge", -20), ("adjustment", -10)]
    assert till.one(Hold).state == "settled"


def test_the_first_report_and_each_correction_are_recognised_when_recorded_again(till):
    charge = till.spend(response(10))
    for _ in range(2):
        assert till.correct(charge, response(20, "r2")).provider_request_id == "r"
    till.correct(charge, response(30, estimated=True))
    for known in (response(10), response(20, "r2")):
        has(till.spend(known), id=charge.id, amount=30, replayed=True)
    assert not till.spend(response(30)).replayed
    assert till.database.read("select operation, digest from receipts") == [("corrected_response", 0)]
    assert till.correct(till.spend(5), response(5, "r3")).provider_request_id == "r3"


@pytest.mark.parametrize(
    ("first", "is_held", "is_remembered"),
    [
        (response(10, estimated=True), True, False),
        (response(10, estimated=True), False, True),
        (response(10), True, True),
        (Used(amount=10, provider_request_id="r", estimated=True), True, True),
    ],
)
def test_only_a_held_calls_estimated_usage_is_forgotten_by_a_correction(till, first, is_held, is_remembered):
    charge = till.settle(till.reserve(), first) if is_held else till.spend(first)
    assert (till.correct(charge, response(20)).digest == charge.digest) is is_remembered


def test_a_first_report_outlasts_an_estimate_that_corrected_it(till):
    charge = till.settle(till.reserve(), response(10))
    till.correct(charge, response(20, estimated=True))
    assert till.correct(charge, response(30)).digest == charge.digest


def test_a_withdrawn_estimate_takes_the_corrections_report(till):
    hold = till.reserve()
    till.do(Heartbeat, hold_id=hold.id, usage_so_far=Usage(input_tokens=5))
    till.wait(HOUR)
    till.do(Release, hold_id=hold.id)
    assert till.correct(hold, tokens(10)).digest == till.spend(tokens(10, model=SMALL)).digest


def test_a_billed_call_is_corrected_from_its_charge_and_not_from_its_hold(till):
    charge = till.settle(till.reserve(), tokens(10, served_model="large"))
    has(till.correct(charge, tokens(20)), model=LARGE, amount=200)


def test_a_correction_drops_the_requested_model_only_if_it_names_another(till):
    first, second = (till.settle(till.reserve(), tokens(10, served_model="large")) for _ in range(2))
    has(till.correct(first, tokens(20, model=LARGE)), model=LARGE, requested_model=SMALL)
    has(till.correct(first, tokens(20, model=OTHER)), model=OTHER, requested_model=None)
    has(till.correct(second, tokens(20, served_model="free")), model=FREE, requested_model=SMALL)
    has(till.correct(second, tokens(20, model=LARGE, served_model="small")), model=SMALL, requested_model=LARGE)


def test_a_response_that_corrects_two_calls_stays_the_first_ones(till):
    first, second = till.spend(1), till.spend(2)
    for charge in (first, second):
        till.correct(charge, response(20))
    has(till.spend(response(20)), id=first.id, replayed=True)


def test_a_correction_keeps_the_mark_for_a_reported_tier_until_it_names_another(till):
    charge = till.spend(response(10, service_tier="odd"))
    assert till.correct(charge, tokens(20)).unpriced == ("p/small: service tier odd",)
    has(till.correct(charge, tokens(20, service_tier="batch")), amount=10, unpriced=None)
    assert till.settle(till.reserve(tier="odd"), tokens(10)).unpriced is None
