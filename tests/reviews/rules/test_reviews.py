"""An item is resolved once, closes when its cause is mended, and is raised again when its cause comes back."""

import pytest

from tests.in_memory.paying import disputed, pay, refunded, tell
from tests.in_memory.till import HOUR, SMALL, command, has, invalid, tokens
from tests.support import NOON
from tillbook import HoldClosed, usd
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.operations.holds import Release
from tillbook.payments.operations.payments import RefundPayment
from tillbook.pricing.price import Used
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(1000)


def states(till, kind):
    items = sorted(till.all(Review, kind=kind), key=lambda item: item.created_at)
    return [(item.resolution, item.resolved_by) for item in items]


def settle_late(till, hold, amount=10):
    till.do(Release, hold_id=hold.id)
    with pytest.raises(HoldClosed):
        till.settle(hold, amount)


def report(till, hold, input, **terms):
    till.wait(HOUR)
    counts = {"input_tokens": input}
    return till.do(ReconcileCall, charge_id=hold.charge_id, provider="p", as_of=till.now, counts=counts, **terms)


def trouble(till, kind):
    """Raise an item of this kind about a new call, and answer with its hold and the item."""
    hold = till.reserve(SMALL)
    if kind == "settle_after_release":
        settle_late(till, hold)
    elif kind == "unconfirmed_call":
        till.do(Release, hold_id=hold.id, unconfirmed=True)
    elif kind == "never_settled":
        till.settle(hold, Used(amount=10, estimated=True), abandoned=True)
    else:
        till.settle(hold, tokens(10))
        till.do(Release, hold_id=hold.id) if kind == "release_after_charge" else report(
            till, hold, 99, approval_above=1
        )
    return hold, till.one(Review, kind=kind)


@pytest.mark.parametrize("kind", ["settle_after_release", "large_correction"])
@pytest.mark.parametrize("first", ["dismissed", "booked"])
def test_only_the_first_answer_counts_and_only_its_author_may_repeat_it(till, kind, first):
    hold, item = trouble(till, kind)
    till.now = NOON + 2 * HOUR
    till.do(ResolveReview, review_id=item.id, book=first == "booked", actor="ann")
    balance = till.account.balance
    till.wait(HOUR)
    assert till.do(ResolveReview, review_id=item.id, book=first == "booked", actor="ann").replayed
    ways = "correct" if (kind, first) == ("settle_after_release", "dismissed") else "correct or refund"
    told = (
        f"Review item {item.id} was {first} by ann on 2026-12-25 at 14:00 UTC. "
        f"To change what the call is billed, {ways} {hold.charge_id}."
    )
    for actor, book in [("bob", True), ("bob", False), (None, True), ("ann", first != "booked")]:
        assert till.refusal(ResolveReview, review_id=item.id, book=book, actor=actor) == invalid(told, book and "book")
    assert (states(till, kind), till.account.balance) == ([(first, "ann")], balance)


@pytest.mark.parametrize(
    ("kind", "menders"),
    [
        ("release_after_charge", "refund correct"),
        ("never_settled", "refund correct report"),
        ("large_correction", "correct"),
        ("settle_after_release", "correct"),
        ("unconfirmed_call", "correct"),
    ],
)
@pytest.mark.parametrize("way", ["refund", "correct", "report"])
def test_what_mends_an_item_about_a_call(till, kind, menders, way):
    hold, item = trouble(till, kind)
    if way == "refund":
        till.batch(command(Refund, charge_id=hold.charge_id, amount=1, reason="why", actor="ann"))
    elif way == "correct":
        till.correct(hold, 5, actor="ann")
    else:
        report(till, hold, 20, actor="ann")
    assert states(till, kind) == [("mended", "ann") if way in menders else (None, None)]
    if way in menders:
        assert "was mended by ann" in till.refusal(ResolveReview, review_id=item.id, book=True)["message"]
        has(till.do(ResolveReview, review_id=item.id, actor="bob"), resolved_by="ann", replayed=True)


def test_a_refund_that_answers_an_item_is_made_once(till):
    hold, item = trouble(till, "release_after_charge")
    asked = {"charge_id": hold.charge_id, "amount": 2, "reason": "why", "review_id": item.id}
    assert till.refusal(Refund, **asked | {"charge_id": till.spend(5).id})["field"] == "review_id"
    first, second = till.batch(command(Refund, actor="ann", **asked), command(Refund, actor="bob", **asked))
    assert (first.amount, "was mended by ann" in str(second), till.account.balance) == (2, True, 987)


def test_booking_late_usage_closes_the_calls_other_items(till):
    hold, _ = trouble(till, "unconfirmed_call")
    for amount in (10, 20):
        till.wait(HOUR)
        settle_late(till, hold, amount)
    first = min(till.all(Review, kind="settle_after_release"), key=lambda item: item.created_at)
    till.do(ResolveReview, review_id=first.id, book=True, actor="ann")
    assert states(till, "settle_after_release") == [("booked", "ann"), ("mended", "ann")]
    assert states(till, "unconfirmed_call") == [("mended", "ann")]


def test_usage_that_is_left_unbilled_again_raises_another_item(till):
    hold, _ = trouble(till, "settle_after_release")
    till.correct(hold, Used(amount=10, estimated=True))
    till.wait(HOUR)
    settle_late(till, hold)
    assert states(till, "settle_after_release") == [("mended", "operator"), (None, None)]


def test_a_report_that_still_differs_from_a_corrected_call_asks_again(till):
    hold, item = trouble(till, "large_correction")
    till.correct(hold, tokens(11))
    assert report(till, hold, 99, approval_above=1).outcome == "waiting"
    assert states(till, "large_correction") == [(None, None)]
    assert [event["review"] for event in till.events("review.opened")] == [item.id] * 2


@pytest.mark.parametrize("ending", ["won", "lost"])
def test_a_dismissed_inquiry_that_becomes_a_dispute_is_raised_again_until_it_ends(till, ending):
    pay(till)
    tell(till, disputed("inquiry"))
    till.do(ResolveReview, review_id=till.one(Review).id, actor="ann")
    tell(till, disputed("inquiry", step=1))
    assert states(till, "dispute") == [("dismissed", "ann")]
    till.wait(HOUR)
    tell(till, disputed("open", step=2))
    assert states(till, "dispute") == [("dismissed", "ann"), (None, None)]
    tell(till, disputed(ending, step=3))
    assert states(till, "dispute") == [("dismissed", "ann"), ("mended", "tillbook")]


def test_each_reversal_that_fits_no_payment_has_its_item(till):
    pay(till)
    for id in ("re_1", "re_1", "re_2"):
        tell(till, refunded(100, id), rail="paypal")
    assert len(states(till, "unmatched_reversal")) == 2


def test_a_failed_refund_is_mended_by_one_that_covers_it(till):
    pay(till)
    [refund] = till.do(RefundPayment, payment_id="pi_1", amount=usd(4), reason="asked").refunds
    tell(till, refunded(400, state="failed", own_id=refund.own_id))
    for dollars, state in [(1, (None, None)), (4, ("mended", "ann"))]:
        till.do(RefundPayment, payment_id="pi_1", amount=usd(dollars), reason="again", actor="ann")
        assert states(till, "refund_failed") == [state]
