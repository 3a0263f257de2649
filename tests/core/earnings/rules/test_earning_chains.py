"""Random chains of purchases, calls, payouts, disputes, wins and repayments among owners who are also customers."""

import os
from itertools import count
from random import Random

import pytest

from tests.in_memory.paying import disputed
from tests.in_memory.till import LARGE, OTHER, SMALL
from tests.proof.sandbox import at_once
from tillbook import InvalidRequest, TillbookError, cents
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import CreateAccount
from tillbook.core.accounts.records import AccountState
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.records.calls import Charge
from tillbook.core.credit.operations.grants import GrantCredit
from tillbook.core.earnings.records import Accrual, Setback
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import PayOut
from tillbook.creators.records import Payout
from tillbook.payments.operations.facts import Observe
from tillbook.payments.records.payments import Payment
from tillbook.pricing.price import Used
from tillbook.upkeep.audit import audit

RUNS = int(os.environ.get("TILLBOOK_MODEL_RUNS", "40")) // 5
MODELS = {"acme": SMALL, "ann": LARGE, "bob": OTHER}
CIRCLES = (28, 102)
"""Seeds whose owners pass a loss round and round, unless a credit stays in doubt once it has been."""
DUST = 1000
"""Micro-dollars. Each chargeback is rounded in its owner's favour."""


class Market:
    def __init__(self, till, seed, shares=(7000, 10_000)):
        self.till, self.random, self.numbers = till, Random(seed), count(1)
        till.set_prices(earnings_mature_days=0)
        till.do(CreateAccount, account="bob")
        for owner, model in MODELS.items():
            share = self.random.choice(shares)
            till.do(SetListing, account=owner, id=model, kind="model", hosted=True, share_bps=share)

    def play(self, steps, rounds):
        """In batches of any size, and with the job often late."""
        for _ in range(rounds):
            chosen = self.random.choices(steps, k=self.random.randint(1, 3))
            if commands := list(filter(None, (step(self.random.choice(list(MODELS))) for step in chosen))):
                self.till.batch(*commands)
            if self.random.random() < 0.5:
                self.run_jobs()

    def run_jobs(self):
        self.till.database.read(
            """insert or replace into setbacks
               select distinct account, 'recheck', false from earned_credits where clawed_back > 0"""
        )
        for _ in range(40):
            if not (owners := {setback.account for setback in self.till.all(Setback, is_booked=False)}):
                return
            self.till.batch(*(CatchUp(account=owner) for owner in sorted(owners)))
        raise AssertionError("The setbacks do not come to rest.")

    def buy(self, account):
        terms = {"amount": cents(self.random.randint(1, 1000)), "payment_id": f"pi_{next(self.numbers)}"}
        return GrantCredit(account=account, kind="purchased", reason="bought", **terms)

    def call(self, account):
        balance = self.till.one(AccountState, id=account).balance
        amount = self.random.choice([balance, balance // 2])
        model = self.random.choice(list(MODELS.values()))
        return amount > 0 and ChargeNow(account=account, used=Used(amount=amount, model=model))

    def refund_call(self, account):
        charges = self.till.all(Charge, account=account, refunded=0)
        charges.sort(key=lambda charge: charge.amount)
        return charges and Refund(account=account, charge_id=self.random.choice(charges).id, reason="oh")

    def take_credit(self, account):
        return PayOut(account=account, method="credit")

    def take_cash(self, account):
        return PayOut(account=account, method="manual", reference=f"wire {next(self.numbers)}")

    def dispute(self, account):
        payments = self.till.all(Payment, account=account)
        return payments and self.word_of(self.random.choice(payments), self.random.choice(["open", "open", "won"]))

    def word_of(self, payment, state):
        part = self.random.choice([payment.local_amount, self.random.randint(1, payment.local_amount)])
        fact = disputed(state, payment.id, payment.id, step=next(self.numbers), local_amount=part)
        return Observe(account=payment.account, rail="stripe", fact=fact)

    def tell(self, commands):
        for command in self.random.sample(commands, len(commands)):
            assert not isinstance(self.till.batch(command)[0], TillbookError)
            if self.random.random() < 0.5:
                self.run_jobs()
        self.run_jobs()

    def available(self):
        return {owner: sum(accrual.amount for accrual in self.till.all(Accrual, owner=owner)) for owner in MODELS}

    def state(self):
        return self.available(), {account.id: account.balance for account in self.till.all(AccountState)}

    def check(self):
        """What could still leave as cash, or be spent so that it can, is backed by payments that stand."""
        self.run_jobs()
        till = self.till
        standing = sum(payment.amount - payment.clawed_back for payment in till.all(Payment))
        paid = sum(payout.amount for payout in till.all(Payout, method="manual"))
        overpaid = sum(max(0, -amount) for amount in self.available().values())
        payable = sum(max(0, amount) for amount in self.available().values())
        unspent = sum(max(0, account.balance) for account in till.all(AccountState))
        assert overpaid <= paid
        assert paid - overpaid + payable + unspent <= standing + DUST
        assert at_once(audit(till.database)).problems == []


@pytest.mark.parametrize("seed", sorted({*range(RUNS), *CIRCLES}))
def test_no_more_can_be_cashed_out_than_standing_payments_back(till, seed):
    market = Market(till, seed)
    steps = [market.buy, market.dispute, *3 * [market.call, market.take_credit]]
    steps += market.random.choices([market.take_cash, market.refund_call, market.dispute, market.buy], k=2)
    for _ in range(3):
        market.play(steps, 12)
        market.check()
    market.tell([market.word_of(payment, "open") for payment in till.all(Payment)])
    market.check()


@pytest.mark.parametrize("seed", range(RUNS))
def test_disputes_take_the_same_in_any_order_and_wins_restore_all_of_it(till, seed):
    market = Market(till, seed, shares=(7000, 9000))
    market.play([market.buy, market.take_cash, *4 * [market.call, market.take_credit]], 25)
    before, payments, results = market.state(), till.all(Payment), []
    for _ in range(2):
        step = next(market.numbers)
        facts = [(p.account, disputed("lost", p.id, f"dp_{step}")) for p in payments]
        market.tell([Observe(account=account, rail="stripe", fact=fact) for account, fact in facts])
        market.check()
        results.append(market.state())
        assert all(account.balance <= DUST for account in till.all(AccountState))
        for owner in MODELS:
            with pytest.raises(InvalidRequest):
                till.do(PayOut, account=owner, method="manual", reference="last")
        facts = [(p.account, disputed("won", p.id, f"dp_{step}")) for p in payments]
        market.tell([Observe(account=account, rail="stripe", fact=fact) for account, fact in facts])
        assert market.state() == before
    assert results[0] == results[1]
