"""A backup under load, and its restore at the end by the steps of docs/restoring.md."""

import asyncio
import os
import random
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from benchmarks.chaos.clients import Clients
from benchmarks.chaos.databases import Replicated
from benchmarks.chaos.parts.batches import Batches
from benchmarks.chaos.parts.part import Part
from benchmarks.chaos.parts.shop import ACCOUNTS, Shop
from benchmarks.chaos.record import read
from benchmarks.chaos.servers import SERVERS, Servers, failure_of
from benchmarks.databases import query
from tillbook.reviews.records import ReviewKind

_FORGOTTEN = SERVERS - 1
"""This server is frozen and not stopped, as one that the operator has overlooked, so it keeps its cache."""
_CALLS_TO_WARM_UP = 12
_CALLERS, _CALLS_AFTERWARDS = 20, 1 / 50

_CALLS = "select request_id from charges where account = any($1)"
_CREDITS = "select coalesce(payment_id, idempotency_key) from entries where account = any($1) and kind = 'grant'"
_PAYMENTS = "select id, refunds::text from payments where account = any($1)"
_REVOKED = "select id from keys where account = any($1) and revoked_at is not null"
_END_TRANSACTIONS = """
    select count(pg_terminate_backend(pid)) from pg_stat_activity
    where xact_start is not null and backend_type = 'client backend' and pid <> pg_backend_pid()
"""


class Restore(Part):
    events = (
        "calls during the backup",
        "calls kept",
        "calls lost",
        "payments caught up",
        "refunds repeated",
        "unsent refunds in the backup",
        "keys revoked again",
        "batches in the backup",
        "commits from the cache that went stale",
        "calls afterwards",
    )

    def __init__(
        self, servers: Servers, database: Replicated, dump: Path, clients: Clients, shop: Shop, batches: Batches
    ) -> None:
        super().__init__(servers)
        self._database, self._dump, self._clients, self._shop, self._batches = database, dump, clients, shop, batches

    async def back_up(self) -> list[str]:
        clients, database = self._clients, self._database
        async with self._shop.refund_in_the_outbox(), database.is_up:
            self._calls_before, self._credits_before = len(clients.billed), len(clients.credited)
            self._batches_before = len(self._batches.customers)
            program = database.binaries / "pg_dump"
            failure = await failure_of(program, "--format=custom", f"--file={self._dump}", database.url)
            self._last_call_begun = clients.started
            self.happened["calls during the backup"] = len(clients.billed) - self._calls_before
        return failure

    async def differences(self, url: str) -> list[str]:
        clients, shop, accounts = self._clients, self._shop, list(self._clients.balances)
        checkout, cached = await shop.check_out(), random.choice(accounts)
        await self._warm_a_cache(cached)
        last_call, last_credit = clients.started, len(clients.credited)

        async with self._without_servers(url):
            shop.pay(*checkout)  # No server is there to hear of it.
            shop.stripe.forget_idempotency_keys()  # As after a day, so that Stripe would make a repeated refund.
            steps = ("--clean", "--if-exists", "--single-transaction", f"--dbname={url}", self._dump)
            found = await failure_of(self._database.binaries / "pg_restore", *steps)
            await self._count_the_losses(url)
        await self._call_the_forgotten(cached)
        # Refunds are repeated before anyone has told the ledger to catch up, and again afterwards.
        await self._repeat_refunds(url)
        await asyncio.gather(*(self._servers.restart(number) for number in range(_FORGOTTEN)))
        found += await self._servers.command("restore", "catch-up")
        found += await shop.differences(url)

        await self._repeat_refunds(url)
        for purchase in shop.purchases:
            await shop.tell(purchase.webhooks)
            await shop.tell(webhook for refund in shop.stripe.refunds(purchase.id) for webhook in refund.webhooks)
        await shop.refund(await shop.buy())
        clients.calls += round(last_call * _CALLS_AFTERWARDS)
        await asyncio.gather(*(clients.run(ledger, accounts, _CALLERS) for ledger in self._servers.ledgers))
        self.happened["calls afterwards"] = clients.started - last_call

        del self._batches.customers[self._batches_before :]
        self.happened["batches in the backup"] = self._batches_before
        await self._forget_lost_calls(url, last_call, last_credit)
        for record in (clients, shop, self._batches):
            found += await record.differences(url)
        if not [item async for item in self._servers.any.reviews(kind=ReviewKind.RESTORED)]:
            found.append("no review item tells of the restore")
        return list(dict.fromkeys(found + await self._servers.command("audit")))

    async def _warm_a_cache(self, account: str) -> None:
        relays, cached = self._servers.to_postgres, self._database.cached_commit
        before = sum(relay.seen[cached] for relay in relays)
        await self._call_the_forgotten(account)
        self.happened["commits from the cache that went stale"] = sum(relay.seen[cached] for relay in relays) - before

    async def _call_the_forgotten(self, account: str) -> None:
        for _ in range(_CALLS_TO_WARM_UP):
            await self._clients.add_call(self._servers.ledgers[_FORGOTTEN], account)

    @asynccontextmanager
    async def _without_servers(self, url: str) -> AsyncIterator[None]:
        for number in range(_FORGOTTEN):
            self._servers.kill(number)
        os.kill(forgotten := self._servers.running[_FORGOTTEN].pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(0.5)
            await query(url, _END_TRANSACTIONS)  # Their locks would hold up the restore.
            yield
        finally:
            os.kill(forgotten, signal.SIGCONT)

    async def _count_the_losses(self, url: str) -> None:
        """Look at the backup before any server has."""
        payments, revoked = await read(url, ACCOUNTS, _PAYMENTS, _REVOKED)
        self.happened["payments caught up"] = len(self._shop.purchases) - len(payments)
        self.happened["unsent refunds in the backup"] = sum(refunds.count('"requested"') for _, refunds in payments)
        self.happened["keys revoked again"] = len(self._shop.revoked) - len(revoked)

    async def _repeat_refunds(self, url: str) -> None:
        """Ask again for each refund of the payments that the ledger knows by now."""
        [rows] = await read(url, ACCOUNTS, _PAYMENTS)
        payments = {id for id, _ in rows}
        for key, purchase in self._shop.refunds.items():
            if purchase.id in payments:
                await self._shop.ask_for_refund(key, purchase)
                self.happened["refunds repeated"] += 1

    async def _forget_lost_calls(self, url: str, last_call: int, last_credit: int) -> None:
        """What was acknowledged before the backup must stay, and a call that began after it must be gone."""
        clients = self._clients
        rows = await read(url, list(clients.balances), _CALLS, _CREDITS)
        calls, credits = ({id for (id,) in each} for each in rows)
        lost_calls = [
            id
            for id in islice(clients.billed, self._calls_before, None)
            if int(id) <= last_call and (int(id) > self._last_call_begun or id not in calls)
        ]
        lost_credits = [id for id in islice(clients.credited, self._credits_before, last_credit) if id not in credits]
        clients.forget(lost_calls, lost_credits)
        self.happened["calls lost"], self.happened["calls kept"] = len(lost_calls), last_call - len(lost_calls)
