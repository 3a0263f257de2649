"""The ids that rails store, by which a refund or a payout is recognised after a restore."""

from hashlib import blake2b

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, pay, refunded, tell
from tests.in_memory.till import conflict, has
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.payments import Payment
from tillbook.payments.rules.references import credit_taken_by, is_keyed, keyed_payout_id, keyed_refund_id

REFUND = {"payment_id": "pi_1", "reason": "asked"}
KEYED = "ref_" + blake2b(b'["pi_1","k"]', digest_size=12).hexdigest()


@pytest.fixture
def in_euros(till):
    """$10.00 of credit, bought for €5.00."""
    pay(till, offer=replace(CARDS, decimals={"EUR": 2}, rate=5 * 10**9))
    return till.one(Payment)


def test_the_recipe_of_a_keyed_id_never_changes(till):
    account = replace(till.account, created_at=NOON)
    assert keyed_payout_id(account, "k") == "pay_" + blake2b(b'["acme",1798200000.0,"k"]', digest_size=12).hexdigest()
    assert keyed_refund_id("pi_1", "k") == KEYED
    assert (keyed_payout_id(account, None), keyed_refund_id("pi_1", None)) == (None, None)


def test_a_refunds_id_follows_from_its_key_and_carries_the_credit_if_the_local_amount_does_not(till, in_euros):
    till.do(RefundPayment, amount=usd(4), idempotency_key="k", **REFUND)
    till.do(RefundPayment, amount=usd("1.01"), **REFUND)
    keyed, odd, by_hand = till.do(RefundPayment, amount=usd(1), reference="t1", idempotency_key="j", **REFUND).refunds
    assert (keyed.own_id, odd.own_id[:4], odd.own_id[-8:]) == (KEYED, "ref_", "_1010000")
    ids = (KEYED, f"{KEYED}_1010000", odd.own_id, by_hand.own_id)
    assert [is_keyed(id) for id in ids] == [True, True, False, False]


@pytest.mark.parametrize(
    ("own_id", "cents", "credit"),
    [
        ("ref_a", 50, usd(1)),
        ("ref_a", 1, usd("0.02")),
        ("ref_a", 500, usd(10)),
        ("ref_a_1010000", 50, usd("1.01")),
        ("ref_a_9000000", 50, usd(1)),
        ("ref_a_b", 50, usd(1)),
        ("ref_a", 0, None),
        ("ref_a", 501, None),
        ("theirs", 50, None),
        (None, 50, None),
    ],
)
def test_a_lost_refund_took_the_credit_that_its_id_carries_if_that_fits_its_amount(in_euros, own_id, cents, credit):
    assert repr(credit_taken_by(own_id, in_euros, cents)) == repr(credit)


def test_a_lost_refund_is_booked_as_ours_and_its_key_makes_no_second_one(till, in_euros):
    tell(till, refunded(50, currency="EUR", own_id=f"{KEYED}_1010000"))
    has(till.one(Payment), clawed_back=usd("1.01"), fee_returned=0)
    other = conflict(naming("'k'", "another amount"))
    assert till.refusal(RefundPayment, amount=usd(1), idempotency_key="k", **REFUND) == other
    has(till.do(RefundPayment, amount=usd("1.01"), idempotency_key="k", **REFUND), replayed=True)
    assert len(till.one(Payment).refunds) == 1


def test_a_lost_refund_is_recognised_beside_others_but_only_once(till, in_euros):
    for id, own_id in [("re_1", "ref_a"), ("re_2", "ref_b"), ("re_3", "ref_b")]:
        tell(till, refunded(50, id, currency="EUR", own_id=own_id))
    assert [refund.own_id for refund in till.one(Payment).refunds] == ["ref_a", "ref_b", None]
