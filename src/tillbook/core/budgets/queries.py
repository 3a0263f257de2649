"""Budgets as SQL sees them: counting a window's earlier calls for a new budget, and checking all tallies.

These conditions say what `rules/tallies.py` says, and the audit fails if the two ever differ.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from tillbook.core.budgets.records import StoredBudget, period_of
from tillbook.db.migrations import Dialect
from tillbook.db.parameters import Parameters
from tillbook.db.records import id_stem
from tillbook.db.table import Statement
from tillbook.reviews.records import ReviewKind

IS_COUNTED = "coalesce(draft, '') <> 'counting'"
"""The condition for a budget whose tallies are complete."""

_TALLY = "series, period, subject, account, shard, spent, held, leased, notified, refused_at"
_EARLIER_CALLS_SHARD = -1
_REDATED = f"select charge_id from reviews where kind = '{ReviewKind.DOUBTFUL_TERMS}' and charge_id < $1"
"""The calls whose claimed time, which is in their id, the ledger may have replaced with a later one."""
_LABELS = '"user", key_id, run, feature, model, byok'

SUBJECT = """case b.per when 'user' then c."user" when 'key' then c.key_id when 'run' then c.run else '' end"""

_PROVIDER = "substr(b.model, 1, length(b.model) - 1)"
# The alternatives are a JSON list. The two databases share no function that finds text, but both have `replace`.
_HAS_ITS_MODEL = f"""
    case when b.model like '%/*' then
        {_PROVIDER} in (substr(c.model, 1, length(b.model) - 1), substr(c.requested_model, 1, length(b.model) - 1))
        or c.alternatives <> replace(c.alternatives, '"' || {_PROVIDER}, '')
    else
        b.model in (c.model, c.requested_model) or c.alternatives <> replace(c.alternatives, '"' || b.model || '"', '')
    end
"""

COUNTS_IT = f"""
    c.at >= b.counts_from and {SUBJECT} is not null and (b.include_byok or not c.byok)
    and (b."user" is null or b."user" = c."user") and (b.key is null or b.key = c.key_id)
    and (b.run is null or b.run = c.run) and (b.feature is null or b.feature = c.feature)
    and (b.model is null or {_HAS_ITS_MODEL})
"""


def counted_calls(charges: str = "true", holds: str = "true") -> str:
    return f"{_counted_charges(charges)} union all {_counted_holds(holds)}"


def _counted_charges(only: str) -> str:
    return f"""
        select account, {_LABELS}, requested_model, cast(null as text) as alternatives,
            case when booked_at < occurred_at then booked_at else occurred_at end as at,
            case when byok then cost else amount - refunded end as spent, 0 as held, 0 as leased
        from charges where {only}
    """


def _counted_holds(only: str) -> str:
    return f"""
        select account, {_LABELS}, cast(null as text) as requested_model, cast(alternatives as text) as alternatives,
            placed_at as at, 0 as spent, amount + byok_cost as held,
            case when admits_until is null then 0 else amount end as leased
        from holds where state = 'open' and {only}
    """


def call_after(count: int, account: str, run: str | None, start: datetime) -> Statement:
    """Find a row if a budget that counts from `start` would have to look through more than this many charges."""
    charges, _ = _narrowed(given := Parameters(), account, run, start)
    order = "occurred_at" if account and not run else "id"
    return f"select 1 from charges where {charges} order by {order} limit 1 offset {count}", tuple(given)


def count_earlier_calls(budget: StoredBudget) -> Statement:
    with_budget, sums = _earlier_calls(given := Parameters(), budget)
    sql = f"""
        insert into tallies ({_TALLY}) {with_budget}
        select series, {period_of(budget.counts_from)}, subject, account, 0, sum(spent), sum(held), sum(leased), 0, 0
        from b cross join ({sums}) as calls group by series, subject, account
    """
    return sql, tuple(given)


def missing_from(draft: StoredBudget, dialect: Dialect) -> Statement:
    """Find what a draft's tallies lack, as rows of (subject, spent, held, leased)."""
    # A long query is kept from nested loops, so with `in` PostgreSQL would read every charge.
    among = "= any(array({}))" if dialect == "postgres" else "in ({})"
    with_budget, sums = _earlier_calls(given := Parameters(), draft, among)
    sql = f"""
        {with_budget} select subject, sum(spent), sum(held), sum(leased) from (
            {sums}
            union all select subject, -spent, -held, -leased from tallies
            where account = {given.place(draft.account)} and series = {given.place(draft.series)}
                and shard <> {_EARLIER_CALLS_SHARD}
        ) as both_sides group by subject
    """
    return sql, tuple(given)


