"""Customers change their plans for months while Stripe collects. Then the ledger and Stripe must agree.

The real rail talks to Stripe's stand-in, through a simulated network and no socket.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.routing import Match

from tests.payments.rails.stand_ins.stripe import StripeStandIn
from tests.payments.rails.stand_ins.stripe_billing import is_proration
from tests.proof.invariants import totals
from tests.proof.simulation import Simulation
from tests.proof.subscribers import CREDIT, DAY, PRICE
from tests.proof.virtual_time import PROCESS, Process
from tests.support import NOON
from tillbook import InvalidRequest, Unavailable, cents
from tillbook.errors import Outage, Refusal
from tillbook.outside import Answer
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.stripe import client

ACCOUNTS = ("ada", "bob")
PLANS = {
    "basic": {"price": PRICE, "credit": CREDIT},
    "team": {"price": 2 * PRICE, "credit": 2 * CREDIT, "per_seat": True, "grace_days": 3},
    "yearly": {"price": 24 * PRICE, "credit": 2 * CREDIT, "interval": "year"},
}
"""On each of them, credit is twice what was paid."""


class StripeBilling(Simulation):
    def __init__(self, world, folder):
        super().__init__(world, folder)
        self.stripe, self.webhooks = StripeStandIn(), []
        self.stripe.url = "http://127.0.0.1"
        self.stripe.clock = lambda: NOON + timedelta(seconds=world.loop.time() + world.jumped)
        self._routes = self.stripe.routes()
        world.stack.enter_context(patch.object(client, "call", self._call))

    def open(self, *, background):
        return self.world.open_embedded({"rails": {"stripe": self.stripe.settings()}}, background=background)

    async def set_up(self, ledger):
        await ledger.set_plan("free", price=0, credit=0, default=True)
        for name, terms in PLANS.items():
            await ledger.set_plan(name, **terms)
        for account in ACCOUNTS:
            await ledger.create_account(account)

    def begin(self, office):
        self.world.spawn(self.calendar())
        for account in ACCOUNTS:
            self.busy.append((PROCESS.get(), self.world.spawn(self.customer(office, account))))

    async def calendar(self):
        while self.is_open:
            self.stripe.declines = self.random.random() < 0.2
            self.pass_time(self.random.choice([0, 0, 3600, 2 * DAY, 9 * DAY, 20 * DAY]))
            await self.world.pause(3)

    def pass_time(self, seconds):
        self.world.jumped += seconds
        self.announce(self.stripe.catch_up())

    async def customer(self, ledger, account):
        """Nobody repeats a request that got no answer. They may pay on a page that is out of date."""
        random = self.random
        while self.is_open:
            plan = random.choice(["basic", "basic", "team", "team", "team", "yearly"])
            terms = {"rail": "stripe", "return_url": "http://127.0.0.1/back"}
            with suppress(InvalidRequest, Unavailable):
                match random.choice(["change"] * 6 + ["cancel", "resume", "dashboard"]):
                    case "change":
                        seats = random.randint(1, 4) if plan == "team" else None
                        await ledger.change_plan(account, plan, seats=seats, **terms)
                    case "cancel":
                        await ledger.cancel_subscription(account, now=random.random() < 0.3)
                    case "resume":
                        await ledger.resume_subscription(account)
                    case "dashboard":
                        for subscription in self.at_stripe(account, "subscription", status="active"):
                            self.announce(self.stripe.cancel_now(subscription))
            await self.world.pause(1.5)
            if random.random() < 0.8:
                self.pay(account)
            await self.world.pause(1.5)

    def pay(self, account):
        for session in self.at_stripe(account, "checkout.session", status="open"):
            # Unused time counts as of its quote, so a checkout that is paid much later buys a little more.
            if self.stripe.clock().timestamp() < session["created"] + 60:
                self.world.note(f"{account} completes a checkout")
                self.announce(self.stripe.complete_checkout(session["url"]))
        for invoice in self.at_stripe(account, "invoice", status="open"):
            self.world.note(f"{account} pays an invoice")
            self.announce(self.stripe.pay_invoice(invoice["hosted_invoice_url"]))

    def at_stripe(self, account, kind, **fields):
        customers = [each["id"] for each in self.stripe.all("customer") if account in each["metadata"].values()]
        return [each for each in self.stripe.all(kind, **fields) if each["customer"] in customers]

    def announce(self, webhooks):
        """A third of them never come."""
        for webhook in webhooks:
            if self.random.random() < 2 / 3:
                self.webhooks.append(self.world.spawn(self._deliver(webhook), Process("stripe")))

    async def wind_down(self):
        self.stripe.declines = False
        for seconds in (0, 3600, DAY, 3600):
            self.pass_time(seconds)
            await self.watch(20)
        await asyncio.gather(*self.webhooks)
        await self.watch(5)

    def compare(self):
        read = self.world.database.read
        assert self.stripe.violations == []
        assert read("select error from outbox where state = 'dead'") == [], "work was given up"
        for account in ACCOUNTS:
            mine = f"account = '{account}'"
            charged = {each["id"]: cents(each["amount"]) for each in self.at_stripe(account, "payment_intent")}
            assert dict(read(f"select id, amount from payments where {mine}")) == charged, "a payment is not Stripe's"

            invoices = self.at_stripe(account, "invoice", status="paid")
            starts = {start for (start,) in read(f"select starts_at / 1000000 from plan_months where {mine}")}
            doubted = {id for (id,) in read("select about from reviews where resolution is null")}
            for invoice in invoices:
                [*_, bought] = invoice["lines"]["data"]
                is_honoured = is_proration(bought) or bought["period"]["start"] in starts
                assert is_honoured or invoice["id"] in doubted, f"a paid period was lost: {invoice['id']}"
            # Credit that had expired unused when its time was cut short counts as withdrawn.
            sums = totals(
                read(f"""select 'granted', amount from entries where {mine} and kind in ('grant', 'adjustment')
                    union all select 'granted', credit from plan_months where {mine} and not has_begun
                    union all select 'granted', 2 * price - credit from plan_months
                        where {mine} and credit - 2 * price between {cents(1)} and expired
                    union all select 'spare', amount - allocated from payments where {mine}""")
            )
            off = sums.get("granted", 0) - (sum(charged.values()) - sums.get("spare", 0)) * CREDIT // PRICE
            assert off >= -cents(4) * len(invoices), f"a paid period was lost: {off}"
            # Stripe prorates a year by the second and the ledger by twelfths, which differ by less than 1%.
            lines = [line for invoice in invoices for line in invoice["lines"]["data"] if is_proration(line)]
            years_cut = sum(line["period"]["end"] - line["period"]["start"] > 31 * DAY for line in lines)
            assert off <= cents(4) * len(invoices) + years_cut * 24 * CREDIT // 100, (
                f"a period was granted twice: {off}"
            )

            alive = [each for each in self.at_stripe(account, "subscription") if each["status"] != "canceled"]
            ends = [each["items"]["data"][0]["current_period_end"] for each in alive]
            followed = read(f"select period_end / 1000000 from subscriptions where {mine} and rail is not null")
            assert [(end,) for end in ends] == followed, "Stripe bills another period than the ledger has"

    async def _deliver(self, webhook):
        async def receive(server):
            with suppress(Outage, Refusal, Unavailable):
                for fact in await server.rails.incoming["stripe"].read_webhook(*webhook):
                    await server.services[FactRouter].observe("stripe", fact)
                return True

        await self.world.pause(5)
        while not await self.world.ask(receive):
            await self.world.pause(2)

    async def _call(self, service, method, url, headers, data):
        await self.world.pause(0.02)
        if self.world.strikes("lost request to the rail", weight=0.3):
            raise Outage("Stripe cannot be reached.")
        address, sent = urlsplit(url), [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": "http", "method": method.upper(), "path": address.path, "headers": sent}
        route, found = next((r, match[1]) for r in self._routes if (match := r.matches(scope))[0] is Match.FULL)
        request = Request(scope | found | {"query_string": address.query.encode()})
        request._body = (data or "").encode()
        self.announce(self.stripe.catch_up())
        response = await route.endpoint(request)
        self.world.note(f"{method} {address.path}: {response.status_code}")
        self.announce(self.stripe.webhooks())
        await self.world.pause(0.02)
        if self.world.strikes("lost reply from the rail", weight=0.3):
            raise Outage("Stripe did not answer.")
        return Answer(service, response.status_code, response.body)
