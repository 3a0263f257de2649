"""The jobs that keep a ledger in order: purging what is no longer needed, and auditing."""

from datetime import datetime, timedelta
from typing import Any

from tillbook.access.records.sign_ins import REMEMBERED_FOR
from tillbook.core.jobs.runs import Runs
from tillbook.core.outbox.queries import Outbox
from tillbook.core.rate_limits.rules.counting import LONGEST_DEBT
from tillbook.db.database import Database
from tillbook.db.records import RETRY_KEY, id_stem
from tillbook.engine import Services
from tillbook.reviews.records import ReviewKind
from tillbook.upkeep.audit import Audit
from tillbook.upkeep.audit.daily import daily_audit

KEPT_FOR = timedelta(days=30)
EXPIRED_KEPT_FOR = timedelta(days=366)
"""The longest that a reconciliation looks back. Only its hold says whose a call is that was never settled."""
UNWANTED_AFTER = timedelta(days=7)
"""The time after which an event is deleted if no process had a destination for it."""

_ROWS_PER_COMMIT = 1000

_OLD = f"""closed_at < $2 and settling is null and (state <> 'expired' or admits_until is not null or closed_at < $3)
    and (review_id is null or
    review_id not in (select id from reviews where kind = '{ReviewKind.EXPIRED_CALLS}' and resolution is null))"""
_OLD_HOLDS = f"from holds where id < $1 and {_OLD} order by id limit {_ROWS_PER_COMMIT}"
_DELETE_HOLDS = f"delete from holds where id in (select id {_OLD_HOLDS}) and {_OLD}"
_DELETE_RETRY_KEYS = f"""
    delete from receipts where operation = 'reserve' and (scope, key) in (
        select account, idempotency_key from (select * {_OLD_HOLDS}) as old
        where substr(idempotency_key, 1, {len(RETRY_KEY)}) = '{RETRY_KEY}')
"""
_DELETE_MESSAGES = f"""
    delete from outbox where id in (
        select id from outbox where state = 'done' and due_at < $1
        union all select id from outbox where destination = 'events' and state = 'pending' and due_at < $2
        limit {_ROWS_PER_COMMIT})
"""
# This reads one tally of each series, however many windows and subjects that has counted.
_ABANDONED_SERIES = """
    with recursive counted (series) as (
        select min(series) from tallies
        union all select (select min(series) from tallies where series > counted.series)
        from counted where series is not null
    )
    select (select account from tallies where series = counted.series limit 1), series from counted
    where series is not null and (select 1 from budgets where series = counted.series limit 1) is null
"""
# Citus has no recursive queries, so there each worker reads all of its tallies.
_ABANDONED_ON_WORKERS = """
    select account, series from (select account, series from tallies group by account, series) as counted
    where not exists (select 1 from budgets where account = counted.account and series = counted.series)
"""
_DELETE_TALLIES = """
    delete from tallies where account = $1 and series = $2
        and not exists (select 1 from budgets where account || '' = $1 and series = $2)
"""
_DELETE_RATE_COUNTERS = f"""
    delete from rate_counters where used_at < $1 and (account, scope, model) in (
        select account, scope, model from rate_counters where used_at < $1 limit {_ROWS_PER_COMMIT})
"""
_DELETE_DIFFERENCES = (
    f"delete from differences where id in (select id from differences where run_id < $1 limit {_ROWS_PER_COMMIT})"
)
_END_OF_A_PAGE = f"order by provider, id limit 1 offset {_ROWS_PER_COMMIT - 1}"
_GONE = """due_at is null and (expires_at < $3 or (parent is not null and not exists (
    select 1 from stored_objects as whole where whole.provider = stored_objects.provider
        and whole.id = stored_objects.parent and whole.account = stored_objects.account)))"""
_DELETE_DRAFTS = "delete from budgets where draft is not null and series < $1"


async def purge(database: Database, now: datetime) -> None:
    """Delete what is no longer needed. Charges, entries and callers' idempotency keys stay."""
    cutoff = now - KEPT_FOR
    old, deleted = (f"hold_{id_stem(cutoff)}", cutoff, now - EXPIRED_KEPT_FOR), _ROWS_PER_COMMIT
    while deleted == _ROWS_PER_COMMIT:
        await database.execute(_DELETE_RETRY_KEYS, *old)
        deleted = await database.execute(_DELETE_HOLDS, *old)
    while await database.execute(_DELETE_MESSAGES, cutoff, now - UNWANTED_AFTER) == _ROWS_PER_COMMIT:
        pass
    while await database.execute(_DELETE_RATE_COUNTERS, now - LONGEST_DEBT) == _ROWS_PER_COMMIT:
        pass
    for account, series in await _abandoned_series(database):
        await database.execute(_DELETE_TALLIES, account, series)
    # A process that died while it set a budget has left its draft. The next purge deletes the tallies.
    await database.execute(_DELETE_DRAFTS, f"bud_{id_stem(now - timedelta(days=1))}")
    while await database.execute(_DELETE_DIFFERENCES, f"run_{id_stem(cutoff)}") == _ROWS_PER_COMMIT:
        pass
    await database.execute("delete from batch_inputs where uploaded_at < $1", cutoff)
    await database.execute("delete from runs where id < $1 and started_at < $2", f"run_{id_stem(cutoff)}", cutoff)
    await database.execute("delete from sign_ins where expires_at < $1", now - REMEMBERED_FOR)
    await _purge_stored_objects(database, now - timedelta(days=1))
    await database.tidy()


async def _abandoned_series(database: Database) -> list[tuple[Any, ...]]:
    if database.cluster:
        return (await database.snapshot([_ABANDONED_ON_WORKERS]))[0]
    return await database.rows(_ABANDONED_SERIES)


async def _purge_stored_objects(database: Database, cutoff: datetime) -> None:
    """Walk the table a page at a time. An index of expiry would slow every call that stores a response."""
    after: tuple[str, ...] = ("", "")
    page = "from stored_objects where (provider, id) > ($1, $2)"
    while ends := await database.rows(f"select provider, id {page} {_END_OF_A_PAGE}", *after):
        await database.execute(f"delete {page} and (provider, id) <= ($4, $5) and {_GONE}", *after, cutoff, *ends[0])
        after = ends[0]
    await database.execute(f"delete {page} and {_GONE}", *after, cutoff)


async def audit_when_due(services: Services, hours: int) -> None:
    async def alerting_audit() -> Audit:
        result = await daily_audit(services.database, services.now())
        if not result.ok:
            message = f"The audit found {len(result.problems)} problem(s). The first: {result.problems[0]}"
            await Outbox(services.database).alert(now := services.now(), "audit.failed", message, once=now.isoformat())
        return result

    await services[Runs].when_due(hours, "audit", "daily", alerting_audit)
