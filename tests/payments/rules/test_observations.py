import pytest

from tests.in_memory.paying import CARDS, open_top_up, paid, pay, tell
from tests.in_memory.till import has
from tillbook.payments.operations.top_ups import SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import TopUp
from tillbook.reviews.records import Review


@pytest.mark.parametrize("names", ["nothing", "another rail's", "a card"])
def test_a_payment_that_matches_no_checkout_of_its_rail_waits_for_a_person(till, names):
    top_up = till.do(SaveCard, offer=CARDS) if names == "a card" else open_top_up(till)
    rail = "paypal" if names == "another rail's" else "stripe"
    answer = tell(till, paid(top_up, top_up=None if names == "nothing" else top_up.id), rail)
    assert answer == (top_up if names == "a card" else None)
    assert f"came by {rail} and was not credited: it matches no top-up. " in till.one(Review).message
    assert (till.journal(), till.one(TopUp)) == ([], top_up)


def test_a_rail_has_no_say_about_anothers_top_up(till):
    top_up = open_top_up(till)
    assert tell(till, facts.Failed(top_up=top_up.id, reason="No."), "paypal") is None
    assert till.one(TopUp) == top_up


def test_a_doubt_holds_an_unfinished_top_up_for_a_person(till):
    doubt = facts.Doubt(top_up=open_top_up(till).id, payment_id="pi_1", message="Look.")
    assert tell(till, doubt) == till.one(TopUp, state="review")
    has(till.one(Review), kind="payment_in_doubt", about="pi_1", message="Look.")


def test_a_doubt_leaves_a_paid_top_up_alone_and_is_dropped_if_it_is_about_that_payment(till):
    top_up = pay(till)
    for payment_id in ("pi_1", "pi_2"):
        assert tell(till, facts.Doubt(top_up=top_up.id, payment_id=payment_id, message="Look.")) == top_up
    assert tell(till, facts.Doubt(payment_id="pi_3", message="Look.")) is None
    assert {review.about for review in till.all(Review)} == {"pi_2", "pi_3"}


def test_a_payment_that_was_recorded_needs_no_top_up(till):
    till.buy(5)
    tell(till, paid(open_top_up(till), top_up=None))
    assert till.all(Review) == []
