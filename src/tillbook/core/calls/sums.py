"""Calls summed by any of their labels, and by the days and months of any time zone."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tillbook.core.calls.rollups.layout import SUMS
from tillbook.core.calls.rollups.reading import Parts, parts_of
from tillbook.db.database import Database
from tillbook.db.lanes import in_slices
from tillbook.db.parameters import Parameters
from tillbook.errors import Unavailable

Dimension = Literal["day", "month", "account", "provider", "model", "user", "feature", "run", "app", "key"]

_FIGURES = {
    "calls": "sum(calls)",
    "input_tokens": "sum(input_tokens)",
    "output_tokens": "sum(output_tokens)",
    "cost": "sum(case when byok then 0 else cost end)",
    "amount": "sum(amount)",
    "byok_cost": "sum(case when byok then cost else 0 end)",
}
_PROVIDER = {
    "sqlite": "nullif(lower(substr(model, 1, instr(model, '/') - 1)), '')",
    "postgres": "nullif(lower(substring(model from '^([^/]*)/')), '')",
}


class UsageRow(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """A row of a usage report. Only the labels that the report is grouped by are set."""

    day: str | None = None
    month: str | None = None
    account: str | None = None
    provider: str | None = None
    model: str | None = None
    user: str | None = None
    feature: str | None = None
    run: str | None = None
    app: str | None = None
    key: str | None = None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: int
    """What providers take from the operator."""
    amount: int
    """What customers were billed, less refunds."""
    margin: int
    byok_cost: int
    """What customers paid providers on their own keys."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ModelDay(NamedTuple):
    day: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: int
    amount: int


def total_of(rows: Sequence[UsageRow]) -> UsageRow:
    figures: dict[str, Any] = {name: sum(getattr(row, name) for row in rows) for name in (*_FIGURES, "margin")}
    return UsageRow(**figures)


async def sum_calls(
    database: Database,
    by: Sequence[Dimension] = (),
    *,
    only: Mapping[str, str | None] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    zone: tzinfo = UTC,
    limit: int | None = None,
    largest_first: bool = False,
) -> list[UsageRow]:
    """Sum the calls that occurred in a period and have the labels in `only`. With no `by`, there is always one row."""
    labels = dict.fromkeys("model" if name == "provider" else name for name in by)
    given = {name: value for name, value in (only or {}).items() if value}

    async def read(parts: Parts, parameters: Parameters) -> list[tuple[Any, ...]]:
        sql = _report(database, parts, by, limit, largest_first)
        if parts.is_quick:
            return await read_sums(database, sql, *parameters, account=given.get("account"))
        return (await database.snapshot([sql], *parameters, account=given.get("account")))[0]

    parts = await parts_of(database, parameters := Parameters(), labels, given, since, until, zone)
    try:
        rows = await read(parts, parameters)
    except Unavailable:
        if not (database.cluster and "account" in given):
            raise
        # Another worker may have fallen silent while the rollups' job was committing, which keeps them locked.
        parts = await parts_of(
            database, parameters := Parameters(), labels, given, since, until, zone, uses_rollups=False
        )
        rows = await read(parts, parameters)

    def as_usage(row: tuple[Any, ...]) -> UsageRow:
        fields: dict[str, Any] = dict(zip(by, row, strict=False))
        fields |= {name: value or 0 for name, value in zip(_FIGURES, row[len(by) :], strict=True)}
        return UsageRow(**fields, margin=fields["amount"] - fields["cost"])

    return await in_slices(as_usage, rows)


def _report(database: Database, parts: Parts, by: Sequence[Dimension], limit: int | None, largest_first: bool) -> str:
    derived = {"month": "substr(day, 1, 7)", "provider": _PROVIDER[database.dialect]}
    in_bytes = ' collate "C"' if database.dialect == "postgres" else ""
    columns = [derived.get(name, f'"{name}"') + in_bytes for name in by]
    sql = f"select {', '.join([*columns, *_FIGURES.values()])} from ({parts.sql}) as calls"
    if list(by) == ["account"] and largest_first and limit:
        # Ranking by one figure is much cheaper than summing every figure for every account.
        ranked = f"group by account having sum(calls) > 0 order by sum(amount) desc, account limit {limit:d}"
        sql += f" where account in (select account from ({parts.sql}) as ranked {ranked})"
    if by:
        order = [*["sum(amount) desc"] * largest_first, *(f"{column} nulls last" for column in columns)]
        sql += f" group by {', '.join(columns)} having sum(calls) > 0 order by {', '.join(order)}"
        sql += f" limit {limit:d}" if limit else ""
    return sql


async def read_sums(
    database: Database, sql: str, *parameters: object, account: str | None = None
) -> list[tuple[Any, ...]]:
    """Run a quick query that reads the rollups. On a cluster, a lone statement may see half a step of their job."""
    if database.cluster:
        return (await database.snapshot([sql], *parameters, account=account))[0]
    return await database.rows(sql, *parameters)


async def spend_of_accounts(database: Database, since: datetime, parameters: Parameters) -> str:
    """Return a query for `(account, amount)`: what each account was billed since a moment. An idle one may be absent.

    Its parameters are appended to `parameters`, so it can be joined to a query that has its own. Run that with
    `read_sums`.
    """
    parts = await parts_of(database, parameters, ["account"], {}, since)
    return f"select account, cast(sum(amount) as bigint) as amount from ({parts.sql}) as calls group by account"


async def providers_days(database: Database, provider: str, since: datetime, account: str = "") -> list[ModelDay]:
    """Sum the calls that a provider bills the operator for, as the provider does: by model and day of UTC."""
    parameters = Parameters([f"{provider}/"])
    parts = await parts_of(database, parameters, ["day", "model"], {"account": account} if account else {}, since)
    sql = f"""select day, model, {SUMS} from ({parts.sql}) as calls
              where not byok and substr(model, 1, length($1)) = $1 group by 1, 2 having sum(calls) > 0"""
    return [ModelDay(*row) for row in (await database.snapshot([sql], *parameters, account=account or None))[0]]
