"""Money leaves only once the ledger has caught up, and the rail has been asked what it has already.

The asking is for a restore that left no sign, such as a disk's snapshot.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

from tillbook.core.outbox.records import Message
from tillbook.engine.command import Command
from tillbook.engine.idempotency import receipt_key
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.records import facts
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.payments.restores.catching_up import Restores
from tillbook.payments.restores.operations import WithdrawRefill
from tillbook.payments.rules import references

_PATIENCE = 20
"""Seconds that a caller waits for a catch-up."""
_LAG = timedelta(days=1)
"""A rail's lists lag, and its clock is not ours."""
_MAY_BE_REPEATED_FOR = timedelta(days=30)


class _Behind(Exception):
    """The ledger has yet to catch up with these rails."""


class RestoreGuard:
    def __init__(self, services: Services) -> None:
        restores, router, marks = services[Restores], services[FactRouter], PaymentQueries(services.database)
        self._restores, self._router, self._marks = restores, router, marks
        self._rails, self._queries = router.rails, router.queries
        router.on_forgotten = self.on_forgotten

    async def before_refund(self, command: Command[Any], payment: Payment, amount: int | None) -> None:
        if await self._is_a_replay(command):
            return
        await self._restores.read_after_an_absence()
        await self._before_a_request([payment.rail], lambda: self._ask_about_payment(payment))
        refunds = (await self._queries.payment(payment.id)).refunds
        alike = [r.own_id for r in refunds if r.own_id and r.stands and r.amount == amount]
        if references.keyed_refund_id(payment.id, command.idempotency_key) not in {
            references.stem_of(id) for id in alike
        }:
            await self._refuse_a_repeat(
                "refund", [id for id in alike if await self._restores.store.is_noted_as_lost(id)]
            )

    async def before_payout(self, command: Command[Any], by_routable: int | None) -> None:
        """Any rail may have a chargeback that takes these earnings. `by_routable` is the amount asked for there."""
        if await self._is_a_replay(command):
            return
        await self._restores.read_after_an_absence()
        await self._before_a_request(None, lambda: self._ask_about_payee(command.account))
        if by_routable:
            alike = await self._restores.store.lost_payouts(command.account, by_routable)
            owner = await self._queries.account(command.account)
            if alike and references.keyed_payout_id(owner, command.idempotency_key) not in alike:
                await self._refuse_a_repeat("payout", alike)

    async def clears(self, row: Message) -> bool:
        """Whether an errand may run now. It checks by itself that its money is still due."""
        try:
            await self._before_sending(row)
        except _Behind:
            return False
        return True

    async def on_forgotten(self, rail: str, fact: facts.Paid | facts.Refunded | facts.PayoutSeen) -> None:
        match fact:
            case facts.Paid():
                id = fact.top_up
            case facts.Refunded():
                id = fact.own_id
            case facts.PayoutSeen():
                id = fact.payout
        await self._restores.witness(rail, str(id), await self._marks.read_until(rail))

    async def _is_a_replay(self, command: Command[Any]) -> bool:
        return bool(command.idempotency_key) and await self._restores.store.has_receipt(*receipt_key(command))

    async def _refuse_a_repeat(self, kind: str, lost: list[str]) -> None:
        """These have the amount that is asked for. Where an id follows from no key, that is all there is to go by."""
        if unkeyed := next((id for id in lost if not references.is_keyed(id)), None):
            noticed_at = (await self._restores.notice()).noticed_at
            if noticed_at and self._router.clock() - noticed_at < _MAY_BE_REPEATED_FOR:
                raise InvalidRequest(
                    f"The {kind} {unkeyed} of the same amount was made already, and a restore has lost its request. "
                    f"Nothing was done. If this is another {kind}, ask for it in two parts or with another amount.",
                    field="amount",
                )

    async def _before_a_request(self, rails: Collection[str] | None, ask: Callable[[], Awaitable[None]]) -> None:
        """A rail that cannot be asked now does not refuse the request, since its errand asks again."""
        await self._restores.count_a_change()
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._catch_up(rails, at_once=True)
            with suppress(Outage, Refusal):
                await ask()
            async with asyncio.timeout(_PATIENCE):
                await self._catch_up(rails, at_once=True)
        except (_Behind, TimeoutError) as behind:
            raise Unavailable(
                f"This ledger may have been restored, and has yet to catch up with {str(behind) or 'its rails'}. "
                "Nothing was done. Retry shortly, or run `tillbook restore catch-up`, which says why."
            ) from None

    async def _before_sending(self, row: Message) -> None:
        about = row.body["about"]
        if about.startswith("ref_"):
            payment = await self._queries.payment_of_grant(row.account, row.body["grant"])
            if payment.own_refund(about).state == "requested":
                await self._ask_once_caught_up([payment.rail], lambda: self._ask_about_payment(payment))
        elif about.startswith("top_"):
            if (top_up := await self._queries.top_up(about)).kind == "refill" and top_up.state == "new":
                await self._ask_once_caught_up([top_up.rail], lambda: self._ask_about_card(top_up))
                await self._withdraw_if_in_doubt(top_up)
        elif (payout := await self._queries.payout(about)).state == "pending" and not payout.reference:
            await self._restores.read_after_an_absence()
            await self._ask_once_caught_up(None, lambda: self._ask_about_payee(payout.account))

    async def _ask_once_caught_up(self, rails: Collection[str] | None, ask: Callable[[], Awaitable[None]]) -> None:
        """The answer may be the first sign of a restore."""
        await self._restores.count_a_change()
        await self._catch_up(rails)
        await ask()
        await self._catch_up(rails)

    async def _catch_up(self, rails: Collection[str] | None, *, at_once: bool = False) -> None:
        if behind := await self._restores.catch_up(rails, at_once=at_once):
            raise _Behind(" and ".join(behind))

    async def _ask_about_payment(self, payment: Payment) -> None:
        await self._book(payment.rail, await self._rails.named(payment.rail).reversals_of(payment))

    async def _ask_about_card(self, refill: TopUp) -> None:
        assert refill.card
        month = refill.created_at.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        since = min(month, await self._marks.read_until(refill.rail)) - _LAG
        told = await self._rails.named(refill.rail).refills_of(refill.card, since)
        for fact in told:  # A charge that is under way, or that release 0.1.0 made, has no stamp to show it as lost.
            if (id := getattr(fact, "top_up", None)) and not await self._marks.find_top_up(id):
                await self._restores.witness(refill.rail, id, await self._marks.read_until(refill.rail))
        await self._book(refill.rail, told)

    async def _ask_about_payee(self, account: str) -> None:
        if self._rails.routable and (payee := (await self._queries.account(account)).payee):
            now, since = self._router.clock(), await self._marks.read_until("routable") - _LAG
            for seen in await self._rails.routable.payouts_to(payee, since):
                await self._router.see_payout(seen, now)

    async def _book(self, rail: str, told: list[facts.Fact]) -> None:
        for fact in told:
            await self._router.observe(rail, fact)

    async def _withdraw_if_in_doubt(self, refill: TopUp) -> None:
        """It was decided on what the ledger knew before it caught up. The rules start another, if one is still due."""
        watch = await self._restores.notice()
        is_older = watch.is_told and watch.noticed_at is not None and refill.created_at < watch.noticed_at
        if is_older or await self._restores.store.is_doubted(refill.account):
            await self._router.engine.submit(WithdrawRefill(account=refill.account, top_up=refill.id))
