"""The last check before a refund is sent or a card is charged."""

import pytest

from tests.in_memory.paying import CARDS, disputed, paid, pay, refunded, save_card, tell
from tests.in_memory.till import HOUR, MINUTE
from tests.support import NOON
from tillbook import usd
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.operations.refills import EndAutoRefill, SetAutoRefill, StartRefill
from tillbook.payments.operations.sending import SendRefill, SendRefund
from tillbook.payments.records.payments import Payment


def ask_refund(till, dollars):
    return till.do(RefundPayment, payment_id="pi_1", amount=usd(dollars), reason="asked").refunds[-1].own_id


def test_only_the_refund_that_is_sent_is_marked_and_only_until_the_rail_has_it(till):
    pay(till)
    ask_refund(till, 1)
    id = ask_refund(till, 4)
    assert till.do(SendRefund, id=id, grant=1) is True
    assert [refund.sent_at for refund in till.one(Payment).refunds] == [None, NOON]
    tell(till, refunded(400, own_id=id, state="pending"))
    assert till.do(SendRefund, id=id, grant=1) is False


@pytest.mark.parametrize(
    ("spent", "fact", "is_sent"),
    [
        (0, disputed("open"), False),
        (0, disputed("inquiry"), True),
        (0, disputed("open", local_amount=700), True),
        (0, disputed("open", local_amount=701), False),
        (0, disputed("open", local_amount=701, may_be_refund=True), False),
        (6, disputed("open", local_amount=100), False),
        (6, refunded(100), False),
    ],
)
def test_a_refund_is_not_sent_if_what_is_left_of_its_payment_cannot_cover_it(till, spent, fact, is_sent):
    pay(till)
    id = ask_refund(till, 4)
    till.spend(usd(spent))
    tell(till, fact)
    assert till.do(SendRefund, id=id, grant=1) is is_sent


@pytest.mark.parametrize(("wait", "is_ended"), [(MINUTE, False), (MINUTE, True), (HOUR, False)])
def test_a_card_is_charged_only_with_consent_and_before_its_attempt_expires(till, wait, is_ended):
    save_card(till)
    till.do(SetAutoRefill, threshold=usd(5), amount=usd(10), monthly_cap=usd(22), offer=CARDS)
    attempt = till.do(StartRefill, offer=CARDS)
    till.wait(wait)
    if is_ended:
        till.do(EndAutoRefill)
    is_charged = wait < HOUR and not is_ended
    assert till.do(SendRefill, id=attempt.id) is is_charged
    assert till.account.auto_refill.attempt_sent_at == (till.now if is_charged else None)


def test_the_next_attempt_starts_unmarked_and_the_last_is_not_sent_again(till):
    save_card(till)
    till.do(SetAutoRefill, threshold=usd(5), amount=usd(10), monthly_cap=usd(22), offer=CARDS)
    till.do(SendRefill, id=(attempt := till.do(StartRefill, offer=CARDS)).id)
    tell(till, paid(attempt))
    till.spend(usd(10))
    assert till.do(StartRefill, offer=CARDS).id == till.account.auto_refill.attempt
    assert till.do(SendRefill, id=attempt.id) is False
    assert till.account.auto_refill.attempt_sent_at is None
