"""A refund or dispute whose webhook was lost, and which an operator has corrected by hand, counts once."""

import pytest

from tests.payments.rails.stand_ins.paypal import money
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
    assert (till.balance, "stays yours" in item.message) == (0, True)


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


def hold(till, dollars, *, dismiss=False):
    adjust(till, dollars)
    till.clock.advance(minutes=1)
    till.ledger.reconcile_rails()
    [item] = held(till)
    return till.ledger.resolve_review(item.id, actor="ann") if dismiss else item


def test_a_held_dispute_must_still_be_answered_and_stops_refills(till, stripe):
    dispute = stripe.dispute(till.buy(stripe))
    till.save_card(stripe)
    till.refill()
    hold(till, "-1")
    assert ("dispute", dispute.id) in till.reviews()
    assert not till.ledger.get_account("acme").auto_refill.enabled
    till.tell(stripe, stripe.lose(dispute.id))
    assert [kind for kind, _ in till.reviews()] == ["unmatched_reversal"]


@pytest.mark.parametrize(("verdict", "left"), [("won", "24"), ("lost", "-1")])
def test_approving_books_the_verdict_that_came_meanwhile(till, stripe, verdict, left):
    dispute = stripe.dispute(payment := till.buy(stripe))
    item = hold(till, "-1")
    till.tell(stripe, stripe.move_dispute(dispute.id, verdict))
    till.ledger.resolve_review(item.id, book=True, actor="ann")
    assert (till.balance, till.reviews()) == (usd(left), [])
    assert [each.state for each in till.ledger.get_payment(payment).disputes] == [verdict]


def test_each_turn_of_a_dispute_that_was_left_to_an_adjustment_asks_for_another(till, stripe):
    dispute = stripe.dispute(till.buy(stripe))
    hold(till, "-25", dismiss=True)
    for verdict, outcome in [("won", "stays yours"), ("lost", "went back")]:
        till.tell(stripe, stripe.move_dispute(dispute.id, verdict) + dispute.webhooks)
        [report] = till.ledger.reconcile_rails()
        [item] = held(till)
        assert (outcome in item.message, item.advice.steps[0].action, report.booked) == (True, "adjust", 0)
        till.ledger.resolve_review(item.id, actor="ann")


def test_a_chargeback_is_booked_though_a_refund_was_left_to_an_adjustment(till, stripe):
    stripe.refund(payment := till.buy(stripe), 1303)
    hold(till, "-12.50", dismiss=True)
    till.tell(stripe, stripe.dispute(payment, 1303).webhooks)
    assert (standing(till), held(till)) == ((0, 0), [])


@on("paypal")
@pytest.mark.parametrize("ending", ["reversal", "refund"])
def test_paypals_second_name_for_the_same_money_is_not_booked_either(till, provider, ending):
    dispute = provider.dispute(payment := till.buy(provider))
    hold(till, "-25", dismiss=True)
    till.tell(provider, provider.lose(dispute.id) if ending == "reversal" else provider.refund(payment, 2606).webhooks)
    assert (standing(till), held(till)) == ((0, 0), [])


@on("paypal")
def test_approving_takes_only_the_part_that_was_lost(till, provider):
    dispute = provider.dispute(till.buy(provider))
    item = hold(till, "-1")
    till.tell(provider, provider.resolve(dispute.id, "RESOLVED_BUYER_FAVOUR", money(1303, "USD")))
    till.ledger.resolve_review(item.id, book=True, actor="ann")
    assert standing(till) == (usd("11.50"), 0)
