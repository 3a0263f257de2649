"""Subscribers pay, upgrade and call for months, in a failing world. Then each payment must have bought its credit."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count

from tests.proof.invariants import totals
from tests.proof.simulation import SECONDS, Simulation, insist
from tests.proof.virtual_time import PROCESS
from tillbook import InsufficientCredit, InvalidRequest, cents, usd

DAY = 24 * 3600
PRICE, CREDIT, CAP = usd(20), usd(40), usd(15)
"""For one seat and one month, on every plan. So credit is always twice what was paid."""
PLANS = {
    "monthly": {"price": PRICE, "grace_days": 5},
    "quick": {"price": PRICE, "grace_days": 0},
    "yearly": {"price": 12 * PRICE, "interval": "year"},
    "team": {"price": PRICE, "per_seat": True},
}


class Subscribers(Simulation):
    """Each account is named after its plan. A store takes its money, and two back ends each report every payment."""

    def __init__(self, world, folder):
        super().__init__(world, folder)
        self.taken, self.seats = {}, 1

    async def set_up(self, ledger):
        await ledger.set_plan("free", price=0, credit=0, default=True)
        for name, terms in PLANS.items():
            await ledger.set_plan(name, credit=CREDIT, rollover_cap=CAP, **terms)
            await ledger.create_account(name)
        await ledger.create_account("ann")
        await ledger.set_listing("app", owner="ann", markup_bps=10_000, share_bps=10_000)

    def begin(self, office):
        for name in ("back end 1", "back end 2"):
            self.world.boot(name, self.back_end)
        for work in (self.store(), self.calendar()):
            self.world.spawn(work)
        for account in PLANS:
            self.busy.append((PROCESS.get(), self.world.spawn(self.caller(office, account))))

    async def calendar(self):
        while self.is_open:
            self.world.jumped += self.random.choice([1, 3, 9, 16]) * DAY
            await self.world.pause(2)

    async def store(self):
        for number in count():
            account = self.random.choice(["monthly", "monthly", "quick", "team", "team"]) if number else "yearly"
            self.seats += (adds_a_seat := account == "team" and self.random.random() < 0.4)
            self.taken[f"pay_{number}"] = account, self.seats if adds_a_seat else None
            await self.world.pause(3)
            if not self.is_open:
                return

    async def back_end(self, name):
        """After a crash it knows nothing, and reports every payment again."""
        ledger, reported = await self.world.open_remote(), set()
        self.busy.append((PROCESS.get(), asyncio.current_task()))
        while self.is_open or len(reported) < len(self.taken):
            if waiting := [id for id in self.taken if id not in reported]:
                await self.report(ledger, waiting[0], *self.taken[waiting[0]])
                reported.add(waiting[0])
            await self.world.pause(0.3)

    async def report(self, ledger, payment_id, account, seats):
        """It is for a seat, for a renewal or, once the plan has lapsed, for a new start."""
        subscribe = partial(ledger.subscribe, account, account)
        ways = [partial(subscribe, seats=seats)] * bool(seats) + [partial(ledger.renew, account), subscribe]
        for _ in range(5):
            for way in ways:
                with suppress(InvalidRequest):
                    answer = await insist(way, payment_id=payment_id)
                    self.world.note(f"{'repeats' if answer.replayed else 'books'} {payment_id} by {way.func.__name__}")
                    return
            await insist(subscribe)  # Nothing is due, since what is prepaid covers a new start.
        raise AssertionError("a payment was refused in every way")

    async def caller(self, ledger, account):
        for number in count():
            with suppress(InsufficientCredit):
                amount = self.random.randint(usd(1), usd(8))
                await insist(ledger.charge, account, amount=amount, app="app", idempotency_key=f"call {number}")
            await self.world.pause(3)
            if not self.is_open:
                return

    async def wind_down(self):
        """Let all time pass that has been paid for."""
        self.world.jumped += (len(self.taken) + 14) * 31 * DAY
        await self.watch(SECONDS // 2)

    def compare(self):
        read = self.world.database.read
        booked = dict(read("select id, account from payments"))
        assert booked == {id: account for id, (account, _) in self.taken.items()}, "the payments are not the store's"
        assert read("select distinct plan from accounts") == [("free",)], "a plan has outlived its payments"

        granted = totals(read("select account, amount from entries where kind in ('grant', 'adjustment')"))
        for account, paid, spare, payments in read(
            "select account, sum(amount), sum(amount - allocated), count(*) from payments group by account"
        ):
            price, is_prorated = PLANS[account]["price"], account == "team"
            assert is_prorated or paid == payments * price, "a payment was booked at another price"
            assert spare < price * self.seats if is_prorated else not spare, "a paid period was lost"
            off = granted.get(account, 0) - (paid - spare) * CREDIT // PRICE
            assert off >= 0, "a paid period was lost"
            assert off <= cents(2) * payments * is_prorated, "a period was granted twice"

        rolled = """select g.account, sum(g.amount) from grants as g join entries as e
                    on (e.account, e.sequence) = (g.account, g.number) where e.kind = 'rollover'
                    group by g.account, g.expires_at"""
        for account, amount in read(rolled):
            assert amount <= CAP * (self.seats if account == "team" else 1), "credit rolled over past its cap"

        [(billed,)] = read("select coalesce(sum(amount), 0) from charges")
        [(earned,)] = read("select coalesce(sum(amount), 0) from accruals")
        fair = billed * PRICE // CREDIT // 2  # Half of a call's price is the app's markup.
        assert fair - cents(len(self.taken)) <= earned <= fair, "plan credit did not earn what was paid for it"
        assert read("select id from outbox where state = 'dead'") == [], "work was given up"
