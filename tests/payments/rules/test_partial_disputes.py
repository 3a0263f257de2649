"""The payment is $11.00: $10.00 of credit and a fee of $1.00."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import disputed, pay, refunded, tell
from tests.in_memory.till import has
from tests.wording import naming
from tillbook import usd
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.payments import Payment
from tillbook.reviews.records import Review

REVERSAL = "reversal-pi_1"


def part(cents, state="lost", **other):
    return disputed(state, local_amount=cents, **{"currency": "USD"} | other)


def test_a_dispute_takes_its_share_of_the_principal_and_of_the_fee_until_it_is_won(till):
    pay(till)
    tell(till, part(275, "open"))
    has(till.one(Payment), clawed_back=usd("2.50"), fee_returned=usd("0.25"), local_clawed_back=250)
    has(till.entry, kind="clawback", amount=-usd("2.50"), reason="payment disputed")
    assert till.one(Review).message == "2.75 USD of payment pi_1 is questioned; answer dp_1 at stripe."
    tell(till, part(110, "lost"))
    has(till.entry, kind="restoration", amount=usd("1.50"), reason="dispute reduced")
    tell(till, part(110, "won"))
    has(till.one(Payment), clawed_back=0, fee_returned=0, local_clawed_back=0)


@pytest.mark.parametrize(
    ("facts", "dollars"),
    [
        pytest.param([part(110), part(220, id="dp_2"), refunded(330)], 6, id="parts add up"),
        pytest.param([part(880), part(880, id="dp_2"), refunded(330)], 10, id="never past the payment"),
        pytest.param([part(110), disputed("open", id="dp_2")], 10, id="no amount is all"),
        pytest.param([part(550, "open"), part(220, "open", step=1), part(330, "won")], 2, id="a later step"),
        pytest.param([disputed("lost"), part(110)], 1, id="learnt at the same step"),
        pytest.param([disputed("lost", step=9), part(110), part(550, "open")], 1, id="learnt at an earlier step"),
        pytest.param([part(110), part(220)], 2, id="the larger of two at one step"),
        pytest.param([part(110), part(110, id=REVERSAL)], 1, id="a dispute and its reversal"),
        pytest.param([part(110), part(330, id=REVERSAL), refunded(110)], 4, id="a larger reversal"),
        pytest.param([disputed("lost"), disputed("lost", id=REVERSAL), part(110)], 1, id="both stored with no amount"),
        pytest.param([part(110, "open"), disputed("lost", id=REVERSAL)], 10, id="a reversal of everything"),
        pytest.param([part(220, "open"), part(220, may_be_refund=True), refunded(220)], 2, id="settled by a refund"),
        pytest.param([part(220, may_be_refund=True), refunded(110)], 2, id="partly settled by a refund"),
        pytest.param(
            [part(110, may_be_refund=True), refunded(220), part(110, id=REVERSAL)], 3, id="reversed beside a refund"
        ),
        pytest.param([part(100, currency="EUR"), part(110)], 1, id="the payment's currency is preferred"),
    ],
)
def test_facts_come_to_one_result_in_any_order(till, facts, dollars):
    results = set()
    for number, order in enumerate(permutations(facts)):
        pay(till, payment_id=(id := f"pi_{number}"))
        for fact in (*order, *order):
            tell(till, replace(fact, payment_id=id))
        payment = till.one(Payment, id=id)
        has(payment, clawed_back=usd(dollars), fee_returned=usd(dollars) // 10, local_clawed_back=100 * dollars)
        results.add(frozenset(payment.disputes))
    assert len(results) == 1


def test_a_dispute_of_what_our_own_refund_left_takes_the_rest(till):
    pay(till)
    till.do(RefundPayment, payment_id="pi_1", amount=usd(4), reason="asked")
    tell(till, part(700))
    has(till.one(Payment), clawed_back=usd(10), fee_returned=usd(1), local_clawed_back=1000)


def test_a_dispute_in_another_currency_takes_everything_and_is_flagged(till):
    pay(till)
    tell(till, part(100, currency="EUR"))
    message = naming("dp_1", "1.00 EUR", "pi_1", "USD")
    has(till.one(Review), kind="unmatched_reversal", about="pi_1", message=message)
    assert till.account.balance == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(part(900, currency="EUR"), part(110), id="the payment's currency"),
        pytest.param(part(0), part(1), id="the larger amount"),
        pytest.param(part(100, currency="EUR"), part(100, currency="GBP"), id="the later name"),
    ],
)
def test_of_two_amounts_at_one_step_the_same_always_holds(till, first, second):
    pay(till)
    for fact in (first, second, first):
        tell(till, fact)
    has(till.one(Payment).disputes[0], local_amount=second.local_amount, currency=second.currency)


def test_an_earlier_fact_may_say_that_a_dispute_is_also_a_refund(till):
    pay(till)
    for fact in (part(110), part(110, "open", may_be_refund=True)):
        tell(till, fact)
    has(till.one(Payment).disputes[0], state="lost", may_be_refund=True)


def test_a_dispute_of_nothing_is_shown_as_nothing(till):
    pay(till)
    tell(till, part(0, "open"))
    assert till.one(Review).message == naming("0.00 USD", "pi_1")
