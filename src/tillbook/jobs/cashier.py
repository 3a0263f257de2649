"""Between the rails and the rules: each fact goes to the account that it concerns."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.errors import NotFound
from tillbook.jobs.hand_credits import HandCredits
from tillbook.jobs.inbox import Inbox
from tillbook.jobs.review_upkeep import ReviewUpkeep
from tillbook.rails.registry import Rails
from tillbook.rules import facts
from tillbook.rules.payment_commands import Observe
from tillbook.rules.payment_records import TopUp
from tillbook.rules.records import SERVICE
from tillbook.rules.refills import may_charge
from tillbook.store.database import Database
from tillbook.store.engine import Engine
from tillbook.store.payment_queries import PaymentQueries

GRACE = timedelta(hours=1)
"""How long after its end a checkout is still asked about."""


class Cashier:
    def __init__(self, rails: Rails, database: Database, engine: Engine, clock: Callable[[], datetime]) -> None:
        self.rails = rails
        self.inbox = Inbox(database, engine, clock)
        self.reviews = ReviewUpkeep(database, engine, clock)
        self.queries = PaymentQueries(database)
        self.hand_credits = HandCredits(rails, self.queries)
        self.engine = engine
        self.clock = clock

    async def observe(self, rail: str, fact: facts.Fact) -> TopUp | None:
        """Returns once the fact is stored."""
        if isinstance(fact, facts.Reversal):
            await self.inbox.take(rail, fact)
            return None
        if isinstance(fact, facts.PayoutSeen):
            with suppress(NotFound):
                account = (await self.queries.payout(fact.payout)).account
                await self.engine.submit(Observe(account=account, rail=rail, fact=fact))
            return None
        top_up = await self._top_up(rail, fact.top_up)
        if isinstance(fact, facts.Nudge):
            return await self.check(top_up) if top_up and top_up.url and top_up.state != "paid" else top_up
        told = await self.engine.submit(Observe(account=top_up.account if top_up else SERVICE, rail=rail, fact=fact))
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
        if top_up.kind == "refill" and not may_charge(await self.queries.account(top_up.account), top_up.card):
            top_up = replace(top_up, expires_at=now)  # So the rail only looks for a charge that was made already.
        told = await self.rails.named(top_up.rail).check(top_up, now) if is_at_the_rail else []
        if not told and top_up.state != "pending" and now > top_up.expires_at + GRACE:
            told = [facts.Failed(top_up=top_up.id, reason="It expired.")]
        for fact in told:
            await self.observe(top_up.rail, fact)
        return await self.queries.top_up(top_up.id)

    async def see_payout(self, fact: facts.PayoutSeen, asked_at: datetime) -> None:
        await self.observe("routable", replace(fact, asked_at=asked_at))

    async def _top_up(self, rail: str, id: str | None) -> TopUp | None:
        with suppress(NotFound):
            if id and id.isidentifier() and (top_up := await self.queries.top_up(id)).rail == rail:
                return top_up
        return None
