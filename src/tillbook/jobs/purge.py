"""Delete closed holds after 30 days. Their charges, entries and idempotency keys stay."""

from datetime import datetime, timedelta

from tillbook.rules.records import id_stem
from tillbook.store.database import Database

KEPT_FOR = timedelta(days=30)
_ROWS_PER_COMMIT = 1000

_DELETE_HOLDS = f"""
    delete from holds where id in (select id from holds where id < $1 and closed_at < $2 limit {_ROWS_PER_COMMIT})
        and closed_at < $2
"""


async def purge(database: Database, now: datetime) -> None:
    cutoff = now - KEPT_FOR
    while await database.execute(_DELETE_HOLDS, f"hold_{id_stem(cutoff)}", cutoff) == _ROWS_PER_COMMIT:
        pass
    await database.tidy()
