"""Earnings mature, and are then moved into credit or paid by hand."""

import pytest

from tests.creators.owners import list_app
from tests.payments.reporting import buy, on_both_databases, on_sqlite, reporting
from tests.support import remaining
from tillbook import IdempotencyConflict, InvalidRequest, Ledger, usd
from tillbook.creators.operations.payouts import PayOut


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


@pytest.fixture(autouse=True)
def charge(ledger):
    """It earns ann $3.50."""
    list_app(ledger)
    buy(ledger, "pi_1", 10)
    return ledger.charge("acme", amount=usd(10), app="app")


def standing(ledger):
    earnings = ledger.earnings("ann")
    return earnings.available, earnings.maturing, earnings.paid_out


def by_hand(ledger, amount=None, reference="wire"):
    return ledger.pay_out("ann", amount, method="manual", reference=reference)


@on_both_databases
@pytest.mark.parametrize(("config", "days"), [(None, 30), ({"pricing": {"earnings_mature_days": 7}}, 7)])
def test_earnings_mature_after_the_delay_and_a_refund_matures_with_them(ledger, charge, clock, days):
    clock.advance(days=days, microseconds=-1)
    ledger.refund(charge.id, usd(2), reason="slow")
    assert standing(ledger) == (0, usd("2.80"), 0)
    with pytest.raises(InvalidRequest, match=r"has \$0.00 of mature earnings"):
        by_hand(ledger)
    clock.advance(microseconds=1)
    assert standing(ledger) == (usd("2.80"), 0, 0)


def test_earnings_move_into_purchased_credit_once(ledger, clock):
    clock.advance(days=30)
    payouts = [ledger.pay_out("ann", usd("1.000001"), method="credit", idempotency_key="k") for _ in range(2)]
    assert [(payout.id, payout.state) for payout in payouts] == [(payouts[0].id, "paid")] * 2
    with pytest.raises(InvalidRequest, match=r"has \$2.499999"):
        ledger.pay_out("ann", usd("2.50"), method="credit")
    ledger.pay_out("ann", method="credit")
    assert remaining(ledger, "ann") == [("purchased", usd("1.000001")), ("purchased", usd("2.499999"))]
    assert standing(ledger) == (0, 0, usd("3.50"))


def test_a_transfer_is_recorded_once_in_whole_cents_and_frees_its_earnings_if_it_comes_back(ledger, charge, clock):
    ledger.refund(charge.id, usd("0.01"), reason="slow")
    clock.advance(days=30)
    payout = by_hand(ledger)
    assert (by_hand(ledger).replayed, standing(ledger)) == (True, (usd("0.0065"), 0, usd("3.49")))
    with pytest.raises(IdempotencyConflict):
        by_hand(ledger, usd(1))
    for _ in range(2):
        ledger.cancel_payout(payout.id, reason="closed account")
    assert (standing(ledger), ledger.balance("ann").balance) == ((usd("3.4965"), 0, 0), 0)


@on_both_databases
def test_negative_earnings_block_payouts_until_new_ones_cover_them(ledger, rail, clock):
    clock.advance(days=30)
    by_hand(ledger)
    rail.dispute("pi_1", "lost")
    ledger.create_account("fan")
    buy(ledger, "pi_2", 30, "fan")
    ledger.charge("fan", amount=usd(12), app="app")
    assert standing(ledger) == (-usd("3.50"), usd("4.20"), usd("3.50"))
    for terms in [{"method": "credit"}, {"method": "manual", "reference": "second"}]:
        with pytest.raises(InvalidRequest, match=r"has -\$3.50"):
            ledger.pay_out("ann", usd("0.01"), **terms)
    clock.advance(days=30)
    assert by_hand(ledger, reference="second").amount == usd("0.70")


@on_both_databases
def test_two_payouts_of_one_batch_do_not_take_the_same_earnings(ledger, rail, clock):
    clock.advance(days=30)
    first, second = rail.batch(*(PayOut(account="ann", amount=usd(2), method="credit") for _ in range(2)))
    assert (first.state, type(second), standing(ledger)) == ("paid", InvalidRequest, (usd("1.50"), 0, usd(2)))


@on_both_databases
@pytest.mark.parametrize("taken_by", ["a payout", "a chargeback"])
def test_a_process_whose_clock_is_behind_pays_out_nothing_that_is_gone(ledger, rail, url, clock, taken_by):
    clock.advance(days=31)
    by_hand(ledger) if taken_by == "a payout" else rail.dispute("pi_1")
    behind = Ledger(url, clock=lambda: clock.after(seconds=-1), background=False)
    with behind, pytest.raises(InvalidRequest, match=r"has \$0.00"):
        by_hand(behind, reference="second")


@on_sqlite
def test_an_owner_who_owes_for_a_reversed_payment_is_paid_into_credit_first(ledger, rail, clock):
    buy(ledger, "pi_ann", 2, "ann")
    ledger.charge("ann", amount=usd(2))
    rail.dispute("pi_ann", "lost")
    clock.advance(days=30)
    with pytest.raises(InvalidRequest, match=r"owes \$2.00"):
        by_hand(ledger)
    ledger.pay_out("ann", usd(2), method="credit")
    assert (ledger.balance("ann").recovery_debt, by_hand(ledger).amount) == (0, usd("1.50"))
