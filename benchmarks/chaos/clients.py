"""The callers that make the load, and keep their own record of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import count
from math import inf
from typing import Any, TypeVar

from benchmarks.chaos.record import Record
from benchmarks.chaos.waiting import insist
from benchmarks.load import MODEL
from tillbook import AsyncLedger, Charge, Unavailable, Usage, usd

T = TypeVar("T")

_CREDIT = usd(1_000_000)
_PRICED_EVERY, _TOP_UP_EVERY = 10, 500
_CALLS_TO_WARM_UP = 4
_DAWDLE = 2


async def _settle(ledger: AsyncLedger, hold_id: str, **used: Any) -> Charge:
    """A settle that waits in the spool has no price to compare, so it is repeated while its file is delivered too."""
    charge = await ledger.settle(hold_id, **used)
    if charge.status == "pending" and not charge.lines:
        raise Unavailable("The settle is not booked yet.")
    return charge


class Clients(Record):
    def __init__(self, calls: int) -> None:
        super().__init__()
        self.calls = calls
        """No more than these are started."""
        self.started = 0
        """A call's id is its number in this count."""
        self.hurry_until = inf
        """Past this call the callers dawdle, so that a short run lasts as long as its faults."""
        self.credited: dict[str, tuple[str, int]] = {}
        """The account and amount of each grant that was acknowledged, by its key or its payment's id."""
        self.retries = 0
        self._payments = count()

    async def open_accounts(self, ledger: AsyncLedger, accounts: Sequence[str]) -> None:
        for account in accounts:
            await ledger.create_account(account)
            await ledger.set_budget(account, limit=_CREDIT, window="lifetime", account=account)
            await self._top_up(ledger, account, _CREDIT, f"opening {account}")

    async def run(self, ledger: AsyncLedger, accounts: Sequence[str], callers: int) -> None:
        async def caller() -> None:
            while self.started < self.calls:
                await self._call(ledger, random.choice(accounts))
                if self.started > self.hurry_until:
                    await asyncio.sleep(random.uniform(0, _DAWDLE))

        await asyncio.gather(*(caller() for _ in range(callers)))

    async def wander(self, ledgers: Iterable[AsyncLedger], account: str) -> None:
        """Make a few calls through each ledger in turn. Each cache has the account by then, and is stale on return."""
        for ledger in ledgers:
            for _ in range(_CALLS_TO_WARM_UP):
                if self.started >= self.calls:
                    return
                await self._call(ledger, account)

    async def add_call(self, ledger: AsyncLedger, account: str) -> None:
        """Make a call besides those that were asked for."""
        self.calls += 1
        await self._call(ledger, account)

    async def pay(self, ledger: AsyncLedger, account: str) -> None:
        """Credit a payment. Only its id keeps a repeat from crediting it again."""
        amount, id = random.randrange(1, 1000), f"wire {next(self._payments)}"
        await self._insist(partial(ledger.grant, account, amount, reason="wire", kind="purchased", payment_id=id))
        self._credit(id, account, amount)

    async def reach(self, calls: float) -> None:
        while len(self.billed) < calls:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def forget(self, calls: Iterable[str], credits: Iterable[str]) -> None:
        """Take what a restore has lost out of the record."""
        for account, amount in map(self.billed.pop, calls):
            self.balances[account] += amount
        for account, amount in map(self.credited.pop, credits):
            self.balances[account] -= amount

    async def _call(self, ledger: AsyncLedger, account: str) -> None:
        number = self.started = self.started + 1
        reserve, amount = partial(ledger.reserve, account, request_id=str(number)), random.randrange(1, 1000)
        if number % _PRICED_EVERY:
            hold = await self._insist(partial(reserve, amount=1000))
            await self._insist(partial(_settle, ledger, hold.id, amount=amount))
        else:
            usage = Usage(input_tokens=1200, output_tokens=amount)
            hold = await self._insist(partial(reserve, model=MODEL, input_tokens=1200, max_output_tokens=1000))
            amount = (await self._insist(partial(_settle, ledger, hold.id, usage=usage))).amount
        self.bill(str(number), account, amount)
        if number % _TOP_UP_EVERY == 0:
            await self._top_up(ledger, account, number, f"after {number}")
            await self.pay(ledger, account)

    async def _top_up(self, ledger: AsyncLedger, account: str, amount: int, key: str) -> None:
        await self._insist(partial(ledger.grant, account, amount, reason="top-up", idempotency_key=key))
        self._credit(key, account, amount)

    def _credit(self, id: str, account: str, amount: int) -> None:
        self.credited[id] = account, amount
        self.balances[account] += amount

    def _insist(self, write: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return insist(write, self._count_a_retry)

    def _count_a_retry(self) -> None:
        self.retries += 1
