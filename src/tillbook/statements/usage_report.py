"""Usage reports: calls summed by any of their labels."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tillbook.db.database import Database
from tillbook.db.lanes import in_slices
from tillbook.errors import TooLarge

Dimension = Literal["day", "month", "account", "model", "user", "feature", "run", "app", "key"]

MAX_ROWS = 10_000

_COLUMNS = {"user": '"user"', "key": "key_id", "month": "substr(day, 1, 7)"}
_FIGURES = {
    "calls": "count(*)",
    "input_tokens": "sum(input_tokens)",
    "output_tokens": "sum(output_tokens)",
    "cost": "sum(case when byok then 0 else cost end)",
    "amount": "sum(amount - refunded)",
    "byok_cost": "sum(case when byok then cost else 0 end)",
}


class UsageRow(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """A row of a usage report. Only the labels that the report is grouped by are set."""

    day: str | None = None
    month: str | None = None
    account: str | None = None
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


async def usage_report(
    database: Database,
    by: Sequence[Dimension],
    only: Mapping[str, str | None],
    since: datetime | None,
    until: datetime | None,
) -> list[UsageRow]:
    tests: dict[str, object] = {f"{_COLUMNS.get(name, name)} =": value for name, value in only.items()}
    tests = {
        test: value for test, value in (tests | {"occurred_at >=": since, "occurred_at <": until}).items() if value
    }
    where = " and ".join(["true", *(f"{test} ${number}" for number, test in enumerate(tests, 1))])
    labels = [_COLUMNS.get(name, name) for name in by]
    grouped = f"group by {', '.join(labels)} order by {', '.join(f'{label} nulls last' for label in labels)}"
    sql = f"""
        select {", ".join([*labels, *_FIGURES.values()])} from charge_usage where {where} {grouped if by else ""}
        limit {MAX_ROWS + 1}
    """
    [rows] = await database.snapshot([sql], *tests.values())
    if len(rows) > MAX_ROWS:
        raise TooLarge(f"A report has at most {MAX_ROWS:,} rows; choose a shorter period or fewer labels.")

    def as_usage(row: tuple[Any, ...]) -> UsageRow:
        figures = {name: int(value or 0) for name, value in zip(_FIGURES, row[len(by) :], strict=True)}
        margin = figures["amount"] - figures["cost"]
        return UsageRow(**dict(zip(by, row, strict=False)), **figures, margin=margin)  # type: ignore[arg-type]

    return await in_slices(as_usage, rows)
