"""Credit that came from earnings goes back with them. Each owner earns 70% of what their model is paid."""

from unittest.mock import patch

import pytest

from tests.db.format_2 import script_about
from tests.payments.reporting import buy, on_both_databases, on_sqlite, reporting
from tests.support import run_sql
from tests.upkeep.sums import MEND_COUNTS
from tillbook import InsufficientCredit, InvalidRequest, Unavailable, usd
from tillbook.creators.operations.payouts import PayOut
from tillbook.engine.queue import CommandQueue

OWNERS = ("ann", "bob", "cyd", "dan")
NOTHING = (0, 0)


class Market:
    def __init__(self, ledger, rail):
        self.ledger, self.rail = ledger, rail
        for owner in OWNERS:
            ledger.create_account(owner)
            ledger.set_listing(f"local/{owner}", kind="model", owner=owner, hosted=True)

    def spend(self, account, dollars, owner):
        return self.ledger.charge(account, amount=usd(dollars), model=f"local/{owner}")

    def take_as_credit(self, owner):
        return self.ledger.pay_out(owner, method="credit")

    def cash_out(self, owner):
        return self.ledger.pay_out(owner, method="manual", reference="wire")

    def start(self):
        """Ann buys $1,000 and spends it on Bob's model, and Bob takes his $700 as credit."""
        buy(self.ledger, "pi_1", 1000, "ann")
        charge = self.spend("ann", 1000, "bob")
        assert self.take_as_credit("bob").amount == usd(700)
        return charge

    def stands(self, *accounts):
        """The balance and the available earnings of each, in dollars."""
        ledger = self.ledger
        return [(ledger.balance(id).balance / usd(1), ledger.earnings(id).available / usd(1)) for id in accounts]

    def dispute_and_stop(self):
        """As if the process died between the customer's commit and the owner's."""
        with patch.object(CommandQueue, "_follow_up", return_value={}):
            self.rail.dispute("pi_1")


@pytest.fixture
def config():
    models = {f"local/{owner}": {"input_mtok": "1", "output_mtok": "1"} for owner in OWNERS}
    return {"pricing": {"earnings_mature_days": 0, "models": models}}


