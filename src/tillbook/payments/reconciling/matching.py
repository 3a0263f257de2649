"""Matching a record of a rail's history with the ledger. This only reads, so a known record costs no command."""

from enum import Enum, auto

from tillbook.errors import NotFound
from tillbook.invoices.records import INVOICES, RAIL_STATES
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.hand_credits import HandCredits
from tillbook.payments.jobs.inbox import Inbox
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.records import facts
from tillbook.payments.records.payments import DISPUTE_ORDER, REFUND_ORDER, Dispute, Payment, PaymentRefund
from tillbook.payments.rules import held_reversals
from tillbook.reviews.records import Review, ReviewKind


class Match(Enum):
    NEW = auto()
    RESTATED = auto()
    """The ledger has the same state, but this record is later or says more."""
    KNOWN = auto()
    """The record is booked, or a person has closed its review item."""
    UNPLACED = auto()
    NOT_OURS = auto()


class RecordMatcher(PaymentService):
    async def match(self, rail: str, fact: facts.Fact) -> Match:
        match fact:
            case facts.Paid():
                return await self._match_payment(rail, fact)
            case facts.Refunded() | facts.Disputed():
                found = await self._match_reversal(rail, fact)
                return await self._match_held(fact) if found is Match.NEW else found
            case facts.Doubt():
                return await self._match_doubt(fact)
            case facts.SubscriptionNews():
                return await self._match_invoice(fact.account, str(fact.paid_invoice))
            case facts.InvoiceChanged():
                return await self._match_monthly_invoice(fact)
            case facts.PayoutSeen():
                return await self._match_payout(fact)
        top_up = await self._queries.find_top_up(fact.top_up)
        if top_up is None or top_up.is_finished or (isinstance(fact, facts.Pending) and top_up.state == "pending"):
            return Match.KNOWN
        return Match.NEW

    async def _match_payment(self, rail: str, paid: facts.Paid) -> Match:
        router = self._services[FactRouter]
        by_hand = await self._queries.find_payment(paid.payment_id)
        if by_hand and by_hand.top_up:
            return Match.KNOWN
        if await router.is_another_ledgers(paid):
            return Match.NOT_OURS
        top_up = await self._queries.find_top_up(paid.top_up)
        if paid.is_provisional and top_up and top_up.state == "paid":
            return Match.KNOWN
        for version in (None, "credited elsewhere", "credited twice"):
            if item := await self._queries.find_item(ReviewKind.UNMATCHED_PAYMENT, paid.payment_id, version):
                has_account_again = not (item.resolution or top_up) and await router.account_of_stamp(paid)
                return Match.NEW if has_account_again else _match_item(item)
        if not by_hand:
            may_be_another_sale = self._rails.named(rail).lists_other_sales
            may_be_ours = (paid.top_up or "").startswith("top_") or not may_be_another_sale
            return Match.NEW if may_be_ours else Match.NOT_OURS
        if top_up or router.stamp_of(paid):
            return Match.NEW
        doubt = await self._services[HandCredits].doubt(rail, paid)
        return await self._match_doubt(doubt) if doubt else Match.KNOWN

    async def _match_reversal(self, rail: str, told: facts.Reversal) -> Match:
        if payment := await self._queries.find_payment(told.payment_id):
            if isinstance(told, facts.Disputed):
                if dispute := next((dispute for dispute in payment.disputes if dispute.id == told.id), None):
                    return _match_dispute(dispute, told)
            elif refund := _find_refund(payment, told):
                if told.news is None or told.news in refund.news:
                    return Match.KNOWN
                return Match.RESTATED if refund.state == told.state else Match.NEW
            return _match_item(await self._queries.find_item(ReviewKind.UNMATCHED_REVERSAL, payment.id, told.id))
        if await self._services[Inbox].has(rail, told):
            item = await self._queries.find_item(ReviewKind.PAYMENT_IN_DOUBT, told.payment_id)
            return _match_item(item) if item else Match.UNPLACED
        return Match.NEW if await self._has_an_item(told.payment_id) else Match.NOT_OURS

    async def _match_held(self, told: facts.Reversal) -> Match:
        payment = await self._queries.find_payment(told.payment_id)
        items = await self._queries.items_about(payment.account, payment.id) if payment else []
        if not (payment and (kept := held_reversals.keeper(items, told))):
            return Match.NEW
        item, held = kept
        return Match.RESTATED if held_reversals.is_news(payment, held, told) else _match_item(item)

    async def _match_invoice(self, account: str, invoice: str) -> Match:
        if await self._queries.has_plan_invoice(account, invoice):
            return Match.KNOWN
        try:
            await self._queries.account(account)
        except NotFound:
            return _match_item(await self._queries.find_item(ReviewKind.PAYMENT_IN_DOUBT, invoice))
        return Match.NEW

    async def _match_monthly_invoice(self, told: facts.InvoiceChanged) -> Match:
        clause = "where account = $1 and month = $2 and reference = $3 and rail_paid >= $4"
        found = await self._database.select(INVOICES, clause, told.account, told.month, told.reference, told.paid)
        is_known = found and RAIL_STATES.index(found[0].rail_state) >= RAIL_STATES.index(told.state)
        return Match.KNOWN if is_known else Match.NEW

    async def _match_payout(self, seen: facts.PayoutSeen) -> Match:
        payout = await self._queries.find_payout(seen.payout)
        if payout and payout.reference in (None, seen.reference):
            if (payout.state, payout.reference) != (seen.state, seen.reference):
                return Match.NEW
            is_same = (payout.amount, payout.payee, payout.failure) == (seen.amount, seen.payee, seen.reason)
            return Match.KNOWN if is_same and not seen.doubt else Match.RESTATED
        if payout is None and seen.is_ours is False:
            return Match.NOT_OURS
        item = await self._queries.find_item(ReviewKind.PAYOUT_FAILED, str(seen.reference))
        if payout is None and await self._queries.find_owner(seen.payee):
            return Match.NEW if seen.amount else _match_item(item)
        return Match.NEW if seen.state == "canceled" and item and not item.resolution else _match_item(item)

    async def _match_doubt(self, doubt: facts.Doubt) -> Match:
        if item := await self._queries.find_item(ReviewKind.PAYMENT_IN_DOUBT, doubt.payment_id, doubt.reversal):
            return _match_item(item)
        if top_up := await self._queries.find_top_up(doubt.top_up):
            return Match.KNOWN if top_up.payment_id == doubt.payment_id else Match.NEW
        if doubt.reversal and not await self._queries.find_payment(doubt.payment_id):
            return Match.NEW if await self._has_an_item(doubt.payment_id) else Match.NOT_OURS
        return Match.NEW

    async def _has_an_item(self, payment_id: str) -> bool:
        """Return whether a review item names the payment. Payments are read first, so ours have credit or an item."""
        kinds = (ReviewKind.UNMATCHED_PAYMENT, ReviewKind.PAYMENT_IN_DOUBT)
        return any([await self._queries.find_item(kind, payment_id) for kind in kinds])


def _match_item(item: Review | None) -> Match:
    return Match.NEW if item is None else Match.KNOWN if item.resolution else Match.UNPLACED


def _find_refund(payment: Payment, told: facts.Refunded) -> PaymentRefund | None:
    """Return the stored refund that the fact is about, if it has come at least as far as the fact says."""
    for refund in payment.refunds:
        is_it = refund.id == told.id if told.id else refund.own_id == told.own_id
        if is_it and (told.news in refund.news or REFUND_ORDER.index(refund.state) >= REFUND_ORDER.index(told.state)):
            return refund
    return None


def _match_dispute(dispute: Dispute, told: facts.Disputed) -> Match:
    progress = told.step, DISPUTE_ORDER.index(told.state)
    has_its_state = (dispute.step, DISPUTE_ORDER.index(dispute.state)) >= progress
    has_its_amount = told.local_amount in (None, dispute.local_amount) or (dispute.amount_as_of or ()) > progress
    if not has_its_amount or (told.may_be_refund and not dispute.may_be_refund):
        return Match.NEW
    return Match.KNOWN if has_its_state else Match.RESTATED if dispute.state == told.state else Match.NEW
