"""What owners lose when a payment that earned them something goes back."""

import pytest

from tests.creators.owners import earned, list_app
from tests.payments.reporting import buy, disputed, on_both_databases, on_sqlite, reporting
from tillbook import usd
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.pricing.price import Used


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


@pytest.fixture(autouse=True)
def paid(ledger):
    list_app(ledger)
    buy(ledger, "pi_1", 10)


def spend(ledger, dollars, app="app"):
    return ledger.charge("acme", amount=usd(dollars), app=app)


@pytest.mark.parametrize(("is_all_spent", "kept"), [(True, ("0.70", "0")), (False, ("2.38", "1.12"))])
def test_a_dispute_reverses_what_its_payment_earned_and_a_win_restores_it(ledger, rail, is_all_spent, kept):
    """If $8 of the second payment is left to cover the dispute, the house and the owners lose only a fifth."""
    list_app(ledger, "bob", "other")
    buy(ledger, "pi_2", 10)
    spend(ledger, 4, "other")
    spend(ledger, 8)
    if is_all_spent:
        spend(ledger, 8, app=None)
    rail.dispute("pi_1")
    assert (earned(ledger), earned(ledger, "bob")) == tuple(map(usd, kept))
    rail.dispute("pi_1", "won")
    assert (earned(ledger), earned(ledger, "bob")) == (usd("2.80"), usd("1.40"))


@on_sqlite
def test_a_refund_reverses_earnings_only_as_far_as_it_reaches_into_spent_credit(ledger, rail):
    spend(ledger, 4)
    rail.refund("pi_1", 600)
    assert earned(ledger) == usd("1.40")
    rail.refund("pi_1", 100, id="re_2")
    assert earned(ledger) == usd("1.05")


@on_both_databases
def test_a_charge_that_is_refunded_after_a_chargeback_is_not_reversed_twice(ledger, rail):
    charge = spend(ledger, 10)
    rail.dispute("pi_1")
    ledger.refund(charge.id, usd(4), reason="fraud")
    assert earned(ledger) == 0
    rail.dispute("pi_1", "won")
    assert earned(ledger) == usd("2.10")


@on_sqlite
@pytest.mark.parametrize("rail_is_first", [True, False])
def test_an_owner_loses_nothing_for_another_call_that_is_refunded_in_credit_and_in_cash(ledger, rail, rail_is_first):
    spend(ledger, 5)
    other = spend(ledger, 5, app=None)
    steps = [lambda: ledger.refund(other.id, reason="broken"), lambda: rail.refund("pi_1", 500)]
    for step in reversed(steps) if rail_is_first else steps:
        step()
    assert earned(ledger) == usd("1.75")


@on_sqlite
def test_a_won_dispute_restores_what_another_payments_refund_took_because_of_it(ledger, rail):
    spend(ledger, 10, app=None)
    buy(ledger, "pi_2", 10)
    spend(ledger, 4)
    rail.dispute("pi_1")
    rail.refund("pi_2", 500)
    rail.dispute("pi_1", "won")
    assert earned(ledger) == usd("1.40")


@on_both_databases
def test_a_chargeback_reaches_a_charge_of_its_own_batch(ledger, rail):
    spend(ledger, 2)
    charge, _ = rail.batch(ChargeNow(account="acme", used=Used(amount=usd(4)), app="app"), disputed("pi_1"))
    assert (charge.amount, earned(ledger)) == (usd(4), 0)


@on_sqlite
def test_debt_that_a_disputed_payment_repaid_earns_only_if_the_dispute_is_won(ledger, rail):
    ledger.record("acme", amount=usd(14), app="app")
    buy(ledger, "pi_2", 4)
    rail.dispute("pi_2")
    ledger.run_due()
    assert earned(ledger) == usd("3.50")
    rail.dispute("pi_2", "won")
    assert earned(ledger) == usd("4.90")
