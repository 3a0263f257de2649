"""Holding back a refund or dispute that an operator may have corrected with an adjustment already.

An adjustment names no payment, so only a person can say whether it was for the same money.
"""

from datetime import datetime

import msgspec

from tillbook.money.amounts import format_usd
from tillbook.money.currencies import format_local
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.operations.facts import HoldReversal
from tillbook.payments.records.facts import Disputed, HeldReversal, Reversal
from tillbook.payments.records.payments import Payment
from tillbook.payments.rules.clawbacks import local_change
from tillbook.reviews.records import Review, ReviewKind


class HeldReversals(PaymentService):
    """A held reversal has an item for each of its outcomes: the money went back, or it did not after all."""

    async def hold_if_adjusted(self, rail: str, fact: Reversal, since: datetime) -> None:
        """Hold a reversal that is found late, if the balance was adjusted in the same direction since that time."""
        payment = await self._queries.find_payment(fact.payment_id)
        if payment is None or not _can_be_held(fact) or await self._items(fact):
            return
        change = local_change(payment, fact)
        adjustments = await self._queries.adjustments(payment.account, max(since, payment.created_at))
        if alike := [entry for entry in adjustments if entry.amount * change < 0]:
            what = f"{rail} reports that {format_local(abs(change), payment.currency)} of payment {payment.id}"
            message = (
                f"{what} {'went back to the customer' if change > 0 else 'stays yours after all'}, by {fact.id}. "
                f"Nothing moved, because adjustments of {format_usd(sum(entry.amount for entry in alike))} to "
                f"{payment.account!r} may be for the same money. The latest was on {alike[-1].booked_at:%Y-%m-%d}."
            )
            await self._hold(payment, rail, fact, message)

    async def keep_out(self, rail: str, fact: Reversal) -> bool:
        """Return whether the reversal is held. A new outcome of it raises another item."""
        if not await self.is_held(fact):
            return False
        outcome = "has sent money back" if fact.stands else "has ended with the money staying yours"
        message = (
            f"{rail} now reports that {fact.id} of payment {fact.payment_id} {outcome}. "
            "Nothing moved, because its earlier outcome was left to an adjustment, which may be wrong now."
        )
        await self._hold(await self._queries.payment(fact.payment_id), rail, fact, message)
        return True

    async def is_held(self, fact: Reversal) -> bool:
        """Return whether the reversal has an item, and no one has approved of booking it."""
        items = await self._items(fact) if _can_be_held(fact) else []
        return bool(items) and all(item.resolution != "booked" for item in items)

    async def item(self, fact: Reversal, *, stands: bool) -> Review | None:
        return await self._queries.find_item(ReviewKind.UNMATCHED_REVERSAL, fact.payment_id, _version(fact, stands))

    async def _items(self, fact: Reversal) -> list[Review]:
        return [item for stands in (True, False) if (item := await self.item(fact, stands=stands))]

    async def _hold(self, payment: Payment, rail: str, fact: Reversal, message: str) -> None:
        held = HeldReversal(rail, fact)
        version = _version(fact, fact.stands)
        await self._engine.submit(HoldReversal(account=payment.account, held=held, version=version, message=message))


def held_in(item: Review) -> HeldReversal | None:
    is_held = item.kind is ReviewKind.UNMATCHED_REVERSAL and item.proposal
    return msgspec.convert(item.proposal, HeldReversal) if is_held else None


def _can_be_held(fact: Reversal) -> bool:
    """An inquiry moves no money, and the ledger's own refunds always follow their rail."""
    return fact.state != "inquiry" if isinstance(fact, Disputed) else not fact.is_the_ledgers


def _version(fact: Reversal, stands: bool) -> str:
    return f"{fact.id} {'stands' if stands else 'undone'}"
