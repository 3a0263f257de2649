"""The query behind each thing that a rule can need. `k0`, `k1` and `k2` are the parts of its key."""

from typing import Any, NamedTuple

from tillbook.db import table as tables
from tillbook.db.migrations import VERSION_TABLE
from tillbook.db.need import Need
from tillbook.db.table import Table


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


def sums_of_amounts(*conditions: str) -> str:
    return ", ".join(f"cast(coalesce(sum(amount) filter (where {where}), 0) as bigint)" for where in conditions)


_HAS_AN_EXCESS = "t.state = 'open' and t.ceiling is not null and t.ceiling > t.amount + t.byok_cost"
_EXCESS = "cast(sum(ceiling - amount - byok_cost) as bigint), max(ceiling - amount - byok_cost)"
_OTHERS = "cast(t.alternatives as text)"
_LABELS_IF_ASKED = ", ".join(
    f"case when k2 = 1 then {label} end" for label in ('t."user"', "t.key_id", "t.run", "t.feature", "t.model", _OTHERS)
)

# `account || ''` keeps a planner from walking the index of all of an account's rows.
LOOKUPS = {
    Need.RECEIPT: Lookup(tables.RECEIPTS, ("text",) * 3, "t.scope = k0 and t.operation = k1 and t.key = k2"),
    Need.HOLD: Lookup(tables.HOLDS, ("text", "text"), "t.account || '' = k0 and t.id = k1", is_locked=True),
    Need.OPEN_HOLDS: Lookup(tables.HOLDS, ("text",), "t.account = k0 and t.state = 'open'", is_locked=True),
    Need.EXCESSES: Lookup(
        tables.EXCESSES,
        ("text", "timestamptz", "bigint"),
        f"t.account = k0 and {_HAS_AN_EXCESS} and t.expires_at > k1 "
        f"group by t.account, {_LABELS_IF_ASKED}, t.byok, t.is_open_ended",
        sums=f"account, {_LABELS_IF_ASKED}, byok, is_open_ended, {_EXCESS}",
    ),
    Need.SERVICE_EXCESSES: Lookup(
        tables.SERVICE_EXCESSES,
        ("timestamptz",),
        f"{_HAS_AN_EXCESS} and t.expires_at > k0 group by t.feature, t.model, {_OTHERS}, t.byok, t.is_open_ended",
        sums=f"cast('' as text), {'cast(null as text), ' * 3}feature, model, {_OTHERS}, byok, is_open_ended, {_EXCESS}",
    ),
    Need.CHARGE: Lookup(tables.CHARGES, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.REPORTED_CHARGE: Lookup(
        tables.CHARGES,
        ("text", "text", "bigint"),
        "t.account || '' = k0 and t.provider_request_id = k1 and t.digest = k2",
    ),
    # The subqueries read two rows at most, however often a server has used the id.
    Need.SOLE_ESTIMATE: Lookup(
        tables.CHARGES,
        ("text", "text"),
        """t.id = (select id from charges where provider_request_id = k1 limit 1) and t.account || '' = k0
            and t.estimated and (select id from charges where provider_request_id = k1 limit 1 offset 1) is null""",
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
    # The items of the whole service have no account whose lock would keep two answers apart.
    Need.REVIEW: Lookup(tables.REVIEWS, ("text", "text"), "t.account = k0 and t.id = k1", is_locked=True),
    Need.REVIEWS_ABOUT: Lookup(
        tables.REVIEWS, ("text", "text"), "t.account = k0 and coalesce(t.charge_id, t.about) = k1"
    ),
    Need.LATEST_INCIDENT: Lookup(
        tables.INCIDENTS,
        ("text",),
        """t.kind = k0 and t.id = (
            select id from reviews where kind = 'expired_calls' order by length(about) desc, about desc limit 1)""",
    ),
    Need.MESSAGE: Lookup(tables.OUTBOX, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.KEY: Lookup(tables.KEYS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.BUDGET: Lookup(tables.BUDGETS, ("text",), "t.id = k0"),
    Need.BUDGETS: Lookup(tables.BUDGETS, ("text", "text"), "t.account = k0 and t.scope = k1"),
    Need.TALLY: Lookup(
        tables.TALLIES,
        ("text", "bigint", "text"),
        "t.series = k0 and t.period = k1 and t.subject = k2 group by t.series, t.period, t.subject",
        sums="series, period, subject, 0, cast(sum(spent) as bigint), cast(sum(held) as bigint), "
        "max(notified), max(refused_at), cast(sum(leased) as bigint)",
    ),
    Need.TOP_UP: Lookup(tables.TOP_UPS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.UNPAID_TOP_UPS: Lookup(
        tables.TOP_UPS, ("text", "text"), "t.account = k0 and t.id >= k1 and t.kind <> 'refill' and t.state <> 'paid'"
    ),
    Need.PAYMENT: Lookup(tables.PAYMENTS, ("text", "text"), "t.account || '' = k0 and t.id = k1"),
    Need.PAYMENT_OF_GRANT: Lookup(tables.PAYMENTS, ("text", "bigint"), 't.account = k0 and t."grant" = k1'),
    Need.OWING_PAYMENTS: Lookup(tables.PAYMENTS, ("text",), "t.account = k0 and t.owed > 0"),
    Need.RATE: Lookup(tables.RATES, ("text",), "t.currency = k0"),
    Need.LISTING: Lookup(tables.LISTINGS, ("text",), "t.id = k0"),
    Need.LISTED_MODELS: Lookup(tables.LISTINGS, ("text",), "t.kind = k0 and t.kind = 'model'"),
    Need.FORMER_MODEL_TERMS: Lookup(
        tables.FORMER_TERMS,
        ("timestamptz",),
        "t.ended_at > k0 and t.subject in (select 'listing:' || id from listings where kind = 'model')",
    ),
    Need.FORMER_TERMS: Lookup(
        tables.FORMER_TERMS,
        ("text", "timestamptz", "timestamptz"),
        """t.subject = k0 and t.ended_at >= k1 and t.ended_at <= coalesce(
            (select min(ended_at) from former_terms where subject = k0 and ended_at > k2), k2)""",
    ),
    Need.GRANT_EARNINGS: Lookup(
        tables.GRANT_EARNINGS,
        ("text", "bigint"),
        't.account = k0 and t."grant" = k1 group by t.account, t."grant", t.owner',
        sums='account, "grant", owner, ' + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'"),
    ),
    Need.MATURE_EARNINGS: Lookup(
        tables.MATURE_EARNINGS,
        ("text", "timestamptz"),
        "t.owner = k0 and t.matures_at <= k1 group by t.owner",
        sums="owner, cast(sum(amount) as bigint)",
    ),
    Need.GENERATION_EARNINGS: Lookup(
        tables.GENERATION_EARNINGS,
        ("text",),
        "t.owner = k0 group by t.owner, t.generation",
        sums="owner, generation, "
        + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'", "kind = 'chargeback' and amount < 0")
        + ", -"
        + sums_of_amounts("kind = 'payout' and house <> 'earnings'"),
    ),
    Need.EARNED_CREDITS: Lookup(tables.EARNED_CREDITS, ("text",), "t.account = k0"),
    Need.REVERSED_CREDITS: Lookup(tables.EARNED_CREDITS, ("text",), "t.account = k0 and t.was_reversed"),
    Need.REVERSED_PAYMENTS: Lookup(tables.PAYMENTS, ("text",), "t.account = k0 and t.clawed_back > 0"),
    Need.SETBACKS: Lookup(tables.SETBACKS, ("text",), "t.account = k0 and not t.is_booked"),
    Need.SETBACK_BACKLOG: Lookup(
        tables.SETBACK_BACKLOG,
        ("text",),
        "not t.is_booked and (select has_earned_credit from accounts where accounts.id = t.account) group by k0",
        sums="k0",
    ),
    Need.PAYOUT: Lookup(tables.PAYOUTS, ("text", "text"), "t.account = k0 and t.id = k1"),
    Need.MANUAL_PAYOUT: Lookup(tables.PAYOUTS, ("text", "text"), "t.account = k0 and t.reference = k1"),
    Need.CORRECTIONS: Lookup(
        tables.RECEIPTS,
        ("text", "text"),
        "t.scope = k0 and t.operation = 'corrected_response' and t.key > k1 || '\n' and t.key < k1 || ' '",
    ),
    Need.VARIANCE: Lookup(tables.VARIANCES, ("text",), "t.id = k0", is_locked=True),
    Need.PROVIDER_SPEND: Lookup(
        tables.PROVIDER_SPEND,
        ("text", "text"),
        "t.account = '' and t.grain = 'month' and t.period = k0 and t.model > k1 || '/' and t.model < k1 || '0' "
        "and not t.byok group by k0, k1",
        sums="k0, k1, cast(sum(cost) as bigint)",
    ),
    Need.PRICE_BOOK: Lookup(tables.PRICE_BOOKS, ("bigint",), "t.number = k0"),
}

SHARED_FACTS = f"""
    (select max(version) from {VERSION_TABLE}), (select max(number) from price_books),
    exists (select 1 from budgets where account = ''), exists (select 1 from listings where kind = 'model')
"""
"""Read with a batch's accounts: the format, the price book, and whether any budget or listing may concern any call."""
