"""Refunds and corrections, with the faults that other billing systems have shipped."""

import pytest

from tests.support import MINI, chat_response, remaining
from tillbook import HoldClosed, InvalidRequest, Usage, usd


def balance(ledger):
    return ledger.balance("acme").balance


@pytest.mark.sqlite_is_enough
def test_refunds_never_add_up_to_more_than_the_charge(funded):
    charge = funded.charge("acme", amount=usd(1))
    part = funded.refund(charge.id, usd("0.30"), reason="slow", actor="ops")
    assert (part.amount, part.corrects, part.reason, part.actor) == (usd("0.30"), charge.entry_id, "slow", "ops")
    with pytest.raises(InvalidRequest, match=r"\$0\.70 left"):
        funded.refund(charge.id, usd("0.71"), reason="greedy")
    assert funded.refund(charge.id, reason="the rest").amount == usd("0.70")
    with pytest.raises(InvalidRequest):
        funded.refund(charge.id, reason="again")
    assert (balance(funded), funded.get_charge(charge.id).refunded) == (usd(10), usd(1))


@pytest.mark.sqlite_is_enough
def test_a_refund_returns_to_the_grants_that_paid(funded, clock):
    funded.grant("acme", usd(1), reason="trial", expires_at=clock.after(days=1))
    charge = funded.charge("acme", amount=usd(3))
    funded.refund(charge.id, usd("2.50"), reason="wrong")
    assert remaining(funded) == [("promotional", usd("0.50")), ("purchased", usd(10))]
    clock.advance(days=2)
    funded.refund(charge.id, reason="wrong")
    assert remaining(funded) == [("promotional", usd("0.50")), ("purchased", usd(10))]
    clock.advance(days=30)
    assert remaining(funded) == [("purchased", usd(10))]


@pytest.mark.sqlite_is_enough
def test_what_expiry_billed_comes_back_once_after_a_refund_and_a_late_release(funded, clock):
    hold = funded.reserve("acme", amount=usd(1))
    funded.heartbeat(hold.id, amount_so_far=usd("0.40"))
    clock.advance(minutes=16)
    funded.run_due()
    funded.refund(hold.charge_id, reason="crashed")
    funded.release(hold.id)
    assert balance(funded) == usd(10)


@pytest.mark.sqlite_is_enough
def test_a_call_corrected_down_and_then_refunded_returns_its_price_once(funded):
    charge = funded.charge("acme", amount=usd(1))
    funded.correct(charge.id, amount=usd("0.60"), reason="overcounted")
    assert (funded.refund(charge.id, reason="goodwill").amount, balance(funded)) == (usd("0.60"), usd(10))


@pytest.mark.sqlite_is_enough
def test_a_crashed_call_that_was_corrected_is_not_billed_again_by_its_settle(funded):
    hold = funded.reserve("acme", amount=usd(1))
    funded.correct(hold.id, amount=usd("0.50"), reason="on the provider's bill")
    funded.settle(hold.id, amount=usd("0.50"))
    assert (balance(funded), funded.balance("acme").held) == (usd("9.50"), 0)


@pytest.mark.sqlite_is_enough
def test_of_forty_different_settles_the_first_stands_and_the_rest_raise(funded):
    hold = funded.reserve("acme", model=MINI, input_tokens=10_000)
    funded.settle(hold.id, response=chat_response())
    for completion in range(39):
        with pytest.raises(HoldClosed):
            funded.settle(hold.id, response=chat_response(completion=completion))
    assert balance(funded) == usd(10) - 2100


def test_an_overrun_repaid_by_a_promotion_is_promotional_again_after_a_refund(funded, clock):
    charge = funded.settle(funded.reserve("acme", amount=usd(10)).id, amount=usd(15))
    funded.grant("acme", usd(5), reason="promotion", expires_at=(expiry := clock.after(days=7)))
    funded.refund(charge.id, reason="runaway agent")
    assert [(grant.kind, grant.remaining, grant.expires_at) for grant in funded.grants("acme")] == [
        ("promotional", usd(5), expiry),
        ("purchased", usd(10), None),
    ]


@pytest.mark.sqlite_is_enough
def test_a_later_hold_does_not_draw_on_a_grant_that_waits_for_an_earlier_one(funded, clock):
    funded.grant("acme", usd(2), reason="trial", expires_at=clock.after(minutes=1))
    earlier = funded.reserve("acme", amount=usd(2))
    clock.advance(minutes=2)
    funded.settle(funded.reserve("acme", amount=usd(1)).id, amount=usd(1))
    assert remaining(funded) == [("promotional", usd(2)), ("purchased", usd(9))]
    funded.settle(earlier.id, amount=usd(2))
    assert remaining(funded) == [("purchased", usd(9))]


@pytest.mark.sqlite_is_enough
def test_one_search_at_ten_dollars_a_thousand_is_a_cent(funded):
    assert funded.charge("acme", model="anthropic/claude-sonnet-4-5", usage=Usage(web_searches=1)).amount == 10_000


@pytest.mark.sqlite_is_enough
def test_a_correction_prices_new_usage_and_names_what_it_corrects(funded):
    charge = funded.charge("acme", model=MINI, response=chat_response())
    corrected = funded.correct(charge.id, response=chat_response(completion=2000), reason="revised", actor="ops")
    *_, entry = funded.entries("acme")
    assert (corrected.amount, entry.amount, entry.corrects, entry.actor) == (2700, -600, charge.entry_id, "ops")


@pytest.mark.sqlite_is_enough
def test_what_expiry_billed_can_be_refunded_without_background_work(funded, clock):
    hold = funded.reserve("acme", amount=10)
    funded.heartbeat(hold.id, amount_so_far=4)
    clock.advance(hours=1)
    assert funded.refund(hold.charge_id, reason="crashed").amount == 4
