"""Requests that gateways give their leases back. They move no money, and each is void once its time has passed."""

from datetime import datetime

from msgspec import Struct

from tillbook.core.calls.records.calls import HOLDS, Hold
from tillbook.db.database import Database
from tillbook.db.lanes import for_calls
from tillbook.db.records import SERVICE
from tillbook.db.table import Table


class Recall(Struct, frozen=True):
    account: str
    """The empty string recalls the leases of every account."""
    ends_at: datetime


RECALLS = Table(
    "recalls",
    Recall,
    "account",
    on_conflict="on conflict (account) do update set ends_at = excluded.ends_at "
    "where excluded.ends_at > recalls.ends_at",
)


@for_calls
async def recalled_accounts(database: Database, now: datetime) -> list[str]:
    return [recall.account for recall in await database.select(RECALLS, "where ends_at > $1", now)]


async def leases_that_ended(database: Database, account: str, before: datetime) -> list[Hold]:
    """The open leases that stopped admitting calls before this time."""
    clause = "where state = 'open' and admits_until < $1"
    if account == SERVICE:
        return await database.select(HOLDS, clause, before)
    return await database.select(HOLDS, f"{clause} and account = $2", before, account)
