"""Finding batches, and the measured files that they are made from."""

from datetime import datetime, timedelta

from tillbook.batch_jobs.records import BATCH_JOBS, INPUT_FILES, BatchJob, Input, fingerprint_of
from tillbook.core.calls.records.calls import HOLDS, Hold
from tillbook.db.database import Database
from tillbook.db.parameters import places
from tillbook.db.records import id_stem


async def job(database: Database, id: str) -> BatchJob:
    for found in await database.select(BATCH_JOBS, "where id = $1", id):
        return found
    raise BATCH_JOBS.missing(id)


async def as_it_stands(database: Database, job: BatchJob) -> BatchJob:
    [found] = await database.select(BATCH_JOBS, "where account = $1 and id = $2", job.account, job.id)
    return found


async def known_as(database: Database, provider: str, provider_batch_id: str, account: str = "") -> list[BatchJob]:
    """Return the batches that have this id at the provider, newest first: an account's, or those of any."""
    whose = "account || '' = $3" if account else "$3 = ''"
    clause = f"where provider_batch_id = $1 and provider = $2 and {whose} order by id desc"
    return await database.select(BATCH_JOBS, clause, provider_batch_id, provider, account)


async def with_same_file(database: Database, job: BatchJob, within: timedelta) -> list[BatchJob]:
    """Return the batches of any account that were sent with this one's file, at about the same time."""
    first, last = (f"bat_{id_stem(job.submitted_at + offset)}" for offset in (-within, within))
    clause = "where id > $1 and id < $2 and input_fingerprint = $3"
    return await database.select(BATCH_JOBS, clause, first, last, job.input_fingerprint)


async def open_jobs(database: Database, account: str | None, after: str, limit: int) -> list[BatchJob]:
    clause = f"where state <> 'ended' and id > $1{' and account = $3' if account else ''} order by id limit $2"
    return await database.select(BATCH_JOBS, clause, after, limit, *([account] if account else []))


async def due(database: Database, provider: str, now: datetime, limit: int) -> list[BatchJob]:
    clause = "where state <> 'ended' and due_at <= $1 and provider = $2 order by due_at limit $3"
    return await database.select(BATCH_JOBS, clause, now, provider, limit)


async def waiting(database: Database, since: datetime) -> list[BatchJob]:
    return await database.select(BATCH_JOBS, "where state <> 'ended' and due_at <= $1", since)


async def customers_page(
    database: Database, account: str, provider: str, start: str | None, limit: int, *, is_newer: bool
) -> list[BatchJob]:
    """Return the batches that exist at the provider, from the nearest to `start` on."""
    beyond, order = ("id > $3", "id") if is_newer else ("id < $3", "id desc")
    clause = f"""where account = $1 and provider = $2 and {beyond} and provider_batch_id is not null and not is_deleted
        order by {order} limit $4"""
    return await database.select(BATCH_JOBS, clause, account, provider, start or "~", limit)


async def holds(database: Database, job: BatchJob) -> list[Hold]:
    clause = f"where account = $1 and id in ({places(len(job.hold_ids), 2)}) order by id"
    return await database.select(HOLDS, clause, job.account, *job.hold_ids)


async def input_of(database: Database, account: str, provider: str, file_id: str) -> Input | None:
    clause = "where account = $1 and fingerprint = $2"
    found = await database.select(INPUT_FILES, clause, account, str(fingerprint_of(provider, file_id)))
    return found[0].input if found else None


async def is_noted(database: Database, account: str, provider: str, id: str) -> bool:
    sql = "select 1 from batch_inputs where account = $1 and fingerprint = $2"
    return bool(await database.rows(sql, account, str(fingerprint_of(provider, id))))
