"""Random payments, calls and reversals keep to independent totals, and undoing them all leaves nothing behind.

Two accounts get the same commands, one of them singly and the other in batches. They must stay alike, which shows
that a batch loads all that its rules need.
"""

import os
from collections import Counter
from datetime import timedelta
from itertools import count
from random import Random
from unittest.mock import patch

import pytest

from tests.creators.owners import earned, list_app
from tests.model.payments import Call, Payment, Totals
from tests.payments.reporting import reporting, set_rates
from tests.support import IS_SOAK, Clock, is_postgres, run_sql
from tillbook import InsufficientCredit, InvalidRequest, Ledger, cents
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow, RecordUsage
from tillbook.core.calls.operations.corrections import Correct, Refund
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.credit.operations.grants import GrantCredit
from tillbook.core.earnings.records import EARNED_CREDITS
from tillbook.core.earnings.rules import earned_credit
from tillbook.creators.operations.payouts import PayOut
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.payments import RecordPayment, RefundPayment
from tillbook.payments.records.facts import Disputed, Paid, Refunded
from tillbook.pricing.price import Used

RUNS = int(os.environ.get("TILLBOOK_MODEL_RUNS", 40 if IS_SOAK else 20))
ROUNDS = 20
TWINS = SINGLY, BATCHED = "singly", "batched"
OWNERS = {"own": "{}", "other": "ann of {}"}
"""By app. An account earns from its own app, so that its payouts into credit meet its debts."""


