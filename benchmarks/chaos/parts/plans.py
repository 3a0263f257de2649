"""Subscribers who report their payments twice. Each payment must be booked once, and each period granted once."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from benchmarks.chaos.parts.part import Part
from benchmarks.chaos.record import read
from benchmarks.chaos.servers import Servers
from benchmarks.chaos.waiting import comes_true, insist
from tillbook import AsyncLedger, Subscription, usd
from tillbook.plans.rules.calendar import add_months

PRICE = {"basic": usd(8), "pro": usd(20), "yearly": usd(200)}
CREDIT = {"basic": usd(10), "pro": usd(38), "yearly": usd(25)}

_FIRST_TURN, _AROUND_A_TURN = timedelta(seconds=10), 2
_IN_AN_AMBUSH = 12

_PAYMENTS = """
    select p.account, p.id, p.amount from payments as p
    join entries as e on e.account = p.account and e.payment_id = p.id and e.kind = 'plan_payment'
    where p.account = any($1) order by e.sequence
"""
_GRANTS = "select account, amount from entries where account = any($1) and kind = 'grant' order by sequence"


@dataclass
class Subscriber:
    account: str
    payments: list[tuple[str, int]] = field(default_factory=list)
    grants: list[int] = field(default_factory=list)
    ends_as: dict[str, Any] = field(default_factory=dict)
    """Some fields of the subscription."""


class Plans(Part):
    events = (
        "payments",
        "periods granted",
        "upgrades",
        "renewals",
        "downgrades",
        "cancellations",
        "years ended",
        "payments under way at a kill",
    )

    def __init__(self, servers: Servers) -> None:
        super().__init__(servers)
        self._subscribers: list[Subscriber] = []
        self._turns: list[tuple[Subscriber, datetime]] = []
        self._under_way = 0

    async def open(self, veterans: int, seconds: float) -> None:
        """Make the plans, and subscribers of a year ago, whose periods end one by one over these seconds."""
        first_turn = datetime.now(UTC) + _FIRST_TURN
        then = add_months(first_turn, -12)
        async with AsyncLedger(self._servers.url, clock=lambda: then, background=False) as past:
            for plan, price in PRICE.items():
                interval: Any = "year" if plan == "yearly" else "month"
                await past.set_plan(plan, price=price, credit=CREDIT[plan], interval=interval)
            for number in range(veterans):
                then = add_months(turn := first_turn + timedelta(seconds=seconds * number / veterans), -12)
                veteran = await self._join(past)
                await self._pay(veteran, [past], "subscribe", PRICE["yearly"], plan="yearly")
                veteran.grants += [CREDIT["yearly"]] * 12
                self._turns.append((veteran, turn))

    async def end_the_years(self) -> None:
        await asyncio.gather(*(self._end_a_year(*each, is_leaving=n % 3 == 0) for n, each in enumerate(self._turns)))

    async def play(self, size: int) -> None:
        await asyncio.gather(*(self._newcomer(random.sample(self._servers.ledgers, 2)) for _ in range(size)))

    async def ambush(self, number: int) -> None:
        """Kill a server that has several payments in hand."""
        ledger, until = self._servers.ledgers[number], self.happened["payments"] + random.randrange(_IN_AN_AMBUSH)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_IN_AN_AMBUSH):
                tasks.create_task(self._newcomer([ledger, ledger]))
            await comes_true(lambda: self.happened["payments"] > until and self._under_way)
            self._servers.kill(number)
            self.happened["payments under way at a kill"] += self._under_way

    async def differences(self, url: str) -> list[str]:
        subscribers = {subscriber.account: subscriber for subscriber in self._subscribers}
        stored = {account: Subscriber(account) for account in subscribers}
        for account, subscriber in subscribers.items():
            subscription = await insist(partial(self._servers.any.subscription, account))
            stored[account].ends_as = {name: getattr(subscription, name) for name in subscriber.ends_as}
        payments, grants = await read(url, list(subscribers), _PAYMENTS, _GRANTS)
        for account, id, amount in payments:
            stored[account].payments.append((id, amount))
        for account, amount in grants:
            stored[account].grants.append(amount)
        self.happened["periods granted"] = len(grants)
        return [f"{stored[name]} should be {own}" for name, own in subscribers.items() if stored[name] != own]

    async def _newcomer(self, ledgers: list[AsyncLedger]) -> None:
        """Subscribe, upgrade and renew early. Then cancel, or step down again."""
        subscriber = await self._join(ledger := ledgers[0])
        account = subscriber.account
        await self._pay(subscriber, ledgers, "subscribe", PRICE["basic"], plan="basic")
        await insist(partial(ledger.change_plan, account, "pro"))
        quote = await insist(partial(ledger.quote_plan, account, "pro"))
        await self._pay(subscriber, ledgers, "change_plan", quote.amount_due, plan="pro")
        await self._pay(subscriber, ledgers, "renew", PRICE["pro"])
        subscriber.grants += [CREDIT["basic"], quote.credit]
        subscriber.ends_as = {"plan": "pro", "state": "active", "prepaid": PRICE["pro"]}
        self.happened.update(("upgrades", "renewals"))
        if self.happened["upgrades"] % 2:
            await insist(partial(ledger.cancel_subscription, account))
            subscriber.ends_as["is_canceled"] = True
            self.happened["cancellations"] += 1
        else:
            await insist(partial(ledger.change_plan, account, "basic"))
            subscriber.ends_as["next_plan"] = "basic"
            self.happened["downgrades"] += 1

    async def _end_a_year(self, veteran: Subscriber, turn: datetime, is_leaving: bool) -> None:
        """Renew or cancel just before the turn or just after it, while each server's job tries to take the turn."""
        if is_leaving:  # After the turn, a repeat would find nothing to cancel.
            await insist(partial(self._servers.any.cancel_subscription, veteran.account, idempotency_key="leaving"))
            veteran.ends_as = {"state": "ended", "prepaid": 0}
            self.happened["cancellations"] += 1
        else:
            await _sleep_until(turn + timedelta(seconds=random.uniform(-_AROUND_A_TURN, _AROUND_A_TURN)))
            await self._pay(veteran, random.sample(self._servers.ledgers, 2), "renew", PRICE["yearly"])
            veteran.grants.append(CREDIT["yearly"])
            veteran.ends_as = {"state": "active", "prepaid": 0}
            self.happened["renewals"] += 1
        await _sleep_until(turn)
        self.happened["years ended"] += 1

    async def _join(self, ledger: AsyncLedger) -> Subscriber:
        self._subscribers.append(subscriber := Subscriber(f"subscriber-{len(self._subscribers)}"))
        await insist(partial(ledger.create_account, subscriber.account, idempotency_key="opening"))
        return subscriber

    async def _pay(self, payer: Subscriber, ledgers: list[AsyncLedger], method: str, amount: int, **plan: str) -> None:
        """Report a payment through each of these ledgers at once, as an app store repeats its notice."""
        id = f"{payer.account} payment {len(payer.payments)}"
        reports: list[Callable[..., Awaitable[Subscription]]] = [getattr(ledger, method) for ledger in ledgers]
        self._under_way += 1
        await asyncio.gather(
            *(insist(partial(report, payer.account, payment_id=id, amount=amount, **plan)) for report in reports)
        )
        self._under_way -= 1
        payer.payments.append((id, amount))
        self.happened["payments"] += 1


async def _sleep_until(moment: datetime) -> None:
    await asyncio.sleep((moment - datetime.now(UTC)).total_seconds())
