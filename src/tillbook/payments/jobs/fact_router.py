"""Routing each fact that a rail reports to the account that it concerns, as an `Observe` command."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.db.records import SERVICE
from tillbook.engine import Services
from tillbook.errors import Outage, Refusal
from tillbook.payments.jobs.hand_credits import HandCredits
from tillbook.payments.jobs.inbox import Inbox
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.sending import SendRefill
from tillbook.payments.rails.stamps import Stamp, account_digest
from tillbook.payments.records import facts
from tillbook.payments.records.facts import LostTopUp
from tillbook.payments.records.payments import TopUp
from tillbook.payments.rules.errands import may_be_in_flight
from tillbook.reviews.records import ReviewKind

GRACE = timedelta(hours=1)
"""The rail is still asked about a checkout for this long after it has expired."""


class FactRouter(PaymentService):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.inbox = services[Inbox]
        self.on_lost: Callable[[str, str], Awaitable[None]] | None = None
        """Receives the rail and the id of a top-up, refund or payout that the ledger has lost, before it is booked."""
        self.on_subscription: Callable[[str, facts.SubscriptionNews], Awaitable[None]] | None = None
        self.on_invoice: Callable[[facts.InvoiceChanged], Awaitable[None]] | None = None

    async def observe(self, rail: str, fact: facts.Fact) -> TopUp | None:
        """Store a fact durably. Return its top-up, if it has one."""
        if await self._concerns_another(rail, fact):
            return None
        if isinstance(fact, facts.Reversal):
            await self._observe_reversal(rail, fact)
            return None
        if isinstance(fact, facts.SubscriptionNews):
            assert self.on_subscription
            await self.on_subscription(rail, fact)
            return None
        if isinstance(fact, facts.InvoiceChanged):
            assert self.on_invoice
            await self.on_invoice(fact)
            return None
        if isinstance(fact, facts.PayoutSeen):
            await self._observe_payout(fact)
            return None
        top_up = await self._queries.find_top_up(fact.top_up)
        top_up = top_up if top_up and top_up.rail == rail else None
        command = Observe(account=top_up.account if top_up else SERVICE, rail=rail, fact=fact)
        if isinstance(fact, facts.Nudge):
            if top_up and top_up.is_sent_back:
                top_up = await self._engine.submit(command)
            return await self.check(top_up) if top_up and top_up.url and top_up.state != "paid" else top_up
        if isinstance(fact, facts.Paid) and not top_up:
            command = await self._recover_top_up(rail, fact) or command
        told = await self._engine.submit(command)
        if isinstance(fact, facts.Paid):
            await self.inbox.empty_for(fact.payment_id)
            has_paid_top_up = told and told.payment_id == fact.payment_id
            if not has_paid_top_up and (doubt := await self._services[HandCredits].doubt(rail, fact)):
                await self.observe(rail, doubt)
        return told

    async def observe_all(self, rail: str, told: Iterable[facts.Fact]) -> None:
        for fact in told:
            await self.observe(rail, fact)

    async def check(self, top_up: TopUp) -> TopUp:
        """Ask a top-up's rail how it stands, and store the answer. This is also what charges a refill's card.

        A checkout that was never opened has been shown to no one, so it only waits to expire.
        """
        now, is_at_the_rail, may_yet_appear = self._clock(), top_up.url or top_up.kind == "refill", False
        if top_up.kind == "refill" and not await self._engine.submit(SendRefill(account=top_up.account, id=top_up.id)):
            top_up = replace(top_up, expires_at=min(now, top_up.expires_at))  # So the rail only looks for a charge.
            refill = (await self._queries.account(top_up.account)).auto_refill
            may_yet_appear = top_up.state == "new" and may_be_in_flight(refill.attempt_sent_at if refill else None, now)

        async def observe(fact: facts.Fact) -> TopUp:
            return await self.observe(top_up.rail, fact) or top_up

        told = await self._rails.named(top_up.rail).follow(top_up, now, observe) if is_at_the_rail else []
        if not told and top_up.state != "pending" and now > top_up.expires_at + GRACE:
            told = [facts.Failed(top_up=top_up.id, reason="It expired.")]
        if may_yet_appear:  # Only a decline ends it. Giving up would let a second refill take its place under the cap.
            told = [fact for fact in told if not isinstance(fact, facts.Failed) or fact.advice]
        await self.observe_all(top_up.rail, told)
        return await self._queries.top_up(top_up.id)

    async def see_payout(self, fact: facts.PayoutSeen, asked_at: datetime) -> None:
        await self.observe("routable", replace(fact, asked_at=asked_at))

    async def is_another_ledgers(self, paid: facts.Paid) -> bool:
        """Return whether another ledger on the same merchant account asked for the payment.

        A top-up that is stored here is ours, whatever its stamp says.
        """
        return self._rails.stamper.is_another_ledgers(paid.stamp) and not await self._queries.find_top_up(paid.top_up)

    def stamp_of(self, paid: facts.Paid) -> Stamp | None:
        return self._rails.stamper.read(paid.stamp, paid.top_up, paid.currency) if paid.top_up else None

    async def account_of_stamp(self, paid: facts.Paid) -> str | None:
        stamp = self.stamp_of(paid)
        return await self._queries.find_account(lambda id: account_digest(id) == stamp.account) if stamp else None

    async def _concerns_another(self, rail: str, fact: facts.Fact) -> bool:
        """Return whether a fact is about another ledger's payment, or another of the merchant's sales.

        A refund or dispute has no stamp, so the rail is asked whose payment it is. In doubt, the fact is kept.
        """
        to_ask = self._rails.incoming.get(rail)
        if isinstance(fact, facts.Paid):
            if to_ask and to_ask.billing and not fact.top_up:  # If it pays an invoice of ours, that invoice books it.
                return not await self._queries.find_payment(fact.payment_id)
            return await self.is_another_ledgers(fact)
        if not (isinstance(fact, facts.Reversal) or (isinstance(fact, facts.Doubt) and fact.reversal)):
            return False
        if to_ask and to_ask.finds_payments and not await self._queries.find_payment(fact.payment_id):
            with suppress(Outage, Refusal):
                if paid := await to_ask.find_payment(fact.payment_id):
                    if to_ask.billing and not paid.top_up:
                        return not await to_ask.billing.has_invoiced(fact.payment_id)
                    # Another sale may yet be credited by hand, and then its refunds count.
                    is_another_sale = isinstance(fact, facts.Doubt) and not paid.top_up
                    return is_another_sale or await self.is_another_ledgers(paid)
        return False

    async def _recover_top_up(self, rail: str, paid: facts.Paid) -> Observe | None:
        """Return a command that credits a payment whose top-up was lost, unless a person has dealt with it."""
        stamp = self.stamp_of(paid)
        if stamp is None or await self._queries.find_top_up(paid.top_up):
            return None
        item = await self._queries.find_item(ReviewKind.UNMATCHED_PAYMENT, paid.payment_id)
        if item and item.resolution:
            return None
        if self.on_lost and not item:
            await self.on_lost(rail, str(paid.top_up))
        lost = LostTopUp(is_refill=stamp.is_refill, live=self._rails.named(rail).is_live, **stamp.price.terms())
        return Observe(account=await self.account_of_stamp(paid) or SERVICE, rail=rail, fact=paid, lost=lost)

    async def _observe_reversal(self, rail: str, fact: facts.Reversal) -> None:
        if self.on_lost and isinstance(fact, facts.Refunded) and fact.id and fact.is_the_ledgers:
            payment = await self._queries.find_payment(fact.payment_id)
            if payment and not any(r.own_id == fact.own_id or r.id == fact.id for r in payment.refunds):
                await self.on_lost(rail, str(fact.own_id))
        await self.inbox.take(rail, fact)

    async def _observe_payout(self, fact: facts.PayoutSeen) -> None:
        """Route what Routable says to the payout's owner. A payable that is surely not this ledger's is skipped."""
        if fact.payout:
            payout = await self._queries.find_payout(fact.payout)
        else:
            payout = await self._queries.find_payout_by_payable(str(fact.reference))
        if payout:
            fact = replace(fact, payout=payout.id)
            await self._engine.submit(Observe(account=payout.account, rail="routable", fact=fact))
        elif fact.payout and fact.is_ours is not False:
            owner = await self._queries.find_owner(fact.payee)
            # The second look is for a payout that was stored in the meantime, which is no sign of a restore.
            if owner and self.on_lost and not await self._queries.find_payout(fact.payout):
                await self.on_lost("routable", fact.payout)
            await self._engine.submit(Observe(account=owner.id if owner else SERVICE, rail="routable", fact=fact))