@pytest.fixture
def market(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield Market(ledger, rail)


@on_both_databases
def test_unspent_credit_leaves_with_its_earnings_and_returns_when_the_dispute_is_won(market, ledger):
    market.start()
    market.rail.dispute("pi_1")
    assert market.stands("bob") == [NOTHING]
    assert ledger.earnings("bob").paid_out == 0
    assert ledger.trial_balance().accounts.get("earnings", 0) == 0
    with pytest.raises(InsufficientCredit):
        market.spend("bob", 700, "cyd")
    market.rail.dispute("pi_1", "won")
    assert market.stands("bob") == [(700, 0)]
    assert [entry.reason for entry in ledger.entries("bob")] == ["earnings", "earnings reversed", "earnings restored"]


@on_both_databases
def test_spent_credit_is_owed_and_charged_back_down_the_chain(market, ledger):
    market.start()
    market.spend("bob", 700, "cyd")
    market.take_as_credit("cyd")
    market.spend("cyd", 400, "dan")
    market.rail.dispute("pi_1")
    assert market.stands(*OWNERS) == [(-1000, 0), (-700, 0), (-400, 0), NOTHING]
    assert ledger.balance("bob").recovery_debt == usd(700)
    assert ledger.audit().problems == []
    market.rail.dispute("pi_1", "won")
    assert market.stands(*OWNERS) == [NOTHING, NOTHING, (90, 0), (0, 280)]


@on_sqlite
def test_a_circle_comes_to_rest_at_once_even_where_owners_keep_everything(market, ledger):
    for owner in ("bob", "cyd"):
        ledger.set_listing(f"local/{owner}", kind="model", owner=owner, hosted=True, share_bps=10_000)
    buy(ledger, "pi_1", 1000, "ann")
    for account, owner in [("ann", "bob"), ("bob", "cyd"), ("cyd", "bob")]:
        market.spend(account, 1000, owner)
        market.take_as_credit(owner)
    market.rail.refund("pi_1", 1)
    assert sum(ledger.balance(owner).balance for owner in OWNERS) == usd("999.98")
    assert len(list(ledger.entries("bob"))) < 10
    market.rail.refund("pi_1", 1, "failed")
    assert market.stands("bob", "cyd") == [(1000, 0), NOTHING]


@on_sqlite
def test_a_customer_cannot_repay_their_dispute_with_what_it_earned_them(market, ledger):
    buy(ledger, "pi_1", 1000, "ann")
    market.spend("ann", 1000, "ann")
    market.take_as_credit("ann")
    market.rail.dispute("pi_1")
    assert market.stands("ann") == [(-1000, 0)]


@on_sqlite
def test_a_refund_of_the_call_takes_the_credit_too(market, ledger):
    ledger.refund(market.start().id, usd(400), reason="poor answer")
    assert market.stands("ann", "bob") == [(400, 0), (420, 0)]


@on_sqlite
def test_other_earnings_keep_the_credit_standing_unless_they_were_paid_in_cash(market, ledger):
    market.start()
    buy(ledger, "pi_2", 1000, "dan")
    market.spend("dan", 1000, "bob")
    market.rail.dispute("pi_1")
    assert market.stands("bob") == [(700, 0)]
    market.rail.dispute("pi_1", "won")
    market.cash_out("bob")
    market.rail.dispute("pi_1", id="dp_2")
    assert market.stands("bob") == [NOTHING]


@on_both_databases
def test_new_earnings_restore_what_was_taken(market, ledger):
    market.start()
    market.spend("bob", 700, "cyd")
    market.rail.dispute("pi_1")
    buy(ledger, "pi_2", 500, "dan")
    market.spend("dan", 500, "bob")
    ledger.run_due()
    assert market.stands("bob", "cyd") == [(-350, 0), (0, 245)]


@on_sqlite
def test_after_a_crash_the_owner_cannot_spend_the_credit(market):
    market.start()
    market.dispute_and_stop()
    with pytest.raises(InsufficientCredit):
        market.spend("bob", 700, "cyd")
    assert market.stands("bob") == [NOTHING]


@on_both_databases
def test_after_a_crash_no_later_owner_is_paid(market):
    market.start()
    market.spend("bob", 700, "cyd")
    market.dispute_and_stop()
    with pytest.raises(Unavailable, match="still being passed on"):
        market.rail.submit(PayOut(account="cyd", method="manual", reference="wire"))
    with pytest.raises(InvalidRequest, match=r"has \$0.00 of mature earnings"):
        market.cash_out("cyd")


@on_sqlite
def test_after_a_crash_a_later_owner_gets_no_refund_of_what_they_owe(market, ledger):
    market.start()
    market.spend("bob", 700, "cyd")
    market.take_as_credit("cyd")
    buy(ledger, "pi_2", 490, "cyd")
    market.spend("cyd", 490, "dan")
    market.dispute_and_stop()
    with pytest.raises(InvalidRequest, match=r"\$0.00 of payment pi_2"):
        ledger.refund_payment("pi_2", reason="asked", reference="wire")


@on_sqlite
def test_owners_lose_only_what_the_house_has_lost(market, ledger):
    buy(ledger, "pi_1", 100, "ann")
    market.spend("ann", 100, "bob")
    buy(ledger, "pi_2", 100, "ann")
    ledger.grant("ann", usd(500), reason="welcome")
    market.rail.dispute("pi_1")
    assert market.stands("bob") == [(0, 70)]
    market.rail.dispute("pi_2")
    assert market.stands("bob") == [NOTHING]
    for id, dollars, available in [("pi_3", 40, 28), ("pi_4", 100, 70)]:
        buy(ledger, id, dollars, "ann")
        assert market.stands("bob") == [(0, available)]


@on_both_databases
def test_credit_counts_as_a_recovery_again_once_its_dispute_is_won(market, ledger):
    buy(ledger, "pi_2", 100, "bob")
    market.spend("bob", 100, "cyd")
    market.start()
    market.rail.dispute("pi_2")
    assert market.stands("bob", "cyd") == [(600, 0), (0, 70)]
    market.rail.dispute("pi_1", id="dp_2")
    assert market.stands("bob", "cyd") == [(-100, 0), NOTHING]
    market.rail.dispute("pi_1", "won", id="dp_2")
    ledger.run_due()
    assert market.stands("bob", "cyd") == [(600, 0), (0, 70)]


@on_both_databases
def test_the_upgrade_gives_back_what_owners_lost_although_the_house_did_not(market, ledger, url):
    buy(ledger, "pi_1", 100, "ann")
    market.spend("ann", 100, "bob")
    buy(ledger, "pi_2", 40, "ann")
    market.rail.dispute("pi_1")
    as_in_format_1 = f"""insert into accruals
        select id || '1', account, owner, kind, {-usd(28)}, house, about, listing, "grant", matures_at, booked_at
        from accruals where kind = 'chargeback'"""
    run_sql(url, as_in_format_1)
    assert market.stands("bob") == [NOTHING]
    statements = script_about("Clawbacks and earned credit", url).split(";\n")
    run_sql(url, next(statement for statement in statements if "insert into accruals" in statement))
    run_sql(url, MEND_COUNTS)
    assert market.stands("bob") == [(0, 28)]
