"""Rollups as SQL. This repeats the core's rule for rollups, and the audit fails if the two ever differ."""

from tillbook.core.calls.records.rollups import FIGURES, ROLLUPS, TOKENS

KEY = "account, grain, period, model, key_id, byok"

_FIGURES = ", ".join(FIGURES)
_SUMS = ", ".join(f"sum({figure}) as {figure}" for figure in FIGURES)
_MONTH = "substr(period, 1, 7)"

MISSING = f"""
    with days as (
        select account, day as period, coalesce(model, '') as model, coalesce(key_id, '') as key_id, byok,
            count(*) as calls, {", ".join(f"coalesce(sum({unit}), 0) as {unit}" for unit in TOKENS)},
            sum(cost) as cost, sum(amount - refunded) as amount
        from charge_usage group by 1, 2, 3, 4, 5
    ), service_days as (select period, model, byok, {_SUMS} from days group by 1, 2, 3)
    select {KEY}, {_SUMS} from (
        select account, 'day' as grain, period, model, key_id, byok, {_FIGURES} from days
        union all select account, 'month', {_MONTH}, '', '', byok, {_SUMS} from days group by 1, 3, byok
        union all select '', 'day', period, model, '', byok, {_FIGURES} from service_days
        union all select '', 'month', {_MONTH}, model, '', byok, {_SUMS} from service_days group by 3, 4, byok
        union all select {KEY}, {", ".join(f"-{figure}" for figure in FIGURES)} from rollups
    ) as both_sides
    group by {KEY} having {" or ".join(f"sum({figure}) <> 0" for figure in FIGURES)}
"""
"""A query for what would have to be added to each rollup for it to agree with the calls."""

WRONG_ROLLUPS = f"""
    with wrong as (select distinct account, period from ({MISSING}) as missing)
    select nullif(account, ''), period from wrong
    where account <> '' or period not in (select period from wrong where account <> '')
"""
"""A query for wrong rollups. A wrong call spoils the service's sums too, so those are named only if no account is."""

MEND = f"""
    insert into rollups ({KEY}, {_FIGURES}, shard) select *, 0 from ({MISSING}) as missing where true
    order by {KEY}
    {ROLLUPS.on_conflict} returning account, period
"""
"""A statement that mends the rollups. It writes in the same order as batches, so it cannot deadlock with them."""
