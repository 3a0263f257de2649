"""A customer's calls summed in their own currency, each at the rate at which it was billed."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, time, tzinfo
from typing import Any, NamedTuple

from msgspec.structs import replace

from tillbook.core.calls.queries.lists import CallFilter
from tillbook.core.calls.sums import UsageRow
from tillbook.db.conditions import Conditions
from tillbook.db.lanes import in_slices
from tillbook.statements.pages.valuation import Valuation


class LocalUsage(NamedTuple):
    valuation: Valuation
    sums: Counter[tuple[str, str | None]]
    """The amounts by the name and value of a label. It is empty if the rate is steady."""

    def rows(self, label: str, in_dollars: Sequence[UsageRow]) -> list[UsageRow]:
        """Return the rows of a report by one label, or by none, with local amounts."""
        valuation = self.valuation
        if valuation.is_steady:
            return [replace(row, amount=valuation.at(row.amount, valuation.first_rate)) for row in in_dollars]
        return [replace(row, amount=self.sums[label, getattr(row, label, None)]) for row in in_dollars]


async def local_usage(valuation: Valuation, only: CallFilter, zone: tzinfo, days: Sequence[date] = ()) -> LocalUsage:
    """Sum the calls in the customer's currency. This reads their entries, because no rollup has the exchange rates."""
    sums: Counter[tuple[str, str | None]] = Counter()
    if valuation.is_steady:
        return LocalUsage(valuation, sums)
    where = Conditions()
    where.add("c.account = {} and (c.entry_number is not null or c.entry_id is not null)", valuation.account)
    where.add("c.occurred_at >= {}", only.since)
    where.add("c.occurred_at < {}", only.until)
    where.add("c.model = {}", only.model)
    where.add("c.key_id = {}", only.key)
    ends = [where.parameters.place(datetime.combine(day, time(), zone)) for day in days[1:]]
    tests = " ".join(f"when c.occurred_at < {end} then {number}" for number, end in enumerate(ends))
    sql = f"""select {f"case {tests} else {len(ends)} end" if ends else "0 + 0"}, c.model, c.key_id,
                  {valuation.first_billed_at}, sum(c.amount), sum(c.refunded)
              from charges as c where {where} group by 1, 2, 3, 4"""

    def add(row: tuple[Any, ...]) -> None:
        number, model, key, booked, amount, refunded = row
        billed = valuation.billed(int(amount), int(refunded), valuation.first_billed(booked))
        for label in (("", None), ("day", days[number].isoformat() if days else None), ("model", model), ("key", key)):
            sums[label] += billed

    [rows] = await valuation.database.snapshot([sql], *where.parameters, account=valuation.account)
    await in_slices(add, rows)
    return LocalUsage(valuation, sums)
