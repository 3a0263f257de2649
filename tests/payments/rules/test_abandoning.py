"""A person ends the errand of a refund, a refill or a checkout."""

import pytest

from tests.in_memory.paying import CARDS, open_top_up, pay, refunded, save_card, tell
from tests.in_memory.till import HOUR, MINUTE, has, invalid
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.alerts.operations import ResolveMessage
from tillbook.core.outbox.operations import GiveUp
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.operations.refills import SetAutoRefill, StartRefill
from tillbook.payments.records.errands import RailAnswer
from tillbook.payments.records.payments import Payment, TopUp

HAS_NONE = RailAnswer(NOON + HOUR, False)


@pytest.fixture
def refund(till):
    """The id of a refund of $4.00 that has not been sent."""
    pay(till)
    return till.do(RefundPayment, payment_id="pi_1", amount=usd(4), reason="asked").refunds[0].own_id


def give_up(till, about):
    till.do(GiveUp, id=f"msg_{about}", lease=None, error="down")


def ending(about, action, finding=None):
    return {"id": f"msg_{about}", "action": action, "finding": finding, "actor": "eve"}


@pytest.mark.parametrize(
    ("action", "words", "state", "dollars"),
    [("made", "made", "succeeded", 6), ("not_made", "not made", "rejected", 10)],
)
def test_a_persons_word_decides_where_the_rail_cannot_say(till, refund, action, words, state, dollars):
    row = till.do(ResolveMessage, **ending(refund, action))
    assert row.error == naming(refund, "eve", f"was {words}", "stripe")
    assert (till.one(Payment).refunds[0].state, till.account.balance) == (state, usd(dollars))


def test_no_word_is_taken_while_the_errand_is_being_tried(till, refund):
    till.database.read(f"update outbox set lease = 'worker', due_at = due_at + 60000000 where id = 'msg_{refund}'")
    assert till.refusal(ResolveMessage, **ending(refund, "made")) == invalid(naming(f"msg_{refund}", "being tried"))
    till.wait(MINUTE)
    assert till.do(ResolveMessage, **ending(refund, "made")).state == "done"


def test_a_refund_is_dropped_only_once_its_errand_is_dead_and_the_rail_surely_has_none(till, refund):
    alive = invalid(naming(f"msg_{refund}", "dead errand"))
    assert till.refusal(ResolveMessage, **ending(refund, "drop", HAS_NONE)) == alive
    give_up(till, refund)
    for action, finding, parts in [
        ("made", HAS_NONE, ("stripe has no", refund)),
        ("drop", None, ("stripe", refund, "It was not asked.", "Mend", '"made"', '"not_made"')),
        ("drop", RailAnswer(NOON, None, "Timed out."), ("stripe", refund, "Timed out.")),
        ("drop", RailAnswer(NOON + HOUR - MINUTE, False), ("stripe", "2026-12-25 13:01 UTC")),
    ]:
        assert till.refusal(ResolveMessage, **ending(refund, action, finding)) == invalid(naming(*parts))
    assert till.do(ResolveMessage, **ending(refund, "drop", HAS_NONE)).error == naming(refund, "eve", "stripe has none")
    assert till.account.balance == usd(10)


def test_a_refund_that_the_rail_has_taken_needs_no_word_and_outlasts_its_errand(till, refund):
    tell(till, refunded(400, own_id=refund, state="pending"))
    give_up(till, refund)
    assert till.refusal(ResolveMessage, **ending(refund, "made")) == invalid(naming(refund, "nobody's word"))
    has(till.do(ResolveMessage, **ending(refund, "not_made")), state="done", error="down")
    assert till.one(Payment).refunds[0].state == "pending"


def test_a_checkout_is_dropped_without_the_rails_word(till):
    give_up(till, id := open_top_up(till).id)
    assert till.do(ResolveMessage, **ending(id, "drop")).error == "down"
    has(till.one(TopUp), state="failed", failure=naming("An operator", "up."))


def test_a_refill_cannot_be_credited_on_a_persons_word(till):
    save_card(till)
    till.do(SetAutoRefill, threshold=usd(5), amount=usd(10), monthly_cap=usd(22), offer=CARDS)
    id = till.do(StartRefill, offer=CARDS).id
    assert till.refusal(ResolveMessage, **ending(id, "made")) == invalid(naming("record the payment"))
    till.do(ResolveMessage, **ending(id, "not_made"))
    has(till.one(TopUp, id=id), state="failed", failure=naming("eve", "not made"))
