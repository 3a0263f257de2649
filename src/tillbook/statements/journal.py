"""Reading a period's entries, one account after another, and its calls in the order of their ids."""

from datetime import datetime
from functools import partial

from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.core.journal import subtotals
from tillbook.core.journal.records import ENTRIES, Entry
from tillbook.db.database import Database
from tillbook.db.lanes import in_slices
from tillbook.db.parameters import places

_FEW_ENTRIES = 2000
"""So many entries are sorted again for each page, which is quicker than looking into every account."""
_CALLS_AHEAD = 1000
"""A page is first sought among so many of the next calls, then among more, until sorting its period is less work."""

_IN_THE_PERIOD = "booked_at >= $3 and booked_at < $4"
_HAS_MORE = "select 1 from entries where booked_at >= $1 and booked_at < $2 order by booked_at limit 1 offset $3"
_IN_NO_INDEX = "coalesce(account, ''), sequence"
_SORTED = f"where {_IN_THE_PERIOD} and ({_IN_NO_INDEX}) > ($1, $2) order by {_IN_NO_INDEX} limit $5"

_AFTER = subtotals.summed_before("owner", "$3")
_OWN = f"""account = owner and coalesce({_IN_THE_PERIOD}, false)
    and sequence <= {subtotals.none_later_before("owner", "$4")}
    and sequence > case when owner = $1 and cast($2 as bigint) > {_AFTER} then $2 else {_AFTER} end"""
_OF_EACH_ACCOUNT = {
    "sqlite": f"entries where {_OWN}",
    "postgres": f"lateral (select * from entries where {_OWN} order by sequence limit $5) as own",
}


async def entries_by_account(
    database: Database, after: tuple[str, int], since: datetime, until: datetime, limit: int
) -> list[Entry]:
    """Return the entries that follow an account and a sequence number."""
    if not await database.rows(_HAS_MORE, since, until, _FEW_ENTRIES):
        return await database.select(ENTRIES, _SORTED, *after, since, until, limit)
    if after[0]:  # Otherwise each of this account's pages might look through all of its later entries.
        await subtotals.try_to_add_subtotals(database, after[0])
    columns = ENTRIES.postgres if database.dialect == "postgres" else ENTRIES.sqlite
    sql = f"""select {columns.sql} from (select id as owner from accounts where id >= $1) as owners
              cross join {_OF_EACH_ACCOUNT[database.dialect]} order by owner, sequence limit $5"""
    return await in_slices(partial(columns.decode, Entry), await database.rows(sql, *after, since, until, limit))


async def calls_by_id(database: Database, after: str, since: datetime, until: datetime, limit: int) -> list[Charge]:
    """Return the calls that follow an id. A call that was recorded late has a later id than the rest of its period."""
    period, given = "occurred_at >= $2 and occurred_at < $3", (after, since, until, limit)
    last_ahead = "select id from charges where id > $1 order by id limit 1 offset $2"
    has_more = f"select 1 from charges where {period} order by occurred_at limit 1 offset $1"
    ahead = _CALLS_AHEAD
    while True:
        ends = [id for (id,) in await database.rows(last_ahead, after, ahead)]
        nearby = f"where id > $1 {'and id <= $5' if ends else ''} and coalesce({period}, false) order by id limit $4"
        calls = await database.select(CHARGES, nearby, *given, *ends)
        if len(calls) == limit or not ends:
            return calls
        ahead *= 4
        if not await database.rows(has_more, ahead, since, until):
            break
    anywhere = f"select id from charges where {period} and coalesce(id, '') > $1 order by coalesce(id, '') limit $4"
    ids = [id for (id,) in await database.rows(anywhere, *given)]  # Whole rows would be slower to sort.
    return await database.select(CHARGES, f"where id in ({places(len(ids))}) order by id", *ids)
