"""Money leaves only after the ledger has caught up, and the rail has been asked what it already has.

Asking the rail protects against a restore that left no sign, such as a disk's snapshot.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

from tillbook.creators.records import Payout
from tillbook.engine import Command, Services
from tillbook.engine.idempotency import receipt_key
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.records.errands import OwnRefund, Subject
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.payments.restores.catching_up import Restores
from tillbook.payments.restores.operations import WithdrawRefill
from tillbook.payments.rules import references

_PATIENCE = 20
"""The number of seconds that a caller waits for a catch-up."""
_LAG = timedelta(days=1)
"""A rail is asked this much further back, because its lists lag and its clock may differ from ours."""
_MAY_BE_REPEATED_FOR = timedelta(days=30)


class RestoreGuard(PaymentService):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._restores, self._router = services[Restores], services[FactRouter]

    async def before_refund(self, command: Command[Any], payment: Payment, amount: int | None) -> None:
        if await self._is_a_replay(command):
            return
        await self._before_a_request([payment.rail], lambda: self._ask_about_payment(payment))
        refunds = (await self._queries.payment(payment.id)).refunds
        alike = [r.own_id for r in refunds if r.own_id and r.stands and r.amount == amount]
        keyed = references.keyed_refund_id(payment.id, command.idempotency_key)
        if not any(references.stem_of(id) == keyed for id in alike):
            lost = [id for id in alike if await self._restores.store.is_noted_as_lost(id)]
            await self._refuse_a_repeat("refund", lost)

    async def before_payout(self, command: Command[Any], by_routable: int | None) -> None:
        """Catch up with every rail, since any may have a chargeback. `by_routable` is the amount to send that way."""
        if await self._is_a_replay(command):
            return
        await self._before_a_request(None, lambda: self._ask_about_payee(command.account))
        if by_routable:
            alike = await self._restores.store.lost_payouts(command.account, by_routable)
            owner = await self._queries.account(command.account)
            if alike and references.keyed_payout_id(owner, command.idempotency_key) not in alike:
                await self._refuse_a_repeat("payout", alike)

    async def before_subscribing(self, rail: str) -> None:
        """Catch up first, since the account may have a subscription at the rail that a restore has lost."""
        await self._restores.read_after_an_absence()
        await self._catch_up_or_refuse([rail])

    async def allows(self, subject: Subject) -> bool:
        """Return whether an errand may run now. The errand checks by itself that its money is still due."""
        match subject:
            case OwnRefund(payment, refund) if refund.state == "requested":
                return await self._ask_once_caught_up([payment.rail], lambda: self._ask_about_payment(payment))
            case TopUp(kind="refill", state="new"):
                if not await self._ask_once_caught_up([subject.rail], lambda: self._ask_about_card(subject)):
                    return False
                await self._withdraw_if_in_doubt(subject)
            case Payout(state="pending") if not subject.reference:
                await self._restores.read_after_an_absence()
                return await self._ask_once_caught_up(None, lambda: self._ask_about_payee(subject.account))
        return True

    async def _is_a_replay(self, command: Command[Any]) -> bool:
        return bool(command.idempotency_key) and await self._queries.has_receipt(*receipt_key(command))

    async def _refuse_a_repeat(self, kind: str, lost: list[str]) -> None:
        """Refuse a request if a lost one had the same amount and no idempotency key by which to tell them apart."""
        if unkeyed := next((id for id in lost if not references.is_keyed(id)), None):
            noticed_at = (await self._restores.notice()).noticed_at
            if noticed_at and self._clock() - noticed_at < _MAY_BE_REPEATED_FOR:
                raise InvalidRequest(
                    f"The {kind} {unkeyed} of the same amount was made already, and a restore has lost its request. "
                    f"Nothing was done. If this is another {kind}, ask for it in two parts or with another amount.",
                    field="amount",
                )

    async def _before_a_request(self, rails: Collection[str] | None, ask: Callable[[], Awaitable[None]]) -> None:
        """Catch up and ask the rail, or refuse the request. A failure to ask is let pass, as the errand asks again."""
        await self._restores.read_after_an_absence()
        await self._restores.count_a_change()
        await self._catch_up_or_refuse(rails)
        with suppress(Outage, Refusal):
            await ask()
        await self._catch_up_or_refuse(rails)

    async def _catch_up_or_refuse(self, rails: Collection[str] | None) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                behind = await self._restores.catch_up(rails, at_once=True)
        except TimeoutError:
            behind = ["its rails"]
        if behind:
            raise Unavailable(
                f"This ledger may have been restored, and has yet to catch up with {' and '.join(behind)}. "
                "Nothing was done. Retry shortly, or run `tillbook restore catch-up`, which says why."
            )

    async def _ask_once_caught_up(self, rails: Collection[str] | None, ask: Callable[[], Awaitable[None]]) -> bool:
        """Return whether the ledger is caught up both before and after asking, since the answer may show a restore."""
        await self._restores.count_a_change()
        if await self._restores.catch_up(rails):
            return False
        await ask()
        return not await self._restores.catch_up(rails)

    async def _ask_about_payment(self, payment: Payment) -> None:
        await self._router.observe_all(payment.rail, await self._rails.named(payment.rail).reversals_of(payment))

    async def _ask_about_card(self, refill: TopUp) -> None:
        assert refill.card
        month = refill.created_at - timedelta(days=31, hours=1)  # The cap's month began after this, in any time zone.
        since = min(month, await self._queries.read_until(refill.rail)) - _LAG
        told = await self._rails.named(refill.rail).refills_of(refill.card, since)
        for fact in told:  # A charge that is under way, or that release 0.1.0 made, has no stamp to show it as lost.
            if (id := getattr(fact, "top_up", None)) and not await self._queries.find_top_up(id):
                await self._restores.note_lost(refill.rail, id)
        await self._router.observe_all(refill.rail, told)

    async def _ask_about_payee(self, account: str) -> None:
        if self._rails.routable and (payee := (await self._queries.account(account)).payee):
            now, since = self._clock(), await self._queries.read_until("routable") - _LAG
            for seen in await self._rails.routable.payouts_to(payee, since):
                await self._router.see_payout(seen, now)

    async def _withdraw_if_in_doubt(self, refill: TopUp) -> None:
        """Withdraw a refill that was decided before the catch-up. The rules start another if one is still due."""
        state = await self._restores.notice()
        is_older = state.is_told and state.noticed_at is not None and refill.created_at < state.noticed_at
        if is_older or await self._restores.store.is_doubted(refill.account):
            await self._engine.submit(WithdrawRefill(account=refill.account, top_up=refill.id))
