"""How each counter follows from the permanent records, as queries for the counters that are wrong."""

from typing import NamedTuple

from tillbook.core.budgets.queries import CHARGES_AND_HOLDS, COUNTS_IT, IS_COUNTED, SUBJECT, counted_calls
from tillbook.core.rate_limits.records import MEASURES
from tillbook.plans.queries import IS_IN_FORCE


class Counter(NamedTuple):
    table: str
    column: str
    key: str | None
    """The column that tells one account's rows apart."""
    wrong: str
    """A query for (account, key, stored value, right value). `{chosen}` stands for a test of an account's id."""


def differences(stored: str, derived: str) -> str:
    """Return SQL that finds where a counter differs from its sum. Both queries give (account, item, amount).

    Citus leaves the work to its workers if each query that names a table selects the account in the same place.
    It cannot rename the columns of a union, so each side is wrapped.
    """
    return f"""
        with stored (account, item, amount) as (select * from ({stored}) as parts),
            derived (account, item, amount) as (select * from ({derived}) as parts)
        select account, item, sum(stored), sum(derived) from (
            select account, item, amount as stored, 0 as derived from stored
            union all select account, item, 0, amount from derived
        ) as both_sides
        group by account, item having sum(stored) <> sum(derived)
    """


def _sum(table: str, column: str, key: str | None, parts: str) -> Counter:
    """Describe a counter that adds up `parts`, which is a query for (account, key, amount)."""
    owner = "account" if key else "id"
    stored = f"select {owner}, {key or 0}, {column} from {table} where {owner} {{chosen}} and {column} <> 0"
    return Counter(table, column, key, differences(stored, parts))


def _value(table: str, column: str, key: str | None, right: str, source: str | None = None) -> Counter:
    """Describe a counter that equals `right`, which is an expression on its row. That row is named t."""
    owner = "t.account" if key else "t.id"
    rows = f"""select {owner} as account, {f"t.{key}" if key else 0} as item, t.{column} as stored, {right} as derived
               from {source or f"{table} as t"} where {owner} {{chosen}}"""
    wrong = "stored <> derived or (stored is null) <> (derived is null)"
    return Counter(table, column, key, f"select * from ({rows}) as compared where {wrong}")


_MOVES = "from entry_moves where account {chosen} and grant_number"
_RATE_LIMITS = """from rate_limits where account {chosen} and account <> ''
                  and coalesce(per, "user", key, model)"""
_PAID_UP_TO = '(select coalesce(max(stop), 0) from repayments where account = t.id and "grant" <> 0)'
_REFUNDED_SINCE = f"""select coalesce(sum(stop - start), 0) from repayments
                      where account = t.id and "grant" = 0 and start >= {_PAID_UP_TO}"""
_CHARGES_WITH_ENTRIES = """
    charges as t left join (
        select account, charge_id, -sum(amount) as billed,
            sum(case when kind = 'refund' then amount else 0 end) as refunds
        from entries where account {chosen} and house = 'revenue' group by charge_id, account
    ) as e on e.charge_id = t.id and e.account = t.account
"""
# Where the charge's own amount is at fault, no refund explains it, and it is left for the audit to report.
_REFUNDED = """case when coalesce(refunds, 0) = 0 then 0
                    when t.amount - billed between 0 and refunds then t.amount - billed else t.refunded end"""
_AWAITED = """(select coalesce(sum(amount), 0) from holds
               where account = t.account and state = 'open' and placed_at < t.expires_at)"""
_TURN_IS_OVERLOOKED = f"""
    ({IS_IN_FORCE} and coalesce(t.due_at > t.month_end, true)) or t.due_at > t.grace_until
    or exists (select 1 from plan_months
               where account = t.account and not has_begun and coalesce(t.due_at > starts_at, true))
"""
_IS_OVERLOOKED = """
    (t.allowance is not null and t.due_at is null)
    or exists (select 1 from holds where account = t.id and state = 'open' and settling is null
               and (t.due_at is null or t.due_at > expires_at))
    or exists (select 1 from subscriptions where account = t.id and coalesce(t.due_at > due_at, due_at is not null))
    or exists (select 1 from grants where account = t.id and live and awaited = 0 and expires_at is not null
               and (t.due_at is null or t.due_at > expires_at))
"""

