"""Finding runs, and the differences that they have kept."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tillbook.core.jobs.records import RUNS, Run
from tillbook.db.parameters import places
from tillbook.engine import Queries
from tillbook.reconcile.records import DIFFERENCES, Difference, Kind, State

_HAS_OPEN = "id in (select run_id from differences where state = 'open')"
_REPEATS_A_FAILURE = """coalesce(error = (
    select error from runs as later where later.kind = 'rails' and later.subject = runs.subject
    and (later.started_at, later.id) > (runs.started_at, runs.id)
    order by later.started_at, later.id limit 1), false)"""


class Selection(NamedTuple):
    """A run's differences that meet every condition that is given."""

    run_id: str
    state: State | None = None
    kind: Kind | None = None
    account: str | None = None
    ids: Sequence[str] = ()

    def sql(self, first: int = 1) -> tuple[str, list[object]]:
        """Return the condition and its parameters, which are numbered from `first`."""
        given = {name: value for name, value in self._asdict().items() if value and name != "ids"}
        parts = [f"{name} = ${number}" for number, name in enumerate(given, first)]
        if self.ids:
            parts[0] = f"run_id || '' = ${first} and id in ({places(len(self.ids), first + len(given))})"
        return " and ".join([*parts, "state <> 'agreed'"]), [*given.values(), *self.ids]


class DifferenceSum(NamedTuple):
    kind: Kind
    state: State
    can_book: bool
    is_unseen_call: bool
    has_account: bool
    differences: int
    amount: int
    cost: int


class DifferenceQueries(Queries):
    async def run(self, id: str) -> Run:
        return await self._one(RUNS, id)

    async def reconciliations(self, only_open: bool, after: str | None, limit: int) -> list[Run]:
        return await self._runs(f"kind = 'reconciliation' and {_HAS_OPEN if only_open else 'true'}", after, limit)

    async def rail_runs(self, after: str | None, limit: int) -> list[Run]:
        """Leave out runs that repeat a rail's later error. A failing rail is tried hourly, and would fill the list."""
        return await self._runs(f"kind = 'rails' and not {_REPEATS_A_FAILURE}", after, limit)

    async def difference(self, id: str) -> Difference:
        return await self._one(DIFFERENCES, id)

    async def differences(self, selection: Selection, after: str | None, limit: int) -> list[Difference]:
        """Return the largest first."""
        where, values = selection.sql()
        if after:
            values.append(after)
            where += f" and (rank, id) > (select rank, id from differences where id = ${len(values)})"
        return await self._select(DIFFERENCES, f"where {where} order by rank, id limit {limit}", *values)

    async def sums(self, selection: Selection) -> list[DifferenceSum]:
        where, values = selection.sql()
        sql = f"""select kind, state, can_book, is_unseen_call, account is not null, count(*),
                         cast(sum(amount) as bigint), cast(sum(cost) as bigint)
                  from differences where {where} group by 1, 2, 3, 4, 5 order by 1, 2, 3, 4, 5"""
        return [DifferenceSum(*row) for row in await self._database.rows(sql, *values)]

    async def of_day(self, run_id: str, day: str) -> list[Difference]:
        clause = "where about > $1 and about < $2 and run_id || '' = $3 and proposal is not null"
        return await self._select(DIFFERENCES, clause, day, f"{day}!", run_id)

    async def still_open(self) -> dict[str, int]:
        """Count the open differences of each run that has any."""
        return dict(
            await self._database.rows("select run_id, count(*) from differences where state = 'open' group by 1")
        )

    async def close(self, ids: Sequence[str], state: State, actor: str, at: datetime) -> int:
        """Close those that are still open, and return how many they were."""
        sql = f"""update differences set state = $1, resolved_by = $2, resolved_at = $3
                  where state || '' = 'open' and id in ({places(len(ids), 4)})"""
        return await self._database.execute(sql, state, actor, at, *ids)

    async def _runs(self, condition: str, after: str | None, limit: int) -> list[Run]:
        earlier = "and (started_at, id) < (select started_at, id from runs where id = $1)" if after else ""
        clause = f"where {condition} {earlier} order by started_at desc, id desc limit {limit}"
        return await self._select(RUNS, clause, *filter(None, [after]))