class Story:
    """Each step answers with a command, as a function of the account, and with what to note if it is accepted."""

    def __init__(self, seed, url, ledger, rail, clock):
        self.url = url
        self.random, self.ledger, self.rail, self.clock = Random(seed), ledger, rail, clock
        self.totals, self.names = Totals(), count()
        self.ids, self.holds, self.expiring = {}, {}, 0
        for account in TWINS:
            for app, owner in OWNERS.items():
                list_app(ledger, owner.format(account), f"{app} of {account}")
            ledger.set_currency(account, "JPY")
        steps = [self.pay, self.top_up, self.promote, self.hold, self.settle, self.correct, self.pay_out]
        steps += [self.call, self.call, self.refund_call, self.refund_here, self.refund_at_the_rail, self.dispute]
        # Runs differ in their mix, so that some have no promotions and others are mostly disputes.
        self.steps = [self.pay, self.call, *self.random.choices(steps, k=16)]

    def play_round(self):
        self.clock.advance(hours=self.random.choice([0, 0, 0, 5, 30]), seconds=1)
        steps = [step() for step in self.random.choices(self.steps, k=self.random.randint(1, 6))]
        self.run([step for step in steps if step])

    def run(self, steps):
        # Earned credit follows its earnings between batches. Both twins wait for the round's end, to stay alike.
        with patch.object(earned_credit, "changes", return_value={}):
            singly = [self.rail.batch(command(SINGLY))[0] for command, _ in steps]
            batched = self.rail.batch(*(command(BATCHED) for command, _ in steps))
        for (command, note), *answers in zip(steps, singly, batched, strict=True):
            print(command(SINGLY), "->", repr(answers[0])[:60])
            assert type(answers[0]) is type(answers[1]), answers
            if not isinstance(answers[0], Exception):
                note(*answers)
            elif not isinstance(command(SINGLY), ChargeNow | Reserve | Refund | RefundPayment | PayOut):
                raise answers[0]
            else:
                assert isinstance(answers[0], InsufficientCredit | InvalidRequest)
        self.ledger.run_due()
        run_sql(self.url, "insert into setbacks select id, 'round', false from accounts where has_earned_credit")
        self.ledger.run_due()
        self.totals.taken_back = sum(earned.clawed_back for earned in self.earned_credits())
        assert self.state(SINGLY) == self.state(BATCHED)
        self.check()

    def pay(self):
        id, local_amount = f"pi_{next(self.names)}", self.random.randint(1, 20)
        amount, until = cents(local_amount), self.expiry()

        def command(account):
            terms = {"account": account, "amount": amount, "payment_id": f"{account} {id}"}
            if until:
                return GrantCredit(kind="purchased", reason="pass", expires_at=until, **terms)
            return RecordPayment(rail="stripe", currency="USD", **terms)

        self.expiring += amount if until else 0
        return command, lambda *_: self.totals.payments.update({id: Payment(amount, local_amount)})

    def top_up(self):
        id, terms = f"pi_{next(self.names)}", {"local_amount": self.random.randint(1, 30), "rate": 1572300000000}
        opened = {account: self.rail.open(account=account, fee_bps=1500, **terms) for account in TWINS}
        payment = Payment(terms["local_amount"] * 10**8 // 15723, opened[SINGLY].local_total, "JPY")
        paid = {"local_amount": payment.local_total, "currency": "JPY", "live": True}
        return (
            lambda account: observed(account, Paid, id, top_up=opened[account].id, **paid),
            lambda *_: self.totals.payments.update({id: payment}),
        )

    def promote(self):
        terms = {"amount": self.amount(), "expires_at": self.expiry(), "draw_order": self.random.randint(0, 1)}
        self.totals.promoted += terms["amount"]
        self.expiring += terms["amount"] if terms["expires_at"] else 0
        return lambda account: GrantCredit(account=account, reason="gift", **terms), lambda *_: None

    def call(self):
        kind, app, amount = self.random.choice([ChargeNow, RecordUsage]), self.app(), self.amount()
        return (
            lambda account: kind(account=account, used=Used(amount=amount), app=app and f"{app} of {account}"),
            lambda *charges: self.totals.calls.update({self.remember(charges): Call(app, amount)}),
        )

    def hold(self):
        # Holds that expire in the same instant do so in the order of their random ids.
        app, terms = self.app(), {"amount": self.amount() // 2, "ttl": 80_000 + next(self.names)}
        return (
            lambda account: Reserve(account=account, app=app and f"{app} of {account}", **terms),
            lambda *holds: self.holds.update({self.remember(holds): app}),
        )

    def settle(self):
        if not self.holds:
            return None
        hold, amount = self.pick(self.holds), self.amount()
        app = self.holds.pop(hold)
        return (
            lambda account: Settle(account=account, hold_id=self.ids[hold][account], used=Used(amount=amount)),
            lambda *charges: self.totals.calls.update({self.remember(charges): Call(app, amount)}),
        )

    def correct(self):
        if not (id := self.pick(self.totals.calls)):
            return None
        call, used = self.totals.calls[id], Used(amount=self.amount())

        def note(*_):
            call.billed = used.amount

        return lambda account: Correct(account=account, charge_id=self.ids[id][account], used=used, reason="oh"), note

    def refund_call(self, id=None):
        amount = None if id else self.random.choice([None, self.amount() // 2 + 1])
        if not (id := id or self.pick(self.totals.calls)):
            return None
        call, ids = self.totals.calls[id], self.ids[id]

        def note(*_):
            call.refunded += amount or call.net

        return lambda account: Refund(account=account, charge_id=ids[account], amount=amount, reason="oh"), note

    def refund_here(self):
        if not (id := self.pick(self.totals.payments)):
            return None
        terms = {"amount": cents(self.random.randint(1, 5)), "reference": f"re_own_{next(self.names)}"}
        return (
            lambda account: RefundPayment(account=account, payment_id=f"{account} {id}", reason="asked", **terms),
            lambda *_: self.totals.payments[id].asked_here.update({terms["reference"]: terms["amount"]}),
        )

    def refund_at_the_rail(self):
        if not (id := self.pick(self.totals.payments)):
            return None
        payment = self.totals.payments[id]
        refund = self.random.choice(["re_1", "re_2", "re_3", *payment.asked_here])
        if refund not in payment.asked_here:
            payment.at_the_rail.setdefault(refund, self.random.randint(1, payment.local_total))
        return self.tell_of_refund(id, refund, self.random.choice(["pending", "succeeded", "failed"]))

    def tell_of_refund(self, id, refund, state):
        payment = self.totals.payments[id]
        if state == "failed":
            payment.failed.add(refund)
        terms = {"local_amount": payment.at_the_rail.get(refund, 1), "currency": payment.currency, "state": state}
        return lambda account: observed(account, Refunded, id, id=refund, **terms), lambda *_: None

    def dispute(self):
        id, state = self.pick(self.totals.payments), self.random.choice(["inquiry", "open", "open", "lost", "won"])
        return id and self.tell_of_dispute(id, self.random.choice(["dp_1", "dp_1", "dp_2"]), state)

    def tell_of_dispute(self, id, dispute, state):
        self.totals.payments[id].disputes[dispute].add(state)
        return lambda account: observed(account, Disputed, id, id=dispute, state=state), lambda *_: None

    def pay_out(self):
        def note(payout, _):
            self.totals.paid_out += payout.amount

        return lambda account: PayOut(account=account, method="credit"), note

    def undo_everything(self):
        totals, undoing = self.totals, []
        for id, payment in totals.payments.items():
            undoing += [(self.tell_of_dispute, id, dispute, "won") for dispute in payment.disputes]
            undoing += [(self.tell_of_refund, id, r, "failed") for r in payment.asked_here | payment.at_the_rail]
        refunds = [(self.refund_call, id) for id in totals.calls]
        if self.random.random() < 0.5:
            undoing, refunds = undoing + refunds, []
        for stage in (undoing, refunds):
            self.random.shuffle(stage)
            self.run([step(*arguments) for step, *arguments in stage])
        self.clock.advance(days=31)  # What came back to expired credit lasts 30 days.
        self.run([])
        assert totals.gone == 0 == sum(call.net for call in totals.calls.values())
        lasting = totals.promoted + totals.cash - self.expiring
        balance, grants = self.ledger.balance(SINGLY), list(self.ledger.grants(SINGLY))
        assert (balance.balance, balance.debt, totals.taken_back) == (lasting, 0, totals.paid_out)
        assert [grant.remaining for grant in grants] == [grant.amount for grant in grants]

    def check(self):
        ledger, totals = self.ledger, self.totals
        balance, grants = ledger.balance(SINGLY), list(ledger.grants(SINGLY))
        entries, payments = list(ledger.entries(SINGLY)), list(ledger.payments(SINGLY))
        expired = -sum(entry.amount for entry in entries if entry.kind == "expiry")
        assert balance.balance == totals.balance_before_expiry - expired
        assert balance.balance == sum(grant.remaining for grant in grants) - balance.debt - balance.recovery_debt
        assert expired <= self.expiring
        assert balance.recovery_debt <= totals.gone + totals.taken_back
        assert {p.id: p.clawed_back for p in payments} == {
            f"{SINGLY} {id}": p.gone for id, p in totals.payments.items()
        }

        remaining = {grant.number: grant.remaining for grant in grants}
        assert all(remaining.get(p.grant, 0) <= p.amount - p.clawed_back for p in payments)
        usable = {grant.kind for grant in grants if not grant.expires_at or self.clock.now < grant.expires_at}
        assert not (balance.debt and usable)
        assert not (balance.recovery_debt and "purchased" in usable)
        promotions = {entry.sequence for entry in entries if (entry.kind, entry.house) == ("grant", "promotions")}
        assert not promotions & {grant for entry in entries if entry.payment_id for grant, _ in entry.moves}

        earnings = {app: earned(ledger, owner.format(SINGLY)) for app, owner in OWNERS.items()}
        most = {app: totals.most_earned(app) for app in OWNERS}
        assert all(0 <= earnings[app] <= most[app] for app in OWNERS)
        rounding = len(totals.calls) * len(totals.payments)
        assert sum(earnings.values()) <= totals.cash * 35 // 100 + rounding
        if not (totals.promoted or totals.gone or totals.taken_back or balance.debt):
            assert earnings == most
        assert earnings == {app: self.kept_by(owner.format(SINGLY), payments) for app, owner in OWNERS.items()}

    def kept_by(self, owner, payments):
        """Worked out afresh from the calls and payments as they stand, so that no stale chargeback can hide."""
        by_grant = Counter()
        for charge in self.ledger.charges(SINGLY):
            for earning in charge.earnings or ():
                by_grant[earning.grant] += earning.amount if earning.owner == owner else 0
        credits = self.earned_credits()
        in_doubt = {earned.grant for earned in credits if earned.was_reversed}
        for source in (*payments, *credits):
            lost = source.owed + sum(draw.amount for draw in source.taken if draw.grant in in_doubt - {source.grant})
            if lost:
                spent = source.amount - source.clawed_back + source.shortfall
                by_grant[source.grant] -= by_grant[source.grant] * lost // spent
        return by_grant.total()

    def earned_credits(self):
        rows = run_sql(self.url, f"select {EARNED_CREDITS.sqlite.sql} from earned_credits where account = '{SINGLY}'")
        return [EARNED_CREDITS.sqlite.decode(EARNED_CREDITS.record, row) for row in rows]

    def state(self, account):
        ledger = self.ledger
        owners = [ledger.earnings(owner.format(account)) for owner in OWNERS.values()]
        return (
            [(entry.kind, entry.amount, entry.local_amount, sorted(entry.moves)) for entry in ledger.entries(account)],
            [(payment.taken, payment.owed, payment.fee_returned) for payment in ledger.payments(account)],
            [(owner.available, owner.maturing, owner.paid_out) for owner in owners],
        )

    def remember(self, answers):
        self.ids[answers[0].id] = {account: answer.id for account, answer in zip(TWINS, answers, strict=True)}
        return answers[0].id

    def pick(self, ids):
        return self.random.choice(list(ids)[-5:]) if ids else None

    def amount(self):
        return cents(self.random.randint(1, 15)) + self.random.choice([0, 0, 1, 333])

    def app(self):
        return self.random.choice([None, *OWNERS])

    def expiry(self):
        return self.random.choice([None, None, None, self.clock.now + timedelta(hours=self.random.choice([4, 40]))])


def observed(account, fact, payment, /, **terms):
    return Observe(account=account, rail="stripe", fact=fact(payment_id=f"{account} {payment}", **terms))


@pytest.mark.parametrize("seed", range(RUNS // 20))
def test_payments_calls_and_reversals_add_up(url, tmp_path, seed):
    clock, config = Clock(), {"pricing": {"earnings_mature_days": 1}}
    with Ledger(url, clock=clock, config=config, background=False) as ledger, reporting(url, clock) as rail:
        set_rates(ledger, tmp_path, clock.now, JPY="149.5")
        story = Story(2 * seed + is_postgres(url), url, ledger, rail, clock)
        for _ in range(ROUNDS):
            story.play_round()
        assert ledger.audit().problems == []
        story.undo_everything()
        assert ledger.audit().problems == []
