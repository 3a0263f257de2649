"""Rare orders of events, each of which could lose credit, bill a response twice or not bill it at all."""

import pytest

from tests.support import MINI, chat_response, journal, remaining
from tillbook import HoldClosed, Usage, usd
from tillbook.core.credit.records import Repayment
from tillbook.engine.loaded import LoadedAccount

FIRST = chat_response(10_000, 1_000, id="resp_1")
REVISED = chat_response(20_000, 2_000, id="resp_1")


@pytest.fixture
def spent_promotion(ledger, clock):
    """It expired empty, with a hold of 10 open. Answers with that hold and the charge that emptied it."""
    ledger.grant("acme", 10, reason="trial", expires_at=clock.after(minutes=5))
    hold, charge = ledger.reserve("acme", amount=10), ledger.record("acme", amount=10)
    clock.advance(minutes=6)
    ledger.run_due()
    return hold, charge


def test_credit_refunded_to_an_expired_grant_pays_for_an_earlier_hold(ledger, spent_promotion):
    hold, charge = spent_promotion
    ledger.refund(charge.id, reason="mistake")
    assert remaining(ledger) == [("promotional", 10)]
    ledger.settle(hold.id, amount=7)
    assert journal(ledger)[-3:] == [("refund", 10), ("rollover", 0), ("charge", -7)]
    assert remaining(ledger) == [("promotional", 3)]


@pytest.mark.sqlite_is_enough
def test_credit_refunded_to_an_expired_grant_outlasts_an_earlier_hold(ledger, clock, spent_promotion):
    ledger.refund(spent_promotion[1].id, reason="mistake")
    clock.advance(hours=1)
    assert remaining(ledger) == [("promotional", 10)]


@pytest.mark.sqlite_is_enough
def test_a_refund_to_one_expired_grant_while_another_waits_passes_the_audit(ledger, clock):
    ledger.grant("acme", 5, reason="trial", expires_at=clock.after(minutes=5), draw_order=1)
    ledger.grant("acme", 5, reason="trial", expires_at=clock.after(minutes=6))
    ledger.reserve("acme", amount=10)
    charge = ledger.record("acme", amount=5)
    clock.advance(minutes=7)
    ledger.refund(charge.id, reason="mistake")
    assert ledger.audit().problems == []
    assert ledger.balance("acme").available == 0


@pytest.mark.parametrize("first", [{"amount": 500}, {"response": FIRST}, {"response": FIRST | {"id": "resp_0"}}])
def test_record_skips_a_response_that_a_correction_billed(funded, first):
    charge = funded.settle(funded.reserve("acme", model=MINI, amount=9_000).id, **first)
    funded.correct(charge.id, response=REVISED, reason="invoice")
    again = funded.record("acme", model=MINI, response=REVISED)
    assert (again.id, again.replayed) == (charge.id, True)
    assert funded.balance("acme").balance == usd("10") - 4_200


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("estimated", [False, True])
@pytest.mark.parametrize("revised", [REVISED, REVISED | {"id": "resp_2"}])
def test_a_log_recorded_again_after_a_correction_bills_nothing(funded, estimated, revised):
    charge = funded.record("acme", model=MINI, response=FIRST, estimated=estimated)
    for _ in range(2):
        funded.correct(charge.id, response=revised, reason="invoice")
    assert funded.record("acme", model=MINI, response=FIRST, estimated=estimated).id == charge.id
    assert funded.balance("acme").balance == usd("10") - 4_200


@pytest.mark.sqlite_is_enough
def test_record_bills_a_response_whose_estimate_was_released(funded):
    hold = funded.reserve("acme", model=MINI, amount=9_000)
    funded.correct(hold.id, response=FIRST, estimated=True, reason="crashed")
    funded.release(hold.id)
    assert not funded.record("acme", model=MINI, response=FIRST).replayed
    assert funded.balance("acme").balance == usd("10") - 2_100