def add_missing(draft: StoredBudget, rows: Sequence[tuple[Any, ...]]) -> Statement:
    """Store what `missing_from` found. The rows have a shard of their own, so storing them twice changes nothing."""
    given, period = Parameters([draft.series, draft.account]), period_of(draft.counts_from)
    values = ", ".join(
        f"($1, {period}, {given.place(subject)}, $2, {_EARLIER_CALLS_SHARD}, {spent}, {held}, {leased}, 0, 0)"
        for subject, spent, held, leased in rows
    )
    return f"insert into tallies ({_TALLY}) values {values} on conflict do nothing", tuple(given)


def _earlier_calls(given: Parameters, budget: StoredBudget, among: str = "in ({})") -> tuple[str, str]:
    """Return a `with` that names the budget `b`, and a query that sums the calls which it counts, by subject.

    Each table is summed apart, so that on Citus only sums leave a worker.
    """
    charges, owned = _narrowed(given, budget.account, budget.run, budget.counts_from)
    parts = [_counted_charges(charges), _counted_holds(owned)]
    if budget.run or not budget.account:  # These are found by id.
        unindexed = owned.replace("account =", "account || '' =").replace("run =", "run || '' =")
        parts.append(_counted_charges(f"id {among.format(_REDATED)} and {unindexed}"))
    sums = " union all ".join(
        f"""select {SUBJECT} as subject, sum(spent) as spent, sum(held) as held, sum(leased) as leased
            from b cross join ({calls}) as c where {COUNTS_IT} group by 1"""
        for calls in parts
    )
    is_it = f"account || '' = {given.place(budget.account)} and series = {given.place(budget.series)}"
    return f"with b as materialized (select * from budgets where {is_it})", sums


def _narrowed(given: Parameters, account: str, run: str | None, start: datetime) -> tuple[str, str]:
    """Return the conditions on charges and on holds that a budget may count. The start is the first parameter.

    Only a redated charge's id is older than the time at which it counts.
    """
    if account and not run:  # An account's index is by time, and no call counts later than it occurred.
        is_recent = f"occurred_at >= {given.place(start)}"
    else:
        is_recent = f"id >= {given.place(f'chg_{id_stem(start)}')}"
    labels = (("account", account), ("run", run))
    owned = " and ".join(f"{name} = {given.place(value)}" for name, value in labels if value) or "true"
    return f"{is_recent} and {owned}", owned


def delete_budget(budget: StoredBudget) -> Statement:
    """Delete a budget's row. Its tallies are left for the purge."""
    return "delete from budgets where account = $1 and id = $2", (budget.account, budget.id)


CHARGES_AND_HOLDS = _counted_charges("true"), _counted_holds("true")
"""The two halves of `counted_calls`. Citus joins their union only to rows of the same account."""

_OF_ITS_ACCOUNT = " union all ".join(
    f"""select b.account, b.id, b.series, {SUBJECT} as subject, -spent as spent, -held as held, -leased as leased
        from ({counted_calls()}) as c cross join budgets as b
        where exists (select 1 from any_budget) and b.account = c.account and b.scope = {scope}
            and {IS_COUNTED} and {COUNTS_IT}"""
    for scope in ("''", "'user:' || c.\"user\"", "'key:' || c.key_id", "'run:' || c.run")
)
_OF_THE_SERVICE = " union all ".join(
    f"""select b.account, b.id, b.series, {SUBJECT} as subject,
            -sum(spent) as spent, -sum(held) as held, -sum(leased) as leased
        from ({calls}) as c cross join service_budgets as b
        where exists (select 1 from service_budgets) and b.scope = '' and {IS_COUNTED} and {COUNTS_IT}
        group by 1, 2, 3, 4"""
    for calls in CHARGES_AND_HOLDS
)


def _less_than_tallies(calls: str, budgets: str, whose: str) -> str:
    return f"""
        select account, id, series, subject, sum(spent) as spent, sum(held) as held, sum(leased) as leased from (
            {calls}
            union all select t.account, id, t.series, subject, spent, held, leased
            from tallies as t join {budgets} as b on b.account = t.account and b.series = t.series
            where {IS_COUNTED} and t.account {whose}
        ) as both_sides
        group by account, id, series, subject having sum(spent) <> 0 or sum(held) <> 0 or sum(leased) <> 0
    """


# On Citus, each worker compares its own accounts' budgets, and is sent the service's.
TALLY_DIFFERENCES = f"""
    with any_budget as materialized (select 1 from budgets limit 1),
        service_budgets as materialized (select * from budgets where account = '')
    {_less_than_tallies(_OF_ITS_ACCOUNT, "budgets", "<> ''")}
    union all {_less_than_tallies(_OF_THE_SERVICE, "service_budgets", "= ''")}
"""
WRONG_TALLIES = f"select nullif(account, ''), id, spent, held, leased from ({TALLY_DIFFERENCES}) as wrong"
