"""Entries in the order of their booking, for one account or for all."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Self

from tillbook.core.calls.queries.lists import FEW_CALLS, CallFilter, add_charge_conditions
from tillbook.core.journal.records import CHARGE_ENTRIES, ENTRIES, Entry, EntryKind
from tillbook.core.journal.subtotals import none_later_before, summed_before
from tillbook.db.conditions import Conditions
from tillbook.db.database import Database
from tillbook.db.parameters import Parameters
from tillbook.db.records import time_of
from tillbook.db.routing import belongs_to
from tillbook.db.table import Table

Position = tuple[datetime, str, int]
"""An entry's booking time, account and sequence number."""

_Index = Literal["account", "charge", "kind", "time"]

_BOOKED_MEANWHILE = 20_000
"""An entry is booked at the time in its id or, if a clock is ahead, before this many others have been."""


class KindTotal(NamedTuple):
    kind: str
    entries: int
    amount: int


def position_of(entry: Entry) -> Position:
    return entry.booked_at, entry.account, entry.sequence


@dataclass(frozen=True)
class Entries:
    """The entries that pass a filter, and the index by which they are read."""

    _database: Database
    _where: Conditions
    _index: _Index
    _looks_up_calls: bool
    _account: str | None

    @classmethod
    async def matching(cls, database: Database, only: CallFilter, kind: EntryKind | None = None) -> Self:
        """Choose the entries that were booked in the filter's period, and that are about calls with its labels."""
        where, index = Conditions(), await _index_for(database, only, kind)
        labelled = only._replace(since=None, until=None) if only.labels.keys() - {"account"} else None
        if labelled and (ids := await _ids_if_few(database, labelled)) is not None:
            index, labelled = "charge", None
            await _add_calls(database, where, ids, only.account)
        elif labelled:
            await add_charge_conditions(database, of_call := Conditions(where), labelled)
            its_call = "charges.id = entries.charge_id"
            if database.cluster:
                owner = where.parameters.place(only.account) if only.account else None
                its_call += f" and {belongs_to(database, owner) if owner else 'charges.account = entries.account'}"
            where.check(f"(select {of_call} from charges where {its_call})")
        if database.cluster and index != "account":
            where.add(belongs_to(database, "{}"), only.account)
        (where.add if index == "account" else where.check)("account = {}", only.account)
        if kind and index == "kind":
            where.add("kind <> 'charge' and kind = {}", kind.value)
        elif kind:
            where.check("kind = {}", kind.value)
        for test, time in (("booked_at >= {}", only.since), ("booked_at < {}", only.until)):
            (where.add if index in ("kind", "time") else where.check)(test, time)
        for test, bound, time in ((">", summed_before, only.since), ("<=", none_later_before, only.until)):
            if index == "account" and time:
                # As a subquery, the bound would make PostgreSQL expect few entries, and sort them all.
                [(sequence,)] = await database.rows(f"select {bound('$1', '$2')}", only.account, time)
                where.add(f"sequence {test} {{}}", sequence)
        return cls(database, where, index, bool(labelled), only.account or None)

    @property
    def _table(self) -> Table[Entry]:
        return _by_charge(self._database) if self._index == "charge" else ENTRIES

    async def page(self, after: Position | None, limit: int, *, newest_first: bool = False) -> list[Entry]:
        where, (beyond, direction) = deepcopy(self._where), ("<", "desc") if newest_first else (">", "asc")
        if self._index == "account":
            order = ["sequence"]
            where.add(f"sequence {beyond} {{}}", after[2] if after else None)
        else:
            # An expression keeps a planner from reading the index by time in place of that of the charges.
            time = "coalesce(booked_at, occurred_at)" if self._index == "charge" else "booked_at"
            order = [time, "account || ''", "sequence"]
            if after:
                where.add(f"{time} {beyond}= {{0}} and ({', '.join(order)}) {beyond} ({{0}}, {{1}}, {{2}})", *after)
        clause = f"where {where} order by {', '.join(f'{part} {direction}' for part in order)} limit {limit:d}"
        return await self._database.select(self._table, clause, *where.parameters)

    async def totals(self, at_most: int | None) -> list[KindTotal] | None:
        """Add up by kind. The journal has no rollups, so with `at_most` the answer to a long job is `None`."""
        order, given = "order by booked_at" if self._index == "time" else "", self._where.parameters
        chosen = f"from {self._table.name} where {self._where} {order}"
        sql = "select kind, count(*), sum(amount) from (select kind, amount {}) as chosen group by kind order by kind"
        if not at_most:
            [rows] = await self._database.snapshot([sql.format(chosen)], *given, account=self._account)
        elif self._looks_up_calls or await self._database.rows(f"select 1 {chosen} limit 1 offset {at_most}", *given):
            return None
        else:
            rows = await self._database.rows(sql.format(f"{chosen} limit {2 * at_most}"), *given)
        return [KindTotal(*row) for row in rows]


