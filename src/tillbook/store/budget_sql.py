"""Budgets as SQL sees them: counting a window's earlier calls for a new budget, and checking all tallies.

These conditions say what `rules/tallies.py` says, and the audit fails if the two ever differ.
"""

from tillbook.rules.budget_records import StoredBudget, period_of
from tillbook.rules.records import id_stem

Statement = tuple[str, tuple[object, ...]]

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
    return f"""
        select account, {_LABELS}, requested_model, null as alternatives,
            case when booked_at < occurred_at then booked_at else occurred_at end as at,
            case when byok then cost else amount - refunded end as spent, 0 as held, 0 as leased
        from charges where {charges}
        union all
        select account, {_LABELS}, null, cast(alternatives as text), placed_at, 0, amount + byok_cost,
            case when admits_until is null then 0 else amount end
        from holds where state = 'open' and {holds}
    """


def count_earlier_calls(budget: StoredBudget) -> Statement:
    """No charge's id is older than the time at which it counts, so the ids bound the search."""
    narrowed = {name: value for name in ("account", "run") if (value := getattr(budget, name))}
    owned = " and ".join(f"{name} = ${number}" for number, name in enumerate(narrowed, 4)) or "true"
    sql = f"""
        insert into tallies (series, period, subject, shard, spent, held, notified, refused_at, leased)
        select b.series, cast($2 as bigint), {SUBJECT}, 0, sum(spent), sum(held), 0, 0, sum(leased)
        from budgets as b cross join ({counted_calls(f"id >= $3 and {owned}", owned)}) as c
        where b.id = $1 and {COUNTS_IT} group by 1, 3
    """
    return sql, (budget.id, period_of(budget.counts_from), f"chg_{id_stem(budget.counts_from)}", *narrowed.values())


def delete(budget: StoredBudget) -> Statement:
    """Its tallies are left for the purge."""
    return "delete from budgets where id = $1", (budget.id,)


_BY_SCOPE = " union all ".join(
    f"""select b.account, b.id, {SUBJECT} as subject, -spent as spent, -held as held, -leased as leased
        from ({counted_calls()}) as c cross join budgets as b
        where exists (select 1 from budgets) and b.account = {account} and b.scope = {scope} and {COUNTS_IT}"""
    for account, scope in (
        ("''", "''"),
        ("c.account", "''"),
        ("c.account", "'user:' || c.\"user\""),
        ("c.account", "'key:' || c.key_id"),
        ("c.account", "'run:' || c.run"),
    )
)

WRONG_TALLIES = f"""
    select nullif(account, ''), id, sum(spent), sum(held), sum(leased) from (
        {_BY_SCOPE}
        union all select account, id, subject, spent, held, leased from tallies join budgets using (series)
    ) as both_sides
    group by account, id, subject having sum(spent) <> 0 or sum(held) <> 0 or sum(leased) <> 0
"""
