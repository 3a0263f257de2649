from tests.in_memory.till import DAY, command, has
from tests.support import NOON
from tillbook.core.accounts.records import AccountState
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.credit.operations.grants import GrantCredit
from tillbook.core.credit.records import Draw, Grant, Repayment
from tillbook.core.credit.rules.debt import paid_by
from tillbook.engine.loaded import BatchContext, LoadedAccount


def remaining(till):
    return [grant.remaining for grant in till.all(Grant)]


def test_a_charge_draws_by_draw_order_then_soonest_expiry_then_age_and_a_refund_goes_backwards(till):
    till.grant(10)
    till.grant(10)
    till.grant(10, expires_at=NOON + DAY)
    till.grant(10, draw_order=-1)
    charge = till.spend(45)
    assert charge.draws == (Draw(4, 10), Draw(3, 10), Draw(1, 10), Draw(2, 10), Draw(0, 5))
    assert dict(till.refund(charge, 16).moves) == {0: 5, 2: 10, 1: 1}
    assert dict(till.refund(charge).moves) == {1: 9, 3: 10, 4: 10}


def test_of_two_grants_the_one_that_expires_pays_first_and_the_other_is_left_alone(till):
    till.grant(10)
    till.grant(10, expires_at=NOON + DAY)
    assert till.spend(4).draws == (Draw(2, 4),)


def test_a_refund_of_debt_goes_to_the_grants_that_repaid_it(till):
    first, second, third = till.spend(10), till.spend(10), till.spend(10)
    for amount in (10, 4, 6, 3):
        till.grant(amount)
    assert dict(till.refund(third, 8).moves) == {0: 7, 7: 1}
    assert dict(till.refund(second, 7).moves) == {6: 6, 5: 1}
    assert dict(till.refund(first).moves) == {4: 10}
    assert remaining(till) == [10, 1, 6, 1]


def test_credit_skips_debt_that_was_refunded(till):
    calls = [till.spend(10) for _ in range(6)]
    for refunded in (4, 0, 2):
        till.refund(calls[refunded])
    one, two = till.grant(10).sequence, till.grant(15).sequence
    paid = [(part.start, part.stop, part.grant) for part in till.all(Repayment) if part.grant]
    assert paid == [(0, 20, one), (20, 55, two)]
    assert dict(till.refund(calls[5]).moves) == {0: 5, two: 5}
    assert dict(till.refund(calls[3]).moves) == {two: 10}


def test_refunded_credit_repays_other_debt_in_draw_order(till):
    till.grant(10, expires_at=NOON + DAY)
    till.grant(10)
    charge = till.spend(20)
    till.spend(5)
    till.refund(charge)
    assert remaining(till) == [5, 10]


def test_a_refund_and_a_grant_in_one_batch_repay_the_right_stretches(till):
    first, second = till.spend(10), till.spend(10)
    till.batch(command(Refund, charge_id=first.id, reason="why"), command(GrantCredit, amount=15, reason="why"))
    till.refund(second)
    assert remaining(till) == [15]


def test_a_refund_of_a_call_that_borrowed_and_then_drew_returns_both(till):
    charge = till.spend(10)
    till.grant(30)
    till.correct(charge, 15)
    assert till.refund(charge).amount == 15


def test_refunded_debt_is_skipped_only_once(till):
    first = till.spend(10)
    till.spend(20)
    grants = (command(GrantCredit, amount=amount, reason="why") for amount in (10, 5))
    till.batch(command(Refund, charge_id=first.id, amount=5, reason="why"), *grants)
    has(till.account, repaid=20, debt=10)


def test_a_stretch_was_paid_by_the_grants_that_overlap_it_latest_first():
    book = LoadedAccount(BatchContext(NOON, "", {}, 1), AccountState(id="acme", credit_limit=0, created_at=NOON))
    for grant, start, stop in [(1, 0, 10), (2, 10, 13), (3, 13, 20), (4, 20, 30)]:
        book.load(Repayment("acme", start, stop, grant))
    assert paid_by(book, 10, 20) == [Draw(3, 7), Draw(2, 3)]
