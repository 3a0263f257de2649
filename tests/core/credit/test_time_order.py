"""Entries in time order decide which credit pays, and when it ends."""

from datetime import UTC, datetime

from tests.payments.reporting import on_both_databases
from tests.support import journal, remaining
from tillbook import usd

pytestmark = on_both_databases


def test_known_fault_rolled_over_credit_expires_early(ledger, clock):
    ledger.set_allowance("acme", usd(10), rollover_cap=usd(6))
    ledger.charge("acme", amount=usd(1))
    clock.now = datetime(2027, 1, 31, 23, 59, 59, tzinfo=UTC)
    ledger.charge("acme", amount=usd(16))
    expiries = [(entry.amount, entry.occurred_at) for entry in ledger.entries("acme") if entry.kind == "expiry"]
    assert (expiries, ledger.balance("acme").balance) == ([(-usd(3), datetime(2027, 1, 1, tzinfo=UTC))], 0)


def test_known_fault_a_later_grant_pays_for_earlier_usage_out_of_order(ledger, clock):
    ledger.grant("acme", usd(10), reason="bought", kind="purchased")
    ledger.charge("acme", amount=usd(4))
    clock.advance(hours=1)
    ledger.grant("acme", usd(5), reason="trial", expires_at=clock.after(days=1))
    clock.advance(days=1)
    assert remaining(ledger) == [("purchased", usd(6))]
    assert journal(ledger)[-1] == ("expiry", -usd(5))
