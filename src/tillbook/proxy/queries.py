"""Finding the account that owns an object stored at a provider, and whether it could pay for it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from tillbook.core.calls.records.calls import CHARGES
from tillbook.core.calls.records.response_ids import has_any_response_id
from tillbook.core.calls.records.stored_objects import STORED_OBJECTS, StoredObject
from tillbook.core.journal.subtotals import summed_before
from tillbook.db.database import Database
from tillbook.db.lanes import for_calls
from tillbook.db.parameters import places

_AT_ONCE = 256


@for_calls
async def stored_objects(database: Database, account: str, provider: str, ids: Sequence[str]) -> list[StoredObject]:
    """Return the objects that were noted for the account under these ids."""
    return await _noted(database, "account = $1", account, provider, ids)


@for_calls
async def noted_by_others(database: Database, account: str, provider: str, ids: Sequence[str]) -> set[str]:
    """Return the ids that another account has. On Citus this needs every worker, so ask only about doubtful ids."""
    return {one.id for one in await _noted(database, "account <> $1", account, provider, ids)}


async def _noted(database: Database, whose: str, account: str, provider: str, ids: Sequence[str]) -> list[StoredObject]:
    found: list[StoredObject] = []
    for some in _in_groups(ids):
        clause = f"where {whose} and provider = $2 and id in ({places(len(some), 3)})"
        found += await database.select(STORED_OBJECTS, clause, account, provider, *some)
    return found


@for_calls
async def billed_answers(database: Database, account: str, provider: str, ids: Sequence[str]) -> dict[str, int | None]:
    """Return the answers that the account was billed for, each with its size in tokens if that is known.

    These include answers that the operator's own code recorded, and those from before stored objects were noted.
    """
    sizes: dict[str, int | None] = {}
    for some in _in_groups(ids):
        is_named, given = has_any_response_id(some, 2)
        clause = f"where {is_named} and account || '' = $1 and not byok"
        for charge in await database.select(CHARGES, clause, account, *given):
            if charge.provider_request_id and (charge.model or "").lower().startswith(f"{provider}/"):
                usage = None if charge.estimated else charge.usage
                sizes[charge.provider_request_id] = usage.input_tokens + usage.output_tokens if usage else None
    return sizes


async def had_credit(database: Database, account: str, since: datetime, credit_limit: int) -> bool:
    """Return whether anything that came in since then left the account with credit, however briefly."""
    sql = f"""select 1 from entries where account = $1 and sequence > {summed_before("$1", "$2")}
              and booked_at > $2 and amount > 0 and balance_after > $3 limit 1"""
    return bool(await database.rows(sql, account, since, -credit_limit))


def _in_groups(ids: Sequence[str]) -> Iterator[list[str]]:
    """Pad each group of ids to a power of two, so that the database has few statements to prepare."""
    for start in range(0, len(ids), _AT_ONCE):
        some = list(ids[start : start + _AT_ONCE])
        some += some[:1] * ((1 << (len(some) - 1).bit_length()) - len(some))
        yield some
