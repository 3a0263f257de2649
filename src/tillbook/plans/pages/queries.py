"""What the pages read about plans. Sums over subscribers are made by the database, from an index alone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tillbook.core.journal.records import Entry, EntryKind, House
from tillbook.db.parameters import places
from tillbook.payments.records.payments import PAYMENTS, Payment
from tillbook.plans.queries import IS_IN_FORCE, PlanQueries
from tillbook.plans.records.subscriptions import SUBSCRIPTIONS, StoredSubscription
from tillbook.web.kit.formats import local


@dataclass
class Subscribers:
    """The subscribers of one plan, or of all plans."""

    by_state: Counter[str] = field(default_factory=Counter)
    yearly_prices: Counter[str] = field(default_factory=Counter)
    paying: int = 0

    @property
    def in_force(self) -> int:
        return self.by_state.total() - self.by_state["pending"] - self.by_state["ended"]

    def monthly(self, state: str = "active") -> int:
        """Return what the subscribers in a state pay for a month. That of the active ones is the recurring revenue."""
        return self.yearly_prices[state] // 12


class PlanPageQueries(PlanQueries):
    async def subscribers_by_plan(self, plan: str | None = None) -> dict[str, Subscribers]:
        """Count the subscribers of one plan or of each. The empty id has their total."""
        sql = f"""select plan, state, count(*), count(*) filter (where price > 0),
                      sum(price * seats * case "interval" when 'year' then 1 else 12 end)
                  from subscriptions {"where plan = $1" if plan else ""} group by plan, state"""
        found: dict[str, Subscribers] = defaultdict(Subscribers)
        for id, state, count, priced, yearly_price in await self._database.rows(sql, *filter(None, [plan])):
            for subscribers in (found[id], found[""]):
                subscribers.by_state[state] += count
                subscribers.yearly_prices[state] += yearly_price
                subscribers.paying += priced if state == "active" else 0
        return found

    async def subscribers(self, plan: str, state: str, after: str | None, limit: int) -> list[StoredSubscription]:
        clause = f"where plan = $1 and account > $2 and {'state = $3' if state else IS_IN_FORCE} order by account"
        return await self._select(SUBSCRIPTIONS, f"{clause} limit {limit}", plan, after or "", *filter(None, [state]))

    async def names(self, accounts: Sequence[str]) -> dict[str, str]:
        sql = f"select id, coalesce(name, email, '') from accounts where id in ({places(len(accounts))})"
        return dict(await self._database.rows(sql, *accounts))

    async def plan_payments(self, account: str, limit: int) -> list[Payment]:
        clause = 'where account = $1 and plan is not null order by "grant" desc limit $2'
        return await self._select(PAYMENTS, clause, account, limit)

    async def has_a_plan_to_show(self, account: str) -> bool:
        plans = (await self.plans()).by_id.values()
        if any(plan.self_serve and not plan.retired for plan in plans):
            return True
        return bool(plans and await self.stored_subscription(account))

    async def plan_entries(self, account: str, entries: Sequence[Entry]) -> dict[int, str]:
        """Word those entries for the customer that a plan made, by their sequence numbers."""
        own = [entry for entry in entries if entry.kind in (EntryKind.GRANT, EntryKind.PLAN_PAYMENT)]
        words = {
            entry.sequence: "Unused plan credit, counted toward your new plan"
            for entry in entries
            if (entry.kind, entry.house) == (EntryKind.ADJUSTMENT, House.PLAN_DIFFERENCE)
        }
        if not own or not (plans := await self.plans()).by_id:
            return words
        among = account, min(entry.sequence for entry in own), max(entry.sequence for entry in own)
        grants = "select number, plan from grants where account = $1 and number between $2 and $3 and plan is not null"
        names = {number: plans[plan].name for number, plan in await self._database.rows(grants, *among)}
        words |= {entry.sequence: f"Plan credit: {names[entry.sequence]}" for entry in own if entry.sequence in names}
        clause = 'where account = $1 and "grant" between $2 and $3 and plan is not null'
        for paid in await self._select(PAYMENTS, clause, *among):
            words[paid.grant] = f"Paid {local(paid.local_total, paid.currency)} for {plans[str(paid.plan)].name}"
        return words
