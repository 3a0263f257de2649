"""Reading the whole journal, a page at a time."""

from collections import Counter
from datetime import UTC, datetime

from msgspec import Struct

from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.core.earnings.records import ACCRUALS
from tillbook.core.journal.records import ENTRIES, HOUSE_ENTRIES, Entry, House, HouseEntry
from tillbook.db.lanes import in_slices
from tillbook.engine import Queries
from tillbook.pricing.models import provider_of
from tillbook.reconcile.records import RUNS, Run
from tillbook.statements import plan_credit
from tillbook.statements.accounting import CREATORS, PLAN_CREDIT, PROVIDER_COST, SHARES


class Size(Struct, frozen=True):
    accounts: int
    entries: int
    calls: int


class JournalQueries(Queries):
    async def size(self) -> Size:
        calls = "select sum(calls) from rollups where account = '' and grain = 'month'"
        [[row]] = await self._database.snapshot([f"select count(*), sum(sequence), ({calls}) from accounts"])
        return Size(*(int(figure or 0) for figure in row))

    async def journal(self, after: tuple[str, int], since: datetime, until: datetime, limit: int) -> list[Entry]:
        clause = "where (account, sequence) > ($1, $2) and booked_at >= $3 and booked_at < $4"
        return await self._select(ENTRIES, f"{clause} order by account, sequence limit $5", *after, since, until, limit)

    async def calls(self, after: str, since: datetime, until: datetime, limit: int) -> list[Charge]:
        clause = "where id > $1 and occurred_at >= $2 and occurred_at < $3 order by id limit $4"
        return await self._select(CHARGES, clause, after, since, until, limit)

    async def transfers(self, after: str, limit: int) -> list[HouseEntry]:
        """Return what moved between the house's accounts, by id: accruals, provider cost, the rest and plan credit."""
        by_id = "where id > $1 order by id limit $2"
        found = [
            HouseEntry(
                id=accrual.id,
                account=accrual.owner,
                about=accrual.about,
                source=SHARES if accrual.house == House.REVENUE else accrual.house,
                target=CREATORS,
                amount=accrual.amount,
                occurred_at=accrual.booked_at,
                booked_at=accrual.booked_at,
            )
            for accrual in await self._select(ACCRUALS, by_id, after, limit)
        ]
        if len(found) < limit and after < "d":
            found += [cost for cost in await self._provider_costs() if cost.id > after]
        if len(found) < limit:
            found += await self._select(HOUSE_ENTRIES, by_id, after, limit)
        if len(found) < limit:
            found += [moved for moved in await self._plan_credit() if moved.id > after]
        return found[:limit]

    async def plans_revenue(self) -> int | None:
        """Return what counting plan credit at what was paid adds to revenue, or `None` if no plan was ever paid for."""
        if not await self._database.rows(plan_credit.HAS_ANY):
            return None
        [rows] = await self._database.snapshot([plan_credit.TO_DATE])
        return -plan_credit.restated(rows).get(("", House.REVENUE), 0)

    async def runs(self, kind: str, before: str, limit: int) -> list[Run]:
        """Return the runs of one kind, newest first."""
        earlier = "and (started_at, id) < (select started_at, id from runs where id = $3)" if before else ""
        clause = f"where kind = $1 {earlier} order by started_at desc, id desc limit $2"
        return await self._select(RUNS, clause, kind, limit, *filter(None, [before]))

    async def _plan_credit(self) -> list[HouseEntry]:
        """Restate each day's plan credit at what was paid for it, since the journal has it at face value."""
        if not await self._database.rows(plan_credit.HAS_ANY):
            return []
        [rows] = await self._database.snapshot([plan_credit.BY_DAY])
        return [
            _of_a_day(f"plan_{day}_{house}", day, PLAN_CREDIT, house, House.PLAN_DIFFERENCE, amount)
            for (day, house), amount in sorted(plan_credit.restated(rows).items())
        ]

    async def _provider_costs(self) -> list[HouseEntry]:
        """Sum the cost of calls for each day and provider, since a call's cost has no entry of its own."""
        sql = """select period, model, sum(cost) from rollups where account = '' and grain = 'day' and not byok
                 group by 1, 2"""
        costs: Counter[tuple[str, str]] = Counter()

        def add(row: tuple[str, str, int]) -> None:
            day, model, cost = row
            costs[day, provider_of(model) or "other"] += int(cost)

        def as_entry(key: tuple[str, str]) -> HouseEntry:
            day, provider = key
            return _of_a_day(f"cost_{day}_{provider}"[:255], day, provider, PROVIDER_COST, House.PROVIDERS, costs[key])

        await in_slices(add, (await self._database.snapshot([sql]))[0])
        return await in_slices(as_entry, sorted(key for key, cost in costs.items() if cost))


def _of_a_day(id: str, day: str, about: str, source: str, target: str, amount: int) -> HouseEntry:
    at = datetime.fromisoformat(day).replace(tzinfo=UTC)
    return HouseEntry(
        id=id, account="", about=about, source=source, target=target, amount=amount, occurred_at=at, booked_at=at
    )