async def entry_by_id(database: Database, id: str) -> Entry | None:
    """Find an entry by its charge or by the time in its id, since an index of ids would cost every call."""
    for entry in await entries_of(database, f"chg_{id[4:]}"):
        if entry.id == id:
            return entry
    later = (
        f"select id, account, sequence from entries where booked_at >= $2 order by booked_at limit {_BOOKED_MEANWHILE}"
    )
    clause = f"where (account, sequence) = (select account, sequence from ({later}) as later where id = $1 limit 1)"
    return next(iter(await database.select(ENTRIES, clause, id, time_of(id))), None)


async def entries_of(database: Database, charge_id: str, account: str | None = None) -> list[Entry]:
    await _add_calls(database, where := Conditions(), [charge_id], account)
    return await database.select(_by_charge(database), f"where {where} order by sequence", *where.parameters)


def _by_charge(database: Database) -> Table[Entry]:
    """Return where to find a charge's entries. Citus would bring the whole view to the coordinator, so it gets none."""
    return ENTRIES if database.cluster else CHARGE_ENTRIES


async def _add_calls(database: Database, where: Conditions, ids: Sequence[str], account: str | None) -> None:
    """Keep the entries about these calls, of those in the table that `_by_charge` returns."""
    among = f"in (''{', {}' * len(ids)})"
    if not database.cluster:
        where.add(f"charge {among}", *ids)
        return
    given = Parameters()
    among = among.format(*map(given.place, ids))
    is_own = belongs_to(database, given.place(account)) if account else "true"
    sql = f"""select account, entry_number from charges where id {among} and entry_number is not null and {is_own}
        union all select account, sequence from entries
        where charge_id {among} and substr(id, 5) <> substr(charge_id, 5) and {is_own}"""
    numbers = defaultdict(list)
    for owner, sequence in await database.rows(sql, *given):
        numbers[owner].append(str(sequence))
    tests = [f"account = {{}} and sequence in ({', '.join(own)})" for own in numbers.values()]
    where.add(f"({' or '.join(tests) or 'false'})", *numbers)


async def _index_for(database: Database, only: CallFilter, kind: EntryKind | None) -> _Index:
    """Choose the index to read. No planner knows that one account may have most of the entries."""
    is_rare_kind = kind not in (None, EntryKind.CHARGE)
    if only.account:
        has_many = f"select 1 from accounts where id = $1 and sequence > {FEW_CALLS}"
        if not (is_rare_kind and await database.rows(has_many, only.account)):
            return "account"
    return "kind" if is_rare_kind else "time"


async def _ids_if_few(database: Database, calls: CallFilter) -> list[str] | None:
    await add_charge_conditions(database, where := Conditions(), calls)
    sql = f"select id from charges where {where} order by occurred_at limit {FEW_CALLS}"
    ids = [id for (id,) in await database.rows(sql, *where.parameters)]
    return ids if len(ids) < FEW_CALLS else None