# A counter may rely on those before it.
COUNTERS = (
    _sum("charges", "absorbed", "id",
         "select account, about, amount from house_entries where account {chosen} and source = 'losses'"),
    _value("charges", "refunded", "id", _REFUNDED, _CHARGES_WITH_ENTRIES),
    _sum("charges", "refund_surplus", "id",
         """select account, charge_id, amount from entries where account {chosen} and kind = 'refund'
            union all select account, id, -refunded from charges where account {chosen} and refunded <> 0"""),
    _sum("accounts", "balance", None,
         "select account, 0, sum(amount) from entries where account {chosen} group by account"),
    _value("accounts", "sequence", None, "(select coalesce(max(sequence), 0) from entries where account = t.id)"),
    _sum("accounts", "held", None, "select account, 0, amount from holds where account {chosen} and state = 'open'"),
    _sum("accounts", "leased", None,
         "select account, 0, amount from holds where account {chosen} and state = 'open' and admits_until is not null"),
    _sum("accounts", "open_calls", None,
         "select account, 0, 1 from holds where account {chosen} and state = 'open' and admits_until is null"),
    _sum("accounts", "ceilings", None,
         "select account, 0, ceiling from holds where account {chosen} and state = 'open' and ceiling is not null"),
    _sum("accounts", "narrow_limits", None, f"select account, 0, 1 {_RATE_LIMITS} is not null"),
    *(_sum("accounts", measure, None,
           f"select account, 0, coalesce(min({measure}), 0) {_RATE_LIMITS} is null group by account")
      for measure in MEASURES),
    _sum("accounts", "debt", None, f"select account, 0, -amount {_MOVES} = 0"),
    _sum("accounts", "recovery_debt", None, f"select account, 0, -amount {_MOVES} = -1"),
    _sum("accounts", "written_off", None,
         "select account, 0, amount from entries where account {chosen} and house = 'write_offs'"),
    # Past the last repayment, the debt line is either refunded or owed. `repaid` may lie beyond refunded stretches.
    _value("accounts", "borrowed", None, f"{_PAID_UP_TO} + ({_REFUNDED_SINCE}) + t.debt"),
    _value("accounts", "repaid", None,
           f"""case when t.debt = 0 then t.borrowed
                    when t.repaid = {_PAID_UP_TO} + ({_REFUNDED_SINCE} and stop <= t.repaid) then t.repaid
                    else {_PAID_UP_TO} end"""),
    _sum("grants", "remaining", "number", f"select account, grant_number, amount {_MOVES} > 0"),
    _value("grants", "live", "number", "t.remaining > 0"),
    # Only the rules know whether a grant has expired. With these two reset, they count again at the next command.
    _value("grants", "awaited", "number",
           f"""case when t.awaited = 0 then 0
                    when t.live and t.awaited = {_AWAITED} and (select waiting from accounts where id = t.account)
                    then t.awaited else 0 end"""),
    _value("subscriptions", "due_at", "account",
           f"case when {_TURN_IS_OVERLOOKED} then t.month_start else t.due_at end"),
    _value("accounts", "due_at", None, f"case when {_IS_OVERLOOKED} then t.created_at else t.due_at end"),
    _sum("payments", "clawed_back", "id",
         """select p.account, p.id, -e.amount
            from entries as e join payments as p on p.entry_id = e.corrects and p.account = e.account
            where e.account {chosen} and p.account {chosen} and e.payment_id is not null and p.plan is null
            union all select account, about, amount from house_entries
            where account {chosen} and source = 'prepaid_plans' and target like 'cash:%'"""),
    _value("payments", "owed", "id", "case when t.plan is null then t.clawed_back - t.covered else 0 end",
           "payment_sums as t"),
    _sum("payments", "released", "id",
         """select account, about, amount from house_entries
            where account {chosen} and source = 'prepaid_plans' and target = 'plan_difference'"""),
    _value("plan_months", "owed", "id", "t.clawed_back - coalesce(s.covered, 0)",
           'plan_months as t left join source_sums as s on s.account = t.account and s."grant" = t."grant"'),
    _sum("earned_credits", "clawed_back", "id",
         """select account, corrects, -amount from entries
            where account {chosen} and house = 'earnings' and kind <> 'grant'"""),
    _value("earned_credits", "owed", "id", "t.clawed_back - t.covered",
           "(select * from source_sums where is_earned) as t"),
    _value("earned_credits", "was_reversed", "id", "t.was_reversed or t.clawed_back > 0"),
    _value("accounts", "has_earned_credit", None, "exists (select 1 from earned_credits where account = t.id)"),
    _value("accounts", "subscribed", None, "exists (select 1 from subscriptions where account = t.id)"),
    _value("accounts", "plan", None,
           f"""(select case when is_disputed then default_plan else plan end from subscriptions
                where account = t.id and {IS_IN_FORCE})"""),
    _value("accounts", "budgeted", None, "t.budgeted or exists (select 1 from budgets where account = t.id)"),
)  # fmt: skip

EVERY_ACCOUNT = "is not null"
WRONG = {f"{table}.{column}": wrong.format(chosen=EVERY_ACCOUNT) for table, column, _, wrong in COUNTERS}
"""Each counter's query, over all accounts."""


def tally_parts(chosen: str, of_service: bool, is_sqlite: bool) -> str:
    """Return SQL for (account, budget, series, subject, window, time zone, quarter hour, period, spent, held, leased).

    The rows are in the order of series and subject.
    A row with a period is a stored tally. One with a quarter hour adds up calls, since SQLite knows no time zones.
    """
    quarter = "c.at / 900000000" if is_sqlite else "cast(floor(extract(epoch from c.at) / 900) as bigint)"
    if of_service:  # Citus sends the service's budgets to each worker.
        budgets, whose = "service_budgets", "= ''"
        first = "with service_budgets as materialized (select * from budgets where account = '')"
        sources = [(calls, "b.scope = ''") for calls in CHARGES_AND_HOLDS]
    else:
        budgets, whose, mine, first = "budgets", "<> ''", f"account {chosen}", ""
        scopes = ["''", "'user:' || c.\"user\"", "'key:' || c.key_id", "'run:' || c.run"]
        sources = [(counted_calls(mine, mine), f"b.account = c.account and b.scope = {scope}") for scope in scopes]
    counted = " union all ".join(
        f"""select b.account, b.id, b.series, {SUBJECT}, b."window", b.timezone, {quarter}, cast(null as bigint),
                sum(spent), sum(held), sum(leased)
            from ({calls}) as c cross join {budgets} as b
            where exists (select 1 from {budgets} limit 1) and {in_scope} and {IS_COUNTED} and {COUNTS_IT}
            group by 1, 2, 3, 4, 5, 6, 7"""
        for calls, in_scope in sources
    )
    return f"""
        {first} {counted} union all
        select t.account, id, t.series, subject, "window", timezone, null, period, spent, held, leased
        from {budgets} as b join tallies as t on t.account = b.account and t.series = b.series
        where {IS_COUNTED} and t.account {chosen} and t.account {whose}
        order by 3, 4
    """
