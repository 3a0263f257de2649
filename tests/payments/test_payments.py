"""Payments that an operator records, and refunds that an operator asks for."""

import pytest

from tests.payments.reporting import buy, on_both_databases, on_sqlite, reporting
from tests.support import journal, remaining
from tillbook import IdempotencyConflict, InvalidRequest, NotFound, usd
from tillbook.payments.operations.payments import RecordPayment


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


def grant(ledger, payment_id, dollars, account="acme", **terms):
    return ledger.grant(account, usd(dollars), reason="paid", kind="purchased", payment_id=payment_id, **terms)


@pytest.mark.sqlite_is_enough
def test_record_payment_and_grant_share_their_ids(ledger):
    ledger.create_account("other")
    first, second = ledger.record_payment("acme", usd(10), payment_id="wire-1"), grant(ledger, "wire-2", 5)
    again = grant(ledger, "wire-1", 10), ledger.record_payment("acme", usd(5), payment_id="wire-2")
    assert (again[0].id, again[1].entry_id) == (first.entry_id, second.id)
    assert [answer.replayed for answer in again] == [True, True]
    for account, dollars in [("acme", 11), ("other", 10)]:
        with pytest.raises(IdempotencyConflict):
            grant(ledger, "wire-1", dollars, account)
        with pytest.raises(IdempotencyConflict):
            ledger.record_payment(account, usd(dollars), payment_id="wire-2")
    assert (journal(ledger), journal(ledger, "other")) == ([("grant", usd(10)), ("grant", usd(5))], [])
    assert [(payment.id, payment.rail) for payment in ledger.payments("acme")] == [
        ("wire-1", "bank"),
        ("wire-2", "manual"),
    ]


@on_both_databases
def test_one_payment_that_is_presented_thrice_in_a_batch_credits_once(ledger, rail):
    ledger.create_account("other")
    copies = [RecordPayment(account=account, amount=usd(10), payment_id="p") for account in ("acme", "other", "acme")]
    first, stolen, again = rail.batch(*copies)
    assert (first.replayed, type(stolen), again.replayed) == (False, IdempotencyConflict, True)
    assert (journal(ledger), journal(ledger, "other")) == ([("grant", usd(10))], [])


@on_both_databases
def test_a_rail_adopts_a_granted_payment_with_its_fee_and_credits_nothing(ledger, rail):
    top_up = rail.open(usd(25), fee_bps=290, fee_fixed=usd("0.30"))
    grant(ledger, "pi_1", 25)
    assert rail.pay(top_up, "pi_1").state == "paid"
    payment = ledger.get_payment("pi_1")
    assert (payment.rail, payment.fee, journal(ledger)) == ("stripe", usd("1.06"), [("grant", usd(25))])


def test_an_operator_refunds_only_credit_that_is_neither_used_nor_held(ledger):
    ledger.record_payment("acme", usd(10), payment_id="wire")
    ledger.charge("acme", amount=usd("2.995"))
    ledger.reserve("acme", amount=usd(2))
    with pytest.raises(InvalidRequest, match=r"\$5.005 of payment wire is neither used nor held"):
        ledger.refund_payment("wire", usd("5.01"), reason="asked", reference="back-1")
    payment = ledger.refund_payment("wire", reason="asked", reference="back-1", actor="ops")
    entry = list(ledger.entries("acme"))[-1]
    assert (entry.kind, entry.amount, entry.actor, entry.corrects) == ("clawback", -usd(5), "ops", payment.entry_id)
    assert ledger.refund_payment("wire", reason="asked", reference="back-1").replayed
    assert ledger.balance("acme").available == usd("0.005")


@on_sqlite
def test_promotional_credit_and_other_payments_are_not_refunded_in_place_of_a_spent_payment(ledger):
    buy(ledger, "spent", 10)
    ledger.charge("acme", amount=usd(10))
    ledger.grant("acme", usd(10), reason="welcome")
    buy(ledger, "unused", 10)
    with pytest.raises(InvalidRequest, match=r"\$0.00 of payment spent"):
        ledger.refund_payment("spent", reason="asked", reference="back")


@on_sqlite
def test_a_refund_that_cannot_be_made_is_refused_with_its_cause(ledger):
    ledger.record_payment("acme", usd(10), payment_id="wire")
    ledger.refund_payment("wire", usd(1), reason="asked", reference="back-1")
    with pytest.raises(NotFound):
        ledger.refund_payment("unknown", reason="asked", reference="back-2")
    with pytest.raises(InvalidRequest, match="reference"):
        ledger.refund_payment("wire", reason="asked")
    with pytest.raises(InvalidRequest, match="whole number of cents"):
        ledger.refund_payment("wire", usd("1.001"), reason="asked", reference="back-2")
    with pytest.raises(IdempotencyConflict):
        ledger.refund_payment("wire", usd(2), reason="asked", reference="back-1")
    assert ledger.balance("acme").balance == usd(9)


@on_sqlite
def test_what_is_left_of_a_payment_with_a_fraction_of_a_cent_is_refunded_in_whole_cents(ledger):
    grant(ledger, "odd", "10.005")
    ledger.charge("acme", amount=usd(5))
    [refund] = ledger.refund_payment("odd", reason="asked", reference="back").refunds
    assert (refund.local_amount, ledger.balance("acme").balance) == (500, usd("0.0025"))


@on_both_databases
@pytest.mark.parametrize("outcome", ["rejected", "failed"])
def test_a_refund_takes_its_credit_at_once_and_restores_it_if_the_rail_does_not_pay(ledger, rail, outcome):
    buy(ledger, "pi_1", 10)
    [refund] = rail.request_refund("pi_1", usd(4)).refunds
    assert remaining(ledger) == [("purchased", usd(6))]
    for _ in range(2):
        rail.refund("pi_1", 400, outcome, own_id=refund.own_id)
    assert journal(ledger)[1:] == [("clawback", -usd(4)), ("restoration", usd(4))]
    assert [review.kind for review in ledger.reviews()] == ["refund_failed"]


@on_sqlite
def test_an_operators_refund_takes_exactly_its_principal_and_keeps_the_fee(ledger, rail):
    rail.pay(rail.open(usd(25), fee_bps=290, fee_fixed=usd("0.30")), "pi_1")
    [refund] = rail.request_refund("pi_1", usd(10)).refunds
    rail.refund("pi_1", 1000, own_id=refund.own_id)
    rail.refund("pi_1", 1000)
    payment = ledger.get_payment("pi_1")
    assert (refund.local_amount, payment.fee_returned, journal(ledger)[1:]) == (1000, 0, [("clawback", -usd(10))])


@on_sqlite
def test_expired_credit_is_not_refunded(ledger, clock):
    grant(ledger, "pass", 10, expires_at=clock.after(days=1))
    clock.advance(days=1)
    with pytest.raises(InvalidRequest, match=r"\$0.00 of payment pass"):
        ledger.refund_payment("pass", reason="asked", reference="back")
