"""The copy of the shared facts that every node has. Some of the facts themselves are on one worker only."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tillbook.db.citus import locks
from tillbook.db.database import SHARED_FACTS

if TYPE_CHECKING:  # The audit reads this module's names on SQLite too.
    import asyncpg

TABLE = "tillbook_facts"
TYPES = {
    "format": "bigint",
    "price_book": "bigint",
    "prices_made_at": "timestamptz",
    "has_service_budgets": "boolean",
    "has_listed_models": "boolean",
    "closed_until": "timestamptz",
    "rate_limits_stamp": "bigint",
    "plans_id": "text",
}
"""The columns, in the order of `SHARED_FACTS`."""
COLUMNS = ", ".join(TYPES)

DEFAULT_LIMITS_TABLE = "default_rate_limits"

SOURCES = ("price_books", "plan_revisions", "listings")
"""The tables that the facts follow from, besides the service's own budgets and rate limits."""

_MAY_CHANGE_THEM = re.compile(rf"\s*((insert into|update) ({'|'.join(SOURCES)})|delete from budgets)\b")
_STORE = f"update {TABLE} set " + ", ".join(f"{name} = ${number}" for number, name in enumerate(TYPES, 1))
_COPY_DEFAULT_LIMITS = f"insert into {DEFAULT_LIMITS_TABLE} select * from rate_limits where account = ''"


def may_be_changed_by(sql: str) -> bool:
    return bool(_MAY_CHANGE_THEM.match(sql))


async def refresh(connection: asyncpg.Connection) -> None:
    """Bring the copy up to date, in a transaction that ran `TO_SPAN_NODES` and then changed a fact.

    Storing it needs every worker. It waits for any commit that a crash has cut short, so the facts are read again.
    """
    await connection.execute(locks.TO_COPY_FACTS)
    stored = tuple(*await connection.fetch(f"select {COLUMNS} from {TABLE}"))
    while (facts := tuple(*await connection.fetch(f"select {SHARED_FACTS}"))) != stored:
        await connection.execute(_STORE, *(stored := facts))
        await connection.execute(f"delete from {DEFAULT_LIMITS_TABLE}")
        await connection.execute(_COPY_DEFAULT_LIMITS)
