"""Between the rails and the rules: each fact goes to the account that it concerns."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.db.records import SERVICE
from tillbook.engine.services import Services
from tillbook.errors import Outage, Refusal
from tillbook.payments.jobs import payables
from tillbook.payments.jobs.hand_credits import HandCredits
from tillbook.payments.jobs.inbox import Inbox
from tillbook.payments.operations.facts import Observe
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails
from tillbook.payments.rails.stamps import Stamp, account_digest
from tillbook.payments.records import facts
from tillbook.payments.records.facts import LostTopUp
from tillbook.payments.records.payments import TopUp
from tillbook.payments.rules.refills import may_charge_now
from tillbook.reviews.records import ReviewKind

GRACE = timedelta(hours=1)
"""How long after its end a checkout is still asked about."""


class FactRouter:
    def __init__(self, services: Services) -> None:
        rails, database, engine, clock = services[Rails], services.database, services.engine, services.clock
        self.rails = rails
        self.inbox = Inbox(database, engine, clock)
        self.queries = PaymentQueries(database)
        self.hand_credits = HandCredits(rails, self.queries)
        self.engine = engine
        self.clock = clock
        self.on_forgotten: Callable[[str, facts.Paid | facts.Refunded | facts.PayoutSeen], Awaitable[object]] | None = (
            None
        )
        """Is told, before it is booked, of what this ledger asked a rail for and no longer has."""
        self._stored = PaymentQueries(database)

    async def observe(self, rail: str, fact: facts.Fact) -> TopUp | None:
        """Returns once the fact is stored."""
        if await self._concerns_another(rail, fact):
            return None
        if isinstance(fact, facts.Reversal):
            if self.on_forgotten and isinstance(fact, facts.Refunded) and await self._is_forgotten(fact):
                await self.on_forgotten(rail, fact)
            await self.inbox.take(rail, fact)
            return None
        if isinstance(fact, facts.PayoutSeen):
            if placed := await payables.place(self.queries, fact):
                is_ours = fact.payout and placed.account != SERVICE
                if self.on_forgotten and is_ours and not await self._stored.find_payout(fact.payout):
                    await self.on_forgotten(rail, fact)
                await self.engine.submit(placed)
            return None
        top_up = await self._top_up(rail, fact.top_up)
        if isinstance(fact, facts.Nudge):
            if top_up and top_up.is_sent_back:
                top_up = await self.engine.submit(Observe(account=top_up.account, rail=rail, fact=fact))
            return await self.check(top_up) if top_up and top_up.url and top_up.state != "paid" else top_up
        command = Observe(account=top_up.account if top_up else SERVICE, rail=rail, fact=fact)
        if isinstance(fact, facts.Paid) and not top_up:
            command = await self._placing(rail, fact) or command
        told = await self.engine.submit(command)
        if isinstance(fact, facts.Paid):
            await self.inbox.empty_for(fact.payment_id)
            if not (told and told.payment_id == fact.payment_id) and (
                doubt := await self.hand_credits.doubt(rail, fact)
            ):
                await self.observe(rail, doubt)
        return told

    async def check(self, top_up: TopUp) -> TopUp:
        """Ask its rail. A checkout that was never opened has been shown to no one, so it only waits to expire."""
        now, is_at_the_rail = self.clock(), top_up.url or top_up.kind == "refill"
        if top_up.kind == "refill" and not may_charge_now(await self.queries.account(top_up.account), top_up, now):
            top_up = replace(top_up, expires_at=now)  # So the rail only looks for a charge that was made already.

        async def observe(fact: facts.Fact) -> TopUp:
            return await self.observe(top_up.rail, fact) or top_up

        told = await self.rails.named(top_up.rail).follow(top_up, now, observe) if is_at_the_rail else []
        if not told and top_up.state != "pending" and now > top_up.expires_at + GRACE:
            told = [facts.Failed(top_up=top_up.id, reason="It expired.")]
        for fact in told:
            await self.observe(top_up.rail, fact)
        return await self.queries.top_up(top_up.id)

    async def see_payout(self, fact: facts.PayoutSeen, asked_at: datetime) -> None:
        await self.observe("routable", replace(fact, asked_at=asked_at))

    async def book_earlier_reversals(self, payment_id: str) -> None:
        """For a payment that is credited by hand. Until then, its refunds may have been skipped as another sale's."""
        payment = await self._stored.find_payment(payment_id)
        if payment and (rail := self.rails.incoming.get(payment.rail)):
            for fact in await rail.reversals_of(payment):
                await self.observe(rail.name, fact)

    async def is_another_ledgers(self, paid: facts.Paid) -> bool:
        """Two ledgers may share an account at a rail. A top-up that is here is ours, whatever its stamp."""
        return self.rails.stamper.is_another_ledgers(paid.stamp) and not await self._stored.find_top_up(paid.top_up)

    def stamp_of(self, paid: facts.Paid) -> Stamp | None:
        return self.rails.stamper.read(paid.stamp, paid.top_up, paid.currency) if paid.top_up else None

    async def account_of_stamp(self, paid: facts.Paid) -> str | None:
        stamp = self.stamp_of(paid)
        return await self._stored.find_account(lambda id: account_digest(id) == stamp.account) if stamp else None

    async def _concerns_another(self, rail: str, fact: facts.Fact) -> bool:
        """A refund or dispute bears no stamp, so the rail is asked whose payment it is. In doubt, it is kept."""
        if isinstance(fact, facts.Paid):
            return await self.is_another_ledgers(fact)
        if not (isinstance(fact, facts.Reversal) or (isinstance(fact, facts.Doubt) and fact.reversal)):
            return False
        to_ask = self.rails.incoming.get(rail)
        if to_ask and to_ask.finds_payments and not await self._stored.find_payment(fact.payment_id):
            with suppress(Outage, Refusal):
                if paid := await to_ask.find_payment(fact.payment_id):
                    # Another sale may yet be credited by hand, and then its refunds count.
                    is_another_sale = isinstance(fact, facts.Doubt) and not paid.top_up
                    return is_another_sale or await self.is_another_ledgers(paid)
        return False

    async def _placing(self, rail: str, paid: facts.Paid) -> Observe | None:
        """For a payment whose top-up is lost. One that a person has dealt with is left as it is."""
        stamp = self.stamp_of(paid)
        if stamp is None or await self._stored.find_top_up(paid.top_up):
            return None
        item = await self._stored.find_item(ReviewKind.UNMATCHED_PAYMENT, paid.payment_id)
        if item and item.resolution:
            return None
        if self.on_forgotten and not item:
            await self.on_forgotten(rail, paid)
        lost = LostTopUp(is_refill=stamp.is_refill, live=self.rails.named(rail).is_live, **stamp.price.terms())
        return Observe(account=await self.account_of_stamp(paid) or SERVICE, rail=rail, fact=paid, lost=lost)

    async def _is_forgotten(self, told: facts.Refunded) -> bool:
        payment = (
            told.id and (told.own_id or "").startswith("ref_") and await self._stored.find_payment(told.payment_id)
        )
        return bool(payment and not any(r.own_id == told.own_id or r.id == told.id for r in payment.refunds))

    async def _top_up(self, rail: str, id: str | None) -> TopUp | None:
        top_up = await self._stored.find_top_up(id)
        return top_up if top_up and top_up.rail == rail else None
