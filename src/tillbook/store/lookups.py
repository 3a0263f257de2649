"""The query behind each thing that a rule can need. `k0`, `k1` and `k2` are the parts of its key."""

from typing import Any, NamedTuple

from tillbook.rules.needs import Need
from tillbook.store import tables
from tillbook.store.tables import Table


class Lookup(NamedTuple):
    table: Table[Any]
    key_types: tuple[str, ...]
    condition: str


# `account || ''` keeps a planner from walking the index of all of an account's rows.
LOOKUPS = {
    Need.RECEIPT: Lookup(tables.RECEIPTS, ("text",) * 3, "t.scope = k0 and t.operation = k1 and t.key = k2"),
    Need.HOLD: Lookup(tables.HOLDS, ("text", "text"), "t.account || '' = k0 and t.id = k1"),
    Need.OPEN_HOLDS: Lookup(tables.HOLDS, ("text",), "t.account = k0 and t.state = 'open'"),
    Need.CHARGE: Lookup(tables.CHARGES, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.REPORTED_CHARGE: Lookup(
        tables.CHARGES,
        ("text", "text", "bigint"),
        "t.account || '' = k0 and t.provider_request_id = k1 and t.digest = k2",
    ),
    Need.GRANT: Lookup(tables.GRANTS, ("text", "bigint"), "t.account = k0 and t.number = k1"),
    Need.LIVE_GRANTS: Lookup(tables.GRANTS, ("text",), "t.account = k0 and t.live"),
    Need.REPAYMENTS: Lookup(
        tables.REPAYMENTS, ("text", "bigint", "bigint"), "t.account = k0 and t.stop > k1 and t.start < k2"
    ),
    Need.ENTRY: Lookup(tables.ENTRIES, ("text", "bigint"), "t.account = k0 and t.sequence = k1"),
    Need.REVIEW: Lookup(tables.REVIEWS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.PRICE_BOOK: Lookup(tables.PRICE_BOOKS, ("bigint",), "t.number = k0"),
}
