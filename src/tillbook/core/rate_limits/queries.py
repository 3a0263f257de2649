"""Reading rate limits."""

from tillbook.core.rate_limits.records import RATE_LIMITS, StoredRateLimit
from tillbook.db.database import Database


async def with_id(database: Database, account: str, id: str) -> list[StoredRateLimit]:
    return await database.select(RATE_LIMITS, "where account = $1 and id = $2", account, id)


async def of_account(database: Database, account: str, after: str, limit: int) -> list[StoredRateLimit]:
    return await database.select(
        RATE_LIMITS, "where account = $1 and id > $2 order by id limit $3", account, after, limit
    )
