"""What the portal reads about a customer's keys."""

from collections.abc import Iterable

from tillbook.access.records.keys import KEYS, Key, StoredKey
from tillbook.core.budgets.jobs import PlanBudgets
from tillbook.core.budgets.records import BUDGETS, CUSTOMERS_OWN
from tillbook.errors import NotFound
from tillbook.web.kit import Visit

_IS_BOUND = " or ".join(f"{name} is not null" for name in ('"user"', "feature", "app", "models", "expires_at"))
_OTHER_LIMITS = f"""
    select 1 from keys where account = $1 and (had_budget or {_IS_BOUND})
    union all select 1 from erasures where account = $1 and cast(key_ids as text) <> '[]'
    union all select 1 from rate_limits where account = $1 and (key is not null or per = 'key')
    limit 1
"""
"""The keys that an erasure has deleted were bound to their user."""
_IS_LABELLED = 'draft is null and coalesce("user", key, run, feature, per) is not null'


def label_of(key: Key) -> str:
    return (key.name or "Unnamed") + (f" (\N{HORIZONTAL ELLIPSIS}{key.ending})" if key.ending else "")


async def key_labels(visit: Visit, ids: Iterable[str | None]) -> dict[str | None, str]:
    keys = await visit.queries.keys_among(visit.account, [*{*filter(None, ids)}])
    return {key.id: label_of(key) for key in keys}


async def own_key(visit: Visit, id: str) -> StoredKey:
    for key in await visit.queries.keys_among(visit.account, [id] if id.isprintable() else []):
        return key
    raise NotFound("It is another account's.")


async def valid_keys(visit: Visit, before: str | None, limit: int) -> list[StoredKey]:
    is_valid = "revoked_at is null and (expires_at is null or expires_at > $3)"
    clause = f"where account = $1 and ($2 = '' or id < $2) and {is_valid}"
    values = visit.account, before or "", visit.now, limit
    return await visit.ledger.database.select(KEYS, f"{clause} order by id desc limit $4", *values)


async def may_add_keys(visit: Visit) -> bool:
    """Return True if none of the operator's limits depends on keys or labels. A new key would escape such a limit."""
    database, account = visit.ledger.database, visit.account
    await visit.ledger.services[PlanBudgets].catch_up(account)
    # The budgets come first, since revoking a key turns its budget into the key's mark.
    of_operator = f"where account = $1 and {_IS_LABELLED} and substr(id, 1, {len(CUSTOMERS_OWN)}) <> $2 limit 1"
    if await database.select(BUDGETS, of_operator, account, CUSTOMERS_OWN):
        return False
    return not await database.rows(_OTHER_LIMITS, account)
