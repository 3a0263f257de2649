"""Reading the ledger's size, its runs and the house's transfers."""

from collections import Counter
from datetime import UTC, datetime, tzinfo
from operator import attrgetter

from msgspec import Struct

from tillbook.core.calls.sums import sum_calls
from tillbook.core.earnings.records import ACCRUALS
from tillbook.core.jobs.records import RUNS, Run
from tillbook.core.journal.records import HOUSE_ENTRIES, House, HouseEntry
from tillbook.engine import Queries
from tillbook.statements.month_end import running_totals
from tillbook.statements.month_end.totals import CREATORS, SHARES, Totals

PLAN_CREDIT = "plan credit at what was paid"
"""What a transfer is about if it restates a day's plan credit."""


class Size(Struct, frozen=True):
    accounts: int
    entries: int
    calls: int
    timezone: str = "UTC"
    """The ledger's time zone."""


class JournalQueries(Queries):
    async def size(self) -> Size:
        queries = ["select count(*), sum(sequence) from accounts", "select sum(calls) from month_costs"]
        accounts, entries, count = (
            int(figure or 0) for [row] in await self._database.snapshot(queries) for figure in row
        )
        return Size(accounts, entries, count)

    async def transfers(self, after: str, limit: int, zone: tzinfo, as_booked: bool = False) -> list[HouseEntry]:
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
        if len(found) < limit:
            # The days' sums include the corrections of calls' cost.
            clause = f"where id > $1 and source not like '{House.PROVIDER_COST}:%' order by id limit $2"
            found += await self._select(HOUSE_ENTRIES, clause, after, limit)
        if len(found) < limit or (after < "d" < found[limit - 1].id):
            found += [moved for moved in await self._sums_of_days(zone, as_booked) if moved.id > after]
        return sorted(found, key=attrgetter("id"))[:limit]

    async def runs(self, kind: str, before: str, limit: int) -> list[Run]:
        """Return the runs of one kind, newest first."""
        earlier = "and (started_at, id) < (select started_at, id from runs where id = $3)" if before else ""
        clause = f"where kind = $1 {earlier} order by started_at desc, id desc limit $2"
        return await self._select(RUNS, clause, kind, limit, *filter(None, [before]))

    async def _sums_of_days(self, zone: tzinfo, as_booked: bool) -> list[HouseEntry]:
        """Return each day's provider cost, which has no entries of its own, and its plan credit at what was paid."""
        costs: Counter[tuple[str, str]] = Counter()
        restated, before = [], Totals()
        for day, totals in (await running_totals.read(self._database, by_days_of=zone)).days(zone).items():
            costs.update({(day, provider): cost for provider, cost in totals.plus(before, -1).of("cost").items()})
            earlier, before = before.restatements(), totals
            restated += [
                _of_a_day(f"plan_{day}_{house}", day, PLAN_CREDIT, house, House.PLAN_DIFFERENCE, total - earlier[house])
                for house, total in totals.restatements().items()
                if total != earlier[house]
            ]
        return restated + [
            _of_a_day(f"cost_{day}_{provider}"[:255], day, provider, House.PROVIDER_COST, House.PROVIDERS, cost)
            for (day, provider), cost in (costs if as_booked else await self._costs_by_day_of_call(zone)).items()
            if cost
        ]

    async def _costs_by_day_of_call(self, zone: tzinfo) -> Counter[tuple[str, str]]:
        costs: Counter[tuple[str, str]] = Counter()
        for row in await sum_calls(self._database, ["day", "provider"], zone=zone):
            costs[str(row.day), row.provider or "other"] += row.cost
        return costs


def _of_a_day(id: str, day: str, about: str, source: str, target: str, amount: int) -> HouseEntry:
    """Return a day's sum. Its times only name the day, so they are written as midnight of UTC in every zone."""
    at = datetime.fromisoformat(day).replace(tzinfo=UTC)
    return HouseEntry(
        id=id, account="", about=about, source=source, target=target, amount=amount, occurred_at=at, booked_at=at
    )
