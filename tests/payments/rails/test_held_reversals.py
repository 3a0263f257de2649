"""A refund or dispute whose webhook was lost, and which an operator has corrected by hand, counts once."""

import pytest

from tests.payments.rails.till import WITH_WEBHOOKS, on, on_both_databases
from tillbook import usd


@pytest.fixture
def stripe(till, connect):
    stand_in = connect("stripe")
    stand_in.clock = till.clock
    return stand_in


def adjust(till, dollars):
    till.ledger.adjust("acme", usd(dollars), reason="as the rail shows", actor="ann")


def held(till):
    return [item for item in till.ledger.reviews() if item.kind == "unmatched_reversal"]


def standing(till):
    return till.balance, till.ledger.balance("acme").recovery_debt


@on(*WITH_WEBHOOKS)
def test_a_refund_that_was_taken_back_by_hand_is_not_taken_again(till, provider):
    late = provider.refund(till.buy(provider), 2606).webhooks
    adjust(till, "-25")
    till.clock.advance(minutes=1)
    [report] = till.ledger.reconcile_rails()
    [item] = held(till)
    assert (report.booked, standing(till), "-$25.00" in item.message) == (0, (0, 0), True)
    till.ledger.resolve_review(item.id, actor="ann")
    till.tell(provider, late)
    [report] = till.ledger.reconcile_rails()
    assert (report.unplaced, standing(till), held(till)) == (0, (0, 0), [])


@on_both_databases
def test_approving_books_it_once_and_its_later_outcome_too(till, stripe):
    dispute = stripe.dispute(till.buy(stripe))
    till.buy(stripe)
    adjust(till, "-1")
    assert till.ledger.reconcile_rails()[0].unplaced
    [item] = held(till)
    assert (till.balance, "approve" in [step.action for step in item.advice.steps]) == (usd("49"), True)
    for _ in range(2):
        till.ledger.resolve_review(item.id, book=True, actor="ann")
    assert till.balance == usd("24")
    till.tell(stripe, stripe.win(dispute.id))
    assert (till.balance, held(till)) == (usd("49"), [])


def test_a_person_is_told_when_a_dispute_that_was_left_to_an_adjustment_is_won(till, stripe):
    dispute = stripe.dispute(till.buy(stripe))
    adjust(till, "-25")
    till.ledger.reconcile_rails()
    till.ledger.resolve_review(held(till)[0].id, actor="ann")
    till.tell(stripe, stripe.win(dispute.id))
    [item] = held(till)
    assert (till.balance, "staying yours" in item.message) == (0, True)


def test_credit_that_was_given_back_by_hand_is_not_given_again(till, stripe):
    till.tell(stripe, (dispute := stripe.dispute(till.buy(stripe))).webhooks)
    stripe.win(dispute.id)
    adjust(till, "25")
    till.ledger.reconcile_rails()
    assert (till.balance, len(held(till))) == (usd("25"), 1)


def test_an_adjustment_that_cannot_be_for_it_holds_nothing(till, stripe):
    adjust(till, "-1")
    till.clock.advance(minutes=1)
    stripe.refund(till.buy(stripe), 1303)
    adjust(till, "3")
    till.ledger.reconcile_rails()
    assert (till.balance, held(till)) == (usd("14.50"), [])


def test_a_webhook_is_not_held(till, stripe):
    payment = till.buy(stripe)
    adjust(till, "-1")
    till.tell(stripe, stripe.refund(payment, 1303).webhooks)
    assert (till.balance, held(till)) == (usd("11.50"), [])
