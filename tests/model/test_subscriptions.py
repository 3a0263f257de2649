"""A subscriber's random years. After each step, the ledger must agree with the model of subscriptions."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import pytest

from tests.in_memory.fixtures import till  # noqa: F401
from tests.in_memory.paying import disputed, refunded
from tests.in_memory.till import DAY, HOUR, SMALL, command
from tests.model.plan_comparison import PLANS, compare, setting
from tests.model.reference import Refused
from tests.model.subscriber import CENT, Subscriber
from tests.support import IS_SOAK
from tillbook import TillbookError, usd
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.creators.operations.listings import SetListing
from tillbook.db.records import SERVICE
from tillbook.payments.operations.facts import Observe
from tillbook.plans.operations.subscribers import JoinDefault, MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription
from tillbook.pricing.price import Used

RUNS, STEPS = int(os.environ.get("TILLBOOK_MODEL_RUNS", 500 if IS_SOAK else 8)), 60


class Life:
    def __init__(self, till, seed):  # noqa: F811
        self.till, self.random, self.ids = till, Random(seed), (f"id_{number}" for number in count())
        till.now = datetime(2028, 12, self.random.choice((1, 29, 30, 31)), 12, tzinfo=UTC)
        self.plans, self.disputes = {each.terms.plan: replace(each) for each in PLANS}, []
        for each in self.plans.values():
            till.batch(setting(each))
        till.do(SetListing, account="ann", id=SMALL, kind="model", hosted=True, share_bps=10_000)
        till.do(JoinDefault)
        self.model = Subscriber(self.plans, till.now)
        self.model.pass_time(till.now)

    def live(self):
        steps = {self.change: 7, self.pay_quote: 2, self.renew: 3, self.cancel: 1, self.resume: 1, self.spend: 5}
        steps |= {self.wait: 8, self.top_up: 0.5, self.reprice: 0.5, self.move: 0.5, self.repeat: 0.5}
        steps |= {self.refund: 1, self.dispute: 1, self.win: 1.5} if self.random.random() < 0.7 else {}
        for step in self.random.choices(list(steps), list(steps.values()), k=STEPS):
            step()
            compare(self.till.database, self.model)

    def change(self):
        id = self.random.choice([*self.plans, "pro", "yearly"])
        seats = self.random.choice((None, 1, 2, 5)) if self.plans[id].per_seat else None
        self._change(id, seats, next(self.ids) if self.random.random() < 0.55 else None)

    def pay_quote(self):
        if quote := self.model.quote:
            self.wait(self.random.choice((HOUR, 22 * HOUR, DAY)))
            self._change(quote["terms"].plan, quote["terms"].seats, next(self.ids))

    def renew(self):
        self._both(Renew, self.model.renew, payment_id=next(self.ids))

    def cancel(self):
        self._both(CancelSubscription, self.model.cancel, now=self.random.random() < 0.4)

    def resume(self):
        self._both(ResumeSubscription, self.model.resume)

    def repeat(self):
        if id := self._recent_payment():
            assert self.till.do(Renew, payment_id=id).replayed
            [(plan,)] = self._read(f"select plan from payments where id = '{id}'")
            assert self.till.do(ChangePlan, plan=plan, payment_id=id).replayed

    def spend(self):
        [(left,)] = self._read("select coalesce(sum(remaining), 0) from grants where account = 'acme'")
        if amount := min(left, self.random.choice((usd(3), usd(17) + 1, left))):
            print("spend", amount)
            self.till.do(RecordUsage, used=Used(amount=amount, model=SMALL))
            self.model.spend(amount)

    def top_up(self):
        print("top up")
        self.till.buy(usd(9), next(self.ids))
        self.model.topped_up += usd(9)

    def wait(self, duration=None):
        model, second = self.model, timedelta(seconds=1)
        edges = [moment - model.now for moment in (model.month_end, model.grace_until or model.period_end)]
        some = [second * self.random.randrange(days * 86_400) for days in (1, 10, 10, 30, 70)]
        self.till.catch_up(duration or self.random.choice([*some, *edges, edges[0], edges[0] - second]))
        print("wait until", self.till.now)
        model.pass_time(self.till.now)

    def reprice(self):
        changed = self.random.choice(list(self.plans.values()))
        terms = changed.terms
        more = {"price": terms.price and terms.price + usd(1), "credit": terms.credit + usd(2)}
        changed.terms = replace(terms, version=terms.version + 1, **more)
        changed.rollover_cap = self.random.choice((changed.rollover_cap, usd(4)))
        print("set", changed)
        self.till.batch(setting(changed))

    def move(self):
        moved = self.plans[self.random.choice([self.model.terms.plan, *self.plans])]
        print("move", moved.terms.plan)
        self.till.do(MarkMove, account=SERVICE, id=moved.terms.plan)
        moved.moved_to = moved.terms

    def refund(self):
        if (id := self._recent_payment()) and (kept := self.model.payments[id].kept // CENT):
            fact = refunded(self.random.choice((kept, self.random.randint(1, kept))), next(self.ids), payment_id=id)
            self._reverse(fact, fact.local_amount * CENT)

    def dispute(self):
        if id := self._recent_payment():
            whole = self.model.payments[id].amount // CENT
            cents = self.random.choice((whole, self.random.randint(1, whole)))
            self.disputes.append(fact := disputed("open", id, next(self.ids), local_amount=cents))
            self._reverse(fact, cents * CENT)

    def win(self):
        if self.disputes:
            fact = self.disputes.pop(self.random.randrange(len(self.disputes)))
            self._reverse(disputed("won", fact.payment_id, fact.id), 0)

    def _change(self, id, seats, payment_id):
        self._both(ChangePlan, self.model.change, plan=id, seats=seats, payment_id=payment_id)

    def _both(self, kind, modelled, **fields):
        [answer] = self.till.batch(command(kind, **fields))
        print(kind.__name__, fields, getattr(answer, "code", ""))
        booked = self._read(f"select amount from payments where id = '{fields.get('payment_id')}'")
        self.model.asked, refusal = booked[0][0] if booked else getattr(answer, "amount_due", None) or 0, None
        try:
            modelled(**fields)
        except Refused as refused:
            [refusal] = refused.args
        assert (answer.code if isinstance(answer, TillbookError) else None) == refusal, answer

    def _reverse(self, fact, amount):
        print(fact)
        self.till.do(Observe, rail="stripe", fact=fact)
        self.model.reverse(fact.payment_id, fact.id, amount)

    def _recent_payment(self):
        return self.random.choice(list(self.model.payments)[-3:] or [None])

    def _read(self, sql):
        return self.till.database.read(sql)


@pytest.mark.parametrize("seed", range(RUNS))
def test_a_subscription_agrees_with_the_model(till, seed):  # noqa: F811
    Life(till, seed).live()
