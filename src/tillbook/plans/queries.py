"""Reading subscriptions."""

from tillbook.engine import PAGE, Queries
from tillbook.payments.records.payments import PAYMENTS
from tillbook.plans.records.plans import Plan, Terms
from tillbook.plans.records.subscriptions import SUBSCRIPTIONS, StoredSubscription, Subscription

IS_IN_FORCE = "state not in ('pending', 'ended')"


class PlanQueries(Queries):
    async def stored_subscription(self, account: str) -> StoredSubscription | None:
        return next(iter(await self._select(SUBSCRIPTIONS, "where account = $1", account)), None)

    async def subscription(self, account: str) -> Subscription:
        if (stored := await self.stored_subscription(account)) is None:
            raise SUBSCRIPTIONS.missing(account)
        payments = await self._select(PAYMENTS, "where account = $1 and plan is not null", account)
        return stored.public(await self.plans(), sum(payment.prepaid for payment in payments))

    async def older_terms(self, plan: Plan) -> list[tuple[Terms, int]]:
        """Return the older terms that a plan's subscribers have, each with the number of those who have them."""
        columns = ", ".join(f'"{name}"' for name in Terms.__struct_fields__)
        older = f"plan = $1 and version < $2 and {IS_IN_FORCE}"
        sql = f"select count(*), {columns} from subscriptions where {older} group by {columns}"
        [rows] = await self._database.snapshot([sql], plan.id, plan.version)
        return [(Terms(**dict(zip(Terms.__struct_fields__, terms, strict=True))), count) for count, *terms in rows]

    async def count_without_a_plan(self) -> tuple[int, int]:
        """Return the number of accounts that have no plan, and of those among them that have an allowance."""
        [[counts]] = await self._database.snapshot(
            ["select count(*), count(allowance) from accounts where plan is null"]
        )
        return counts

    async def without_a_plan(self, after: str) -> list[str]:
        sql = f"select id from accounts where id > $1 and plan is null order by id limit {PAGE}"
        return [id for (id,) in await self._database.rows(sql, after)]
