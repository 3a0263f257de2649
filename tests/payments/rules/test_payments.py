from msgspec.structs import replace

from tests.in_memory.paying import CARDS, open_top_up, paid, pay, tell
from tests.in_memory.till import conflict, has, invalid, not_found
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import SetCreditLimit, SetCurrency
from tillbook.core.outbox.records import Message
from tillbook.payments.operations.payments import RecordPayment, RefundPayment
from tillbook.payments.records.payments import Payment

REFUND = {"payment_id": "pi_1", "reason": "asked"}
TAKEN = conflict(naming("'pi_1'", "another amount", "another account"))


def too_much(unused, least="0.01 USD"):
    return invalid(f"{unused} of payment pi_1 is neither used nor held, and a refund is at least {least}.", "amount")


def test_a_recorded_payment_says_who_recorded_it_and_how_it_came(till):
    payment = till.do(RecordPayment, payment_id="pi_1", amount=usd(5), rail="Wise", actor="eve", idempotency_key="k")
    has(payment, rail="wise", amount=usd(5), local_amount=500, currency="USD", grant=1)
    has(till.entry, house="cash:wise", reason="paid by wise", actor="eve", idempotency_key="k")
    has(till.do(RecordPayment, payment_id="0x2", local_amount=1, currency="usdc"), amount=1, local_step=1)
    has(till.entry, house="cash:bank", actor="operator")
    assert ("", "payment", "pi_1") in till.database.read("select scope, operation, key from receipts")


def test_a_payment_that_is_recorded_again_must_agree(till):
    pay(till)
    for same in ({"amount": usd(10)}, {"local_amount": 1000, "currency": "USD"}, {"local_amount": 1100}):
        assert till.do(RecordPayment, payment_id="pi_1", **same).replayed is True
    for other in ({"amount": usd(11)}, {"amount": usd(10), "currency": "EUR"}, {"amount": usd(10), "account": "ann"}):
        assert till.refusal(RecordPayment, payment_id="pi_1", **other) == TAKEN


def test_a_refund_takes_the_credit_and_then_asks_the_rail(till):
    pay(till)
    payment = till.do(RefundPayment, amount=usd(4), actor="eve", idempotency_key="k", **REFUND)
    [refund] = payment.refunds
    assert refund.own_id.startswith("ref_")
    has(refund, id=None, amount=usd(4), local_amount=400, state="requested")
    has(till.entry, kind="clawback", amount=-usd(4), reason="asked", actor="eve", idempotency_key="k")
    errand = till.one(Message, id=f"msg_{refund.own_id}")
    has(errand, destination="rail-stripe", body={"about": refund.own_id, "grant": 1}, due_at=NOON)


def test_a_refund_with_a_reference_was_made_already_and_is_recorded_once(till):
    till.buy(usd(10))
    for reference in ("t1", "t2"):
        payment = till.do(RefundPayment, amount=usd(4), reference=reference, **REFUND)
    has(payment.refunds[1], id="t2", state="succeeded")
    assert till.entry.actor == "operator"
    for amount in (None, usd(4)):
        assert till.do(RefundPayment, amount=amount, reference="t1", **REFUND) == replace(payment, replayed=True)
    other = conflict(naming("'t1'", "another amount"))
    assert till.refusal(RefundPayment, amount=usd(1), reference="t1", **REFUND) == other
    assert till.all(Message, destination="rail-manual") == []


def test_two_refunds_without_a_reference_are_two(till):
    pay(till)
    for _ in range(2):
        till.do(RefundPayment, amount=usd(1), **REFUND)
    assert till.account.balance == usd(8)


def test_only_whole_cents_that_are_neither_used_nor_held_can_be_refunded(till):
    till.buy(usd(10))
    till.spend(usd(1) + 1)
    till.hold(usd(2))
    assert till.refusal(RefundPayment, amount=usd(7), **REFUND) == too_much("$6.999999")
    assert till.refusal(RefundPayment, amount=9_999, **REFUND) == too_much("$6.999999")
    odd = invalid("$0.015 is not a whole number of cents.", "amount")
    assert till.refusal(RefundPayment, amount=15_000, **REFUND) == odd
    assert till.do(RefundPayment, **REFUND).clawed_back == usd("6.99")
    till.do(SetCreditLimit, credit_limit=usd(1))
    till.hold(usd(1))
    assert till.refusal(RefundPayment, **REFUND) == too_much("$0.00")
    assert till.refusal(RefundPayment, payment_id="pi_9", reason="asked") == not_found(naming("no payment", "'pi_9'"))


def test_a_payment_of_odd_micro_dollars_can_be_refunded_whole(till):
    till.buy(5)
    has(till.one(Payment), local_amount=1, currency="USD", rate=10**10)
    assert till.do(RefundPayment, amount=5, **REFUND).clawed_back == 5


def test_a_refund_in_another_currency_is_in_the_rails_steps_at_the_payments_rate(till):
    till.set_rate("HUF", 300)
    till.do(SetCurrency, currency="HUF")
    pay(till, offer=replace(CARDS, decimals={"HUF": 0}, rate=200 * 10**10))
    has(till.entry, currency="HUF", rate=200 * 10**10, local_amount=200_000)
    assert till.refusal(RefundPayment, amount=4_999, **REFUND) == too_much("$10.00", "1.00 HUF")
    has(till.do(RefundPayment, amount=12_345, **REFUND).refunds[0], amount=12_345, local_amount=200)
    has(till.entry, amount=-12_345, rate=200 * 10**10, local_amount=-200)


def test_a_provisional_payment_is_refunded_only_at_its_rail(till):
    tell(till, paid(open_top_up(till), is_provisional=True))
    wait = invalid("stripe has yet to confirm this payment by webhook; refund it there, or wait.")
    assert till.refusal(RefundPayment, **REFUND) == wait
    assert till.do(RefundPayment, reference="t1", **REFUND).clawed_back == usd(10)
