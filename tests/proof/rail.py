"""A simulated rail, for cards and payouts, with its own record of the money that it has moved."""

from tests.proof.virtual_time import Process
from tillbook import Unavailable
from tillbook.errors import Outage
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.rail import Rail, RailSettings
from tillbook.payments.records import facts


class SimulatedRail(Rail):
    name, decimals = "stripe", {"USD": 2}
    needs_return_url, saves_cards, min_amount = False, True, 1

    def __init__(self, world):
        super().__init__(RailSettings(), None, is_live=True)
        self._world = world
        self.payments, self.disputed, self.transfers, self.webhooks = {}, set(), {}, []
        self._payouts = {}

    def kept(self):
        """By payment: its account, and what it has left with us."""
        return {f"pi_{id}": (t.account, 0 if id in self.disputed else t.amount) for id, t in self.payments.items()}

    def pay(self, top_up):
        """Its webhook may never come, and a dispute may come before it."""
        if top_up.id in self.payments:
            return
        world, self.payments[top_up.id] = self._world, top_up
        world.note(f"takes the payment of a {top_up.kind}, {top_up.id}")
        for _ in range(world.random.choice([0, 1, 2, 3])):
            self._announce(_paid(top_up))
        if top_up.kind == "checkout" and world.random.random() < 0.25:
            self.disputed.add(top_up.id)
            for state in ("open", "lost"):
                self._announce(facts.Disputed(payment_id=f"pi_{top_up.id}", id=f"dp_{top_up.id}", state=state))

    async def open(self, top_up):
        return await self._answer(facts.Opened(top_up=top_up.id, url=f"https://rail.invalid/{top_up.id}"))

    async def check(self, top_up, now):
        if top_up.kind == "refill" and now < top_up.expires_at:
            self.pay(top_up)
        return await self._answer([_paid(top_up)] if top_up.id in self.payments else [])

    async def history(self, window):
        for top_up in await self._answer(list(self.payments.values())):
            yield _paid(top_up)

    async def refills_of(self, card, since):
        refills = (top_up for top_up in self.payments.values() if top_up.kind == "refill")
        return await self._answer([_paid(t) for t in refills if t.card == card and t.created_at >= since])

    async def payouts_to(self, payee, since):
        listed = [_sent(p) for p in self._payouts.values() if p.payee == payee and p.created_at >= since]
        return await self._answer(listed)

    async def send(self, payout):
        self._payouts.setdefault(payout.id, payout)
        self.transfers.setdefault(payout.id, payout.amount)
        return await self.find(payout)

    async def find(self, payout):
        return await self._answer(_sent(payout) if payout.id in self.transfers else None)

    async def _answer(self, answer):
        await self._world.pause(0.2)
        if self._world.strikes("lost reply from the rail", weight=3):
            raise Outage("The rail did not answer.")
        return answer

    def _announce(self, fact):
        async def receive(server):
            try:
                await server.services[FactRouter].observe(self.name, fact)
            except Unavailable:
                return False
            return True

        async def deliver():
            await self._world.pause(5)
            while not await self._world.ask(receive):
                await self._world.pause(2)

        self.webhooks.append(self._world.spawn(deliver(), Process("rail")))


def _paid(top_up):
    terms = {"local_amount": top_up.local_total, "currency": "USD", "live": True}
    return facts.Paid(top_up=top_up.id, payment_id=f"pi_{top_up.id}", **terms)


def _sent(payout):
    terms = {"payee": payout.payee, "amount": payout.amount, "created_at": payout.created_at, "is_ours": True}
    return facts.PayoutSeen(payout=payout.id, state="paid", reference=f"tr_{payout.id}", **terms)
