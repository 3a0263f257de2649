"""The query behind each thing that a rule can need. `k0`, `k1` and `k2` are the parts of its key."""

from typing import Any, NamedTuple

from tillbook.rules.needs import Need
from tillbook.store import tables
from tillbook.store.tables import Table


class Lookup(NamedTuple):
    table: Table[Any]
    key_types: tuple[str, ...]
    condition: str
    is_locked: bool = False
    """A hold's row is what orders a settle that goes into the outbox against a release or an expiry."""
    sums: str = ""
    """Columns in place of the table's own, which add up all the rows that one key finds."""

    @property
    def columns(self) -> str:
        return self.sums or self.table.postgres.sql


# `account || ''` keeps a planner from walking the index of all of an account's rows.
LOOKUPS = {
    Need.RECEIPT: Lookup(tables.RECEIPTS, ("text",) * 3, "t.scope = k0 and t.operation = k1 and t.key = k2"),
    Need.HOLD: Lookup(tables.HOLDS, ("text", "text"), "t.account || '' = k0 and t.id = k1", is_locked=True),
    Need.OPEN_HOLDS: Lookup(tables.HOLDS, ("text",), "t.account = k0 and t.state = 'open'", is_locked=True),
    Need.CHARGE: Lookup(tables.CHARGES, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.REPORTED_CHARGE: Lookup(
        tables.CHARGES,
        ("text", "text", "bigint"),
        "t.account || '' = k0 and t.provider_request_id = k1 and t.digest = k2",
    ),
    Need.GRANT: Lookup(tables.GRANTS, ("text", "bigint"), "t.account = k0 and t.number = k1"),
    Need.LIVE_GRANTS: Lookup(tables.GRANTS, ("text",), "t.account = k0 and t.live"),
    Need.REPAYMENTS: Lookup(
        tables.REPAYMENTS,
        ("text", "bigint", "bigint"),
        """t.account = k0 and t.stop > k1 and t.start < k2 and t.stop <= coalesce(
            (select min(stop) from repayments where account = k0 and stop >= k2 and "grant" <> 0), k2)""",
    ),
    Need.ENTRY: Lookup(tables.ENTRIES, ("text", "bigint"), "t.account = k0 and t.sequence = k1"),
    Need.REVIEW: Lookup(tables.REVIEWS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.MESSAGE: Lookup(tables.OUTBOX, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.KEY: Lookup(tables.KEYS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.BUDGET: Lookup(tables.BUDGETS, ("text",), "t.id = k0"),
    Need.BUDGETS: Lookup(tables.BUDGETS, ("text", "text"), "t.account = k0 and t.scope = k1"),
    Need.TALLY: Lookup(
        tables.TALLIES,
        ("text", "bigint", "text"),
        "t.series = k0 and t.period = k1 and t.subject = k2 group by t.series, t.period, t.subject",
        sums="series, period, subject, 0, cast(sum(spent) as bigint), cast(sum(held) as bigint), "
        "max(notified), max(refused_at)",
    ),
    Need.PRICE_BOOK: Lookup(tables.PRICE_BOOKS, ("bigint",), "t.number = k0"),
}

SHARED_FACTS = "(select max(number) from price_books), exists (select 1 from budgets where account = '')"
"""Read with a batch's accounts: the current price book, and whether any budget covers the whole service."""
