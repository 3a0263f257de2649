"""PayPal tells of the same money as a dispute, a reversal and a refund. However it is heard of, it counts once."""

from itertools import permutations

import pytest

from tests.payments.rails.stand_ins.paypal import money
from tests.support import sample
from tillbook import usd

LOST, WON = "RESOLVED_BUYER_FAVOUR", "RESOLVED_SELLER_FAVOUR"


@pytest.fixture
def paypal(till, connect):
    paypal = connect("paypal")
    till.set_up("paypal", paypal.settings())  # Without a fee, the figures are round.
    return paypal


def dollars(amount):
    return money(amount * 100, "USD")


def moved(direction, amount, reason="DISPUTE_SETTLEMENT"):
    return {"affected_party": "SELLER", "type": direction, "reason": reason, "amount": dollars(amount)}


def lost_and_reversed(paypal, payment):
    yield (dispute := paypal.dispute(payment, local_amount=500)).webhooks
    yield paypal.reverse(payment, 500)
    yield paypal.resolve(dispute.id, LOST)


def lost_and_then_refunded(paypal, payment):
    yield (dispute := paypal.dispute(payment, local_amount=500)).webhooks
    yield paypal.resolve(dispute.id, LOST, dollars(5))
    yield paypal.refund(payment, 500).webhooks


def settled_by_a_smaller_refund(paypal, payment):
    yield (dispute := paypal.dispute(payment, "INQUIRY", 2000)).webhooks
    yield paypal.refund(payment, 500).webhooks
    yield paypal.resolve(dispute.id, LOST, dollars(5))


def lost_after_an_unrelated_refund(paypal, payment):
    yield paypal.refund(payment, 1000).webhooks
    yield (dispute := paypal.dispute(payment, local_amount=500)).webhooks
    yield paypal.resolve(dispute.id, LOST)


def lost_before_an_unrelated_refund(paypal, payment):
    yield paypal.resolve(paypal.dispute(payment, local_amount=500).id, LOST)
    yield paypal.refund(payment, 1000).webhooks


def reversed_twice_with_no_dispute(paypal, payment):
    yield paypal.reverse(payment, 500)
    yield paypal.reverse(payment, 700)


def reversed_and_won(paypal, payment):
    yield (dispute := paypal.dispute(payment, local_amount=500)).webhooks
    yield paypal.reverse(payment, 500)
    yield paypal.win(dispute.id)


def won_beside_a_larger_reversal(paypal, payment):
    yield paypal.reverse(payment, 3000) + paypal.reverse(payment, 500)
    yield paypal.win(paypal.dispute(payment, local_amount=500).id)


def lost_won_and_lost_again(paypal, payment):
    yield paypal.lose(id := paypal.dispute(payment, local_amount=500).id)
    yield paypal.win(id)
    movements = [moved("DEBIT", 5), moved("CREDIT", 5), moved("DEBIT", 5)]
    yield paypal.reverse(payment, 500) + paypal.resolve(id, LOST, money_movements=movements)


STORIES = {
    lost_and_reversed: 5,
    lost_and_then_refunded: 5,
    settled_by_a_smaller_refund: 5,
    lost_after_an_unrelated_refund: 15,
    lost_before_an_unrelated_refund: 15,
    reversed_twice_with_no_dispute: 12,
    reversed_and_won: 0,
    won_beside_a_larger_reversal: 30,
    lost_won_and_lost_again: 5,
}


@pytest.mark.parametrize("story", STORIES)
def test_what_paypal_took_is_taken_once_however_it_is_heard_of(till, paypal, story):
    def as_it_happens(steps):
        for webhooks in steps:
            till.tell(paypal, webhooks)

    def afterwards(order):
        return lambda steps: as_it_happens(map(list(steps).__getitem__, order))

    def by_history_first(steps):
        steps = list(steps)
        till.ledger.reconcile_rails("paypal")
        assert till.balance == expected
        as_it_happens(steps)

    count, expected = len(list(story(paypal, paypal.pay_elsewhere().payment_id))), 0
    orders = sample(permutations(range(count)), 4, story.__name__)
    for hear in (by_history_first, as_it_happens, *map(afterwards, orders)):
        expected += usd(100 - STORIES[story])
        hear(story(paypal, till.buy(paypal, "100")))
        assert till.balance == expected
        if hear is as_it_happens:
            till.ledger.reconcile_rails("paypal")
            assert till.balance == expected
    assert till.reviews() == []


def offer(kind, **amount):
    return {"offer": {"history": [{"event_type": "ACCEPTED", "offer_type": kind, **amount}]}}


@pytest.mark.parametrize(
    ("ending", "taken"),
    [
        ({}, 20),
        ({"refunded": dollars(8)}, 8),
        (offer("REFUND", offer_amount=dollars(7)), 7),
        (offer("REPLACEMENT_WITHOUT_REFUND"), 0),
        ({"refunded": dollars(20), "money_movements": [moved("DEBIT", 6), moved("DEBIT", 15, "DISPUTE_FEE")]}, 6),
    ],
)
def test_a_dispute_holds_its_part_and_ends_with_what_the_merchant_lost(till, paypal, ending, taken):
    dispute = paypal.dispute(till.buy(paypal, "100"), local_amount=2000)
    till.tell(paypal, dispute.webhooks)
    assert till.balance == usd(80)
    till.tell(paypal, paypal.resolve(dispute.id, LOST, **ending))
    assert till.balance == usd(100 - taken)


