"""Customers who pay by card, get refunds and have keys revoked. The stand-in for Stripe has the record of the money."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from benchmarks.chaos.parts.part import Part
from benchmarks.chaos.record import read
from benchmarks.chaos.servers import SERVERS, Servers
from benchmarks.chaos.waiting import comes_true, insist
from tests.payments.rails.stand_ins.stripe import sign
from tillbook import Key, TopUp, Unauthorized, Unavailable, usd

PRICE, REFUND = usd(25), usd(2)
ACCOUNTS = [f"buyer-{number}" for number in range(4)]
_CENT = usd("0.01")

_MOVES = """
    select account, payment_id, kind, amount from entries where account = any($1) and kind in ('grant', 'clawback')
"""
_BALANCES = "select id, balance from accounts where id = any($1)"


@dataclass
class Purchase:
    account: str
    id: str
    webhooks: list[Any]
    refunds: int = 0
    """Those that were asked of the ledger, and those that were made in Stripe's dashboard."""


class Shop(Part):
    events = ("payments", "refunds by the ledger", "refunds at the rail", "keys revoked")

    def __init__(self, servers: Servers, stripe: Any) -> None:
        super().__init__(servers)
        self.stripe = stripe
        self.purchases: list[Purchase] = []
        self.refunds: dict[str, Purchase] = {}
        """Those that were asked of the ledger, by their idempotency keys."""
        self.revoked: list[Key] = []
        self._keys: list[Key] = []
        self._numbers = count()

    async def open(self, rounds: int) -> None:
        """Make a key for each round to revoke, and one that stays."""
        for account in ACCOUNTS:
            await self._servers.any.create_account(account)
        self._keys = [await self._servers.any.create_key(random.choice(ACCOUNTS)) for _ in range(rounds + 1)]

    async def play(self, size: int) -> None:
        await asyncio.gather(*(self._buy_and_return() for _ in range(size)))
        await insist(partial(self._servers.any.revoke_key, (key := self._keys.pop()).id))
        self.revoked.append(key)
        self.happened["keys revoked"] += 1

    async def check_out(self) -> tuple[str, TopUp]:
        account = random.choice(ACCOUNTS)
        return account, await insist(partial(self._open_checkout, account, f"checkout {next(self._numbers)}"))

    def pay(self, account: str, top_up: TopUp) -> Purchase:
        """The customer pays at Stripe. The ledger hears nothing yet."""
        self.purchases.append(purchase := Purchase(account, *self.stripe.pay(top_up)))
        self.happened["payments"] += 1
        return purchase

    async def buy(self) -> Purchase:
        await self.tell((purchase := self.pay(*await self.check_out())).webhooks)
        return purchase

    async def refund(self, purchase: Purchase) -> None:
        await self.ask_for_refund(key := f"refund {next(self._numbers)}", purchase)
        self.refunds[key] = purchase
        purchase.refunds += 1
        self.happened["refunds by the ledger"] += 1

    async def ask_for_refund(self, key: str, purchase: Purchase) -> None:
        refund = partial(self._servers.any.refund_payment, purchase.id, REFUND, reason="unused", idempotency_key=key)
        await insist(refund)

    @asynccontextmanager
    async def refund_in_the_outbox(self) -> AsyncIterator[None]:
        """Meanwhile Stripe takes no refund, so the ledger has one that it has yet to send."""
        purchase = await self.buy()
        self.stripe.before = lambda method, path: 503 if (method, path) == ("POST", "/v1/refunds") else None
        await self.refund(purchase)
        yield
        self.stripe.before = lambda method, path: None

    async def tell(self, webhooks: Iterable[Any]) -> None:
        """Each is signed anew, as Stripe does, since an old signature is refused."""
        for webhook in webhooks:
            post = partial(self._servers.request, random.randrange(SERVERS), "POST", "/webhooks/stripe")
            await insist(partial(post, data=webhook.body, headers=sign(webhook.body).headers))

    async def differences(self, url: str) -> list[str]:
        await comes_true(lambda: all(self._refunded(each) >= each.refunds for each in self.purchases))
        found = [
            f"{each.id} should have {each.refunds} refunds at the rail, and has {self._refunded(each)}"
            for each in self.purchases
            if self._refunded(each) != each.refunds
        ]
        moves, balances = await read(url, ACCOUNTS, _MOVES, _BALANCES)
        due = Counter((each.account, each.id, "grant", PRICE) for each in self.purchases)
        due += Counter({(each.account, each.id, "clawback", -REFUND): each.refunds for each in self.purchases})
        booked = Counter(map(tuple, moves))
        found += [f"{move} is not booked" for move in due - booked]
        found += [f"{move} is booked too often" for move in booked - due]
        for account, balance in balances:
            if balance != (own := sum(move[3] for move in due.elements() if move[0] == account)):
                found.append(f"{account} has {balance}, and should have {own}")
        for number in range(SERVERS):
            found += [f"{key.id} was revoked, and works" for key in self.revoked if await self._works(key, number)]
            found += [f"{key.id} does not work" for key in self._keys if not await self._works(key, number)]
        return [*found, *self.stripe.violations]

    async def _buy_and_return(self) -> None:
        """A refund is of the latest payment or, so that some straddle the backup, of any that has had few."""
        purchase = await self.buy()
        await self.refund(purchase)
        if older := [each for each in self.refunds.values() if each.refunds < 3]:
            await self.refund(random.choice(older))
        await self.tell(self.stripe.refund(purchase.id, REFUND // _CENT).webhooks)
        purchase.refunds += 1
        self.happened["refunds at the rail"] += 1

    async def _open_checkout(self, account: str, key: str) -> TopUp:
        terms: dict[str, Any] = {"rail": "stripe", "return_url": "https://shop.example/back", "idempotency_key": key}
        top_up = await self._servers.any.top_up(account, PRICE, **terms)
        if not top_up.url:
            raise Unavailable("The checkout is not open yet.")
        return top_up

    def _refunded(self, purchase: Purchase) -> int:
        return len(self.stripe.refunds(purchase.id))

    async def _works(self, key: Key, number: int) -> bool:
        headers = {"authorization": f"Bearer {key.secret}"}
        try:
            await insist(partial(self._servers.request, number, "GET", "/v1/me", headers=headers))
        except Unauthorized:
            return False
        return True