@pytest.mark.sqlite_is_enough
def test_refunds_of_unpaid_debt_are_read_only_when_credit_arrives(ledger, clock, monkeypatch):
    for _ in range(20):
        ledger.refund(ledger.record("acme", amount=3).id, 1, reason="goodwill")
    loaded, load = [], LoadedAccount.load
    monkeypatch.setattr(LoadedAccount, "load", lambda book, record: (loaded.append(type(record)), load(book, record)))

    ledger.set_credit_limit("acme", "unlimited")
    hold = ledger.reserve("acme", amount=3)
    clock.advance(hours=1)
    ledger.refund(ledger.settle(hold.id, amount=3).id, 1, reason="goodwill")
    assert loaded.count(Repayment) == 0

    ledger.grant("acme", 41, reason="invoice paid", kind="purchased")
    assert loaded.count(Repayment) == 21
    assert ledger.balance("acme").debt == 1


@pytest.mark.sqlite_is_enough
def test_the_key_of_a_call_settled_for_nothing_stays_closed_after_its_hold_is_purged(funded, clock):
    funded.settle(funded.reserve("acme", amount=5, idempotency_key="call").id, amount=0)
    clock.advance(days=31)
    funded.run_due()
    with pytest.raises(HoldClosed):
        funded.reserve("acme", amount=5, idempotency_key="call")


@pytest.mark.sqlite_is_enough
def test_refunded_credit_repays_other_debt_in_draw_order(ledger, clock):
    ledger.grant("acme", 5, reason="trial", expires_at=clock.after(days=1))
    ledger.grant("acme", 5, reason="top-up", kind="purchased")
    charge = ledger.charge("acme", amount=10)
    ledger.record("acme", amount=5)
    ledger.refund(charge.id, reason="mistake")
    assert remaining(ledger) == [("purchased", 5)]


@pytest.mark.sqlite_is_enough
def test_refunded_credit_repays_around_debt_that_was_refunded(ledger):
    ledger.grant("acme", 10, reason="trial")
    paid, cancelled, *_ = [ledger.record("acme", amount=amount) for amount in (10, 4, 20)]
    ledger.refund(cancelled.id, reason="mistake")
    ledger.refund(paid.id, reason="mistake")
    assert (ledger.balance("acme").debt, ledger.audit().problems) == (10, [])


@pytest.mark.sqlite_is_enough
def test_a_settled_response_is_recognised_after_an_estimated_correction_and_a_final_one(funded):
    hold = funded.reserve("acme", model=MINI, amount=9_000)
    charge = funded.settle(hold.id, response=FIRST)
    funded.correct(charge.id, amount=900, estimated=True, reason="disputed")
    funded.correct(charge.id, amount=800, reason="agreed")
    assert funded.settle(hold.id, response=FIRST).replayed
    assert funded.record("acme", model=MINI, response=FIRST).replayed


@pytest.mark.sqlite_is_enough
def test_record_skips_the_usage_that_replaced_a_settled_estimate(funded):
    charge = funded.settle(funded.reserve("acme", model=MINI, amount=9_000).id, response=FIRST, estimated=True)
    funded.correct(charge.id, usage=Usage(input_tokens=20_000, output_tokens=2_000), reason="invoice")
    assert funded.record("acme", model=MINI, response=REVISED).replayed


@pytest.mark.sqlite_is_enough
def test_a_correction_stands_against_the_stored_settle_that_it_corrects(funded):
    hold = funded.reserve("acme", amount=9)
    funded.correct(funded.settle(hold.id, amount=7, defer=True).id, amount=2, reason="disputed")
    funded.run_due()
    assert (journal(funded)[1:], funded.get_hold(hold.id).state) == ([("charge", -7), ("adjustment", 5)], "settled")


def test_a_correction_closes_the_item_for_late_usage_and_a_stored_settle_has_the_last_word(funded):
    hold = funded.release(funded.reserve("acme", amount=9).id)
    with pytest.raises(HoldClosed):
        funded.settle(hold.id, amount=3)
    funded.correct(hold.id, amount=1, reason="guess")
    funded.settle(hold.id, amount=7, defer=True)
    assert list(funded.reviews()) == []
    funded.run_due()
    assert funded.get_charge(hold.id).amount == 7


def test_a_stored_settle_replayed_by_its_key_does_not_answer_with_the_estimate_of_its_expiry(funded, clock):
    hold = funded.heartbeat(funded.reserve("acme", amount=9).id, amount_so_far=2)
    clock.advance(hours=1)
    funded.run_due()
    answers = [funded.settle(hold.id, amount=7, defer=True, idempotency_key="call") for _ in range(2)]
    assert [(charge.amount, charge.status) for charge in answers] == [(7, "pending")] * 2