@pytest.mark.parametrize(
    ("total", "by_item", "taken", "is_doubted"),
    [(125, None, [100, 25], False), (15, [5, 10], [5, 10], False), (50, None, [40, 10], True)],
)
def test_a_dispute_of_two_payments_is_shared_between_them(till, paypal, total, by_item, taken, is_doubted):
    ids = [till.buy(paypal, "100"), till.buy(paypal, "25")]
    both = [{"seller_transaction_id": id, "gross_amount": paypal.captures[id]["amount"]} for id in ids]
    for transaction, part in zip(both, by_item or (), strict=False):
        transaction["items"] = [{"dispute_amount": dollars(part)}]
    dispute = paypal.dispute(ids[0], local_amount=total * 100, disputed_transactions=both)
    till.tell(paypal, paypal.resolve(dispute.id, LOST))
    assert [till.ledger.get_payment(id).clawed_back for id in ids] == [usd(part) for part in taken]
    assert bool(till.reviews()) == is_doubted


def test_a_refund_pays_its_dispute_even_if_paypal_no_longer_shows_the_order(till, paypal):
    payment = till.buy(paypal, "100")
    paypal.orders.clear()
    for webhooks in settled_by_a_smaller_refund(paypal, payment):
        till.tell(paypal, webhooks)
    assert till.balance == usd(95)


@pytest.mark.parametrize("may_search", [True, False])
def test_a_reversal_that_looks_like_a_refund_counts_once_and_a_win_gives_it_back(till, paypal, may_search):
    dispute = paypal.dispute(payment := till.buy(paypal, "100"), local_amount=500)
    lost = paypal.lose(dispute.id)
    del next(iter(paypal.all_refunds.values()))["note_to_payer"]
    till.tell(paypal, lost)
    assert (till.balance, till.reviews()) == (usd(95), [])
    if not may_search:
        paypal.features = ("Disputes",)
    till.tell(paypal, paypal.resolve(dispute.id, WON, money_movements=[moved("DEBIT", 5), moved("CREDIT", 5)]) + lost)
    till.ledger.reconcile_rails("paypal")
    outcome = (usd(100), []) if may_search else (usd(95), [("payment_in_doubt", payment)])
    assert (till.balance, till.reviews()) == outcome


def test_a_win_does_not_give_back_a_refund_that_the_merchant_made(till, paypal):
    dispute = paypal.dispute(payment := till.buy(paypal, "100"), local_amount=500)
    till.tell(paypal, paypal.refund(payment, 500).webhooks + paypal.resolve(dispute.id, WON))
    assert till.balance == usd(95)


def test_refunds_are_booked_by_an_app_that_may_not_read_disputes(till, paypal):
    paypal.features = ()
    till.tell(paypal, paypal.refund(till.buy(paypal, "100"), 500).webhooks)
    assert till.balance == usd(95)


# What Tillbook does not know


@pytest.mark.parametrize("resource", ["checkout-order", "capture", "refund", "dispute"])
def test_an_unknown_event_raises_one_item_if_it_is_about_our_payment(till, paypal, resource):
    def about(payment):
        return {
            "checkout-order": lambda: paypal.order_of[payment],
            "capture": lambda: paypal.captures[payment],
            "refund": lambda: paypal.all_refunds[paypal.refund(payment, 100).id],
            "dispute": lambda: paypal.disputes[paypal.dispute(payment).id],
        }[resource]()

    ours = about(till.buy(paypal))
    till.tell(paypal, [paypal.event("PAYMENT.NEW.THING", resource, about(paypal.pay_elsewhere().payment_id))])
    assert till.reviews() == []
    till.tell(paypal, [paypal.event("PAYMENT.NEW.THING", resource, ours)] * 2)
    [item] = till.ledger.reviews()
    assert (item.kind, "PAYMENT.NEW.THING" in item.message, till.balance) == ("payment_in_doubt", True, usd(25))


def test_an_event_that_means_nothing_raises_nothing(till, paypal):
    till.tell(paypal, [paypal.event("CHECKOUT.ORDER.COMPLETED", "checkout-order", paypal.order_of[till.buy(paypal)])])
    assert till.reviews() == []


@pytest.mark.parametrize("table", ["orders", "captures", "all_refunds", "disputes"])
def test_an_unknown_status_raises_an_item(till, paypal, table):
    unpaid, paying = till.top_up(paypal), paypal.pay(till.top_up(paypal))
    till.tell(paypal, paying.webhooks)
    id, webhooks = {
        "orders": lambda: (unpaid.reference, []),
        "captures": lambda: paying,
        "all_refunds": lambda: paypal.refund(paying.payment_id, 100),
        "disputes": lambda: paypal.dispute(paying.payment_id, "INQUIRY"),
    }[table]()
    getattr(paypal, table)[id]["status"] = "MISLAID"
    till.tell(paypal, webhooks)
    till.ledger.check_top_up(unpaid.id)
    paypal.violations = [violation for violation in paypal.violations if "MISLAID" not in violation]
    [item] = [item for item in till.ledger.reviews() if item.kind == "payment_in_doubt"]
    assert ("MISLAID" in item.message, till.balance) == (True, usd(25))
