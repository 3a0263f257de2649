"""A pricing page on a server, with Stripe's stand-in behind it. Amounts are in dollars."""

from datetime import UTC, datetime

from tests.payments.rails.till import BACK
from tests.support import events
from tillbook import usd

PLANS = {
    "free": {"price": 0, "credit": 0, "default": True},
    "basic": {"price": usd(8), "credit": usd(10)},
    "pro": {"price": usd(20), "credit": usd(38)},
    "tried": {"price": usd(20), "credit": usd(30), "trial_days": 14},
    "yearly": {"price": usd(200), "credit": usd(38), "interval": "year"},
    "team": {"price": usd(30), "credit": usd(40), "per_seat": True},
}


class Shop:
    """It is April 1, so the first month has 30 days."""

    def __init__(self, till, stripe):
        self.till, self.stripe, self.ledger, self.clock = till, stripe, till.ledger, till.clock
        till.clock.now = datetime(till.clock().year + 1, 4, 1, 12, tzinfo=UTC)
        stripe.clock = till.clock
        for id, plan in PLANS.items():
            self.ledger.set_plan(id, **plan)

    def checkout(self, plan, account="acme", **more):
        return self.ledger.subscribe(account, plan, rail="stripe", **{"return_url": BACK} | more)

    def join(self, plan, percent_off=0, **more):
        self.hear(self.stripe.complete_checkout(self.checkout(plan, **more).url, percent_off))

    def hear(self, webhooks=()):
        self.till.tell(self.stripe, [*webhooks, *self.stripe.webhooks()])
        self.ledger.run_due()

    def wait(self, **duration):
        self.clock.advance(**duration)
        self.hear(self.stripe.catch_up())

    def renew(self):
        self.wait(seconds=(self.now.period_end - self.clock()).total_seconds())

    @property
    def now(self):
        return self.ledger.subscription("acme")

    @property
    def stands(self):
        now = self.now
        return now.plan, now.state, self.ledger.balance("acme").balance / usd(1)

    @property
    def at_stripe(self):
        [subscription] = self.stripe.live_subscriptions()
        return subscription

    @property
    def charged(self):
        return [intent["amount"] / 100 for intent in self.stripe.all("payment_intent", status="succeeded")]

    @property
    def booked(self):
        return [(payment.amount + payment.fee) / usd(1) for payment in self.ledger.payments("acme")]

    @property
    def invoices(self):
        return [invoice["status"] for invoice in self.stripe.all("invoice")]

    def price_of(self, dollars):
        [price] = self.stripe.all("price", unit_amount=dollars * 100)
        return price["id"]

    def events(self, type):
        return [data for kind, data in events(self.ledger) if kind == type]
