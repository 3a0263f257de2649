"""What each account's journal adds up to after every hundred entries, so that no read has to start at the first.

An account's entries commit in the order of their numbers and never change, so a subtotal never goes stale. Their
booking times can go back after a wrong clock. A subtotal notes that, and a read then covers the entries in between.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

from tillbook.db.database import Database
from tillbook.db.records import EPOCH, as_time
from tillbook.db.table import KEEP_THE_FIRST, Table
from tillbook.errors import Unavailable

ENTRIES_IN_A_BLOCK = 100
_BLOCKS_PER_COMMIT = 200

_LAST_FIRST = "order by latest desc, sequence desc limit 1"

Rows = Sequence[tuple[Any, ...]]


class Subtotal(Struct, frozen=True, kw_only=True):
    """An account's entries up to the one with this sequence number."""

    account: str
    sequence: int
    latest: datetime
    """The latest booking time among them, which never falls from one subtotal to the next."""
    went_back_to: datetime | None
    """The earliest booking time since the subtotal before, if that is before its `latest`."""
    credit: dict[str, int]
    """The sums by a statement's line and the kind of credit, as in `used purchased`."""
    first_rates: dict[str, int]
    """The rate of the first entry in each currency."""


SUBTOTALS = Table("subtotals", Subtotal, key="account sequence", on_conflict=KEEP_THE_FIRST)


class Span(NamedTuple):
    """The sequence numbers between which a period's entries lie. Some entries of other periods lie there too."""

    after: int
    last: int


def before(account: str, time: str | None = None, column: str = "sequence") -> str:
    """Return SQL for a column of the last subtotal or, given a time, of the last whose entries are all before it."""
    is_early = f"and latest < {time}" if time else ""
    return f"(select {column} from subtotals where account = {account} {is_early} {_LAST_FIRST})"


def summed_before(account: str, time: str | None = None) -> str:
    """Return SQL for a sequence number up to which every entry was booked before a time."""
    return f"coalesce({before(account, time)}, 0)"


def none_later_before(account: str, time: str) -> str:
    """Return SQL for a sequence number after which no entry was booked before a time."""
    own = f"where account = {account}"
    # It is among the newest entries, or where times went back, or where they passed it. The expressions choose indexes.
    return f"""coalesce(
        (select sequence from entries {own} and sequence > {summed_before(account)}
            and coalesce(booked_at < {time}, false) order by sequence desc limit 1),
        (select max(sequence + 0) from subtotals {own} and went_back_to < {time} and coalesce(latest >= {time}, false)),
        (select sequence from subtotals {own} and latest >= {time} order by latest, sequence limit 1),
        {summed_before(account)})"""


def line_of(kind: str, account: str, sequence: str) -> str:
    """Return SQL for the line of a statement on which an entry counts."""
    return f"""case {kind} when 'charge' then 'used' when 'expiry' then 'expired'
        when 'grant' then case {_kind_of_credit(account, sequence)} when 'purchased' then 'bought' else 'granted' end
        else 'corrections' end"""


def credit_key(kind: str, account: str, sequence: str, grant: str) -> str:
    """Return SQL for the key of `Subtotal.credit` under which an entry's move of a grant counts."""
    return f"{line_of(kind, account, sequence)} || ' ' || {_kind_of_credit(account, grant)}"


def _kind_of_credit(account: str, grant: str) -> str:
    return f"coalesce((select kind from grants as g where g.account = {account} and g.number = {grant}), 'debt')"


def credit_moved(by: str, condition: str, moves: str = "entry_moves", account: str = "m.account") -> str:
    """Return a query for what some entries moved, as rows of `by`, a key of `Subtotal.credit` and an amount.

    If they are of one `account`, naming it keeps the query on that one's worker.
    """
    return f"""
        select place, {credit_key("m.kind", account, "m.made", "m.number")}, cast(amount as bigint)
        from (
            select {by} as place, account, kind, case when kind = 'grant' then sequence end as made,
                grant_number as number, sum(amount) as amount
            from {moves} where {condition} group by 1, 2, 3, 4, 5
        ) as m
    """


async def span_of(database: Database, account: str, since: datetime, until: datetime) -> Span:
    sql = f"select {summed_before('$1', '$2')}, {none_later_before('$1', '$3')}"
    return Span(*(await database.rows(sql, account, since, until))[0])


async def first_rate(database: Database, account: str, currency: str) -> int | None:
    """Return the rate of the account's first entry in a currency."""
    last = await _last(database, account)
    if currency in last.first_rates:
        return last.first_rates[currency]
    sql = "select rate from entries where account = $1 and sequence > $2 and currency = $3 order by sequence limit 1"
    return next((rate for (rate,) in await database.rows(sql, account, last.sequence, currency)), None)


async def had_currency(database: Database, account: str, currency: str, up_to: int) -> bool:
    """Return whether any of the account's entries up to this sequence number is in a currency."""
    found = await database.select(SUBTOTALS, f"where account = $1 and sequence <= $2 {_LAST_FIRST}", account, up_to)
    last = found[0] if found else beginning(account)
    sql = f"select 1 from entries where {_IN_THE_BLOCKS} and currency = $4 limit 1"
    return currency in last.first_rates or bool(await database.rows(sql, account, last.sequence, up_to, currency))


async def add_subtotals(database: Database, account: str | None = None) -> None:
    """Store the subtotals that one account lacks, or that all do."""
    summed = summed_before("$1" if account else "a.id")
    is_behind = f"sequence >= {ENTRIES_IN_A_BLOCK} and sequence >= {summed} + {ENTRIES_IN_A_BLOCK}"
    sql = f"select id, sequence from accounts as a where {is_behind}"
    if account:
        behind = await database.rows(f"{sql} and id = $1", account)
    else:
        [behind] = await database.snapshot([sql])
    for id, entries in behind:
        last, end = await _last(database, id), entries - entries % ENTRIES_IN_A_BLOCK
        for after in range(last.sequence, end, _BLOCKS_PER_COMMIT * ENTRIES_IN_A_BLOCK):
            until = min(end, after + _BLOCKS_PER_COMMIT * ENTRIES_IN_A_BLOCK)
            if added := list(following(last, *await database.snapshot(BLOCKS, id, after, until, account=id))):
                await database.insert(SUBTOTALS, *added)
                last = added[-1]


async def try_to_add_subtotals(database: Database, account: str) -> None:
    with suppress(Unavailable):  # A database that takes no writes can still be reported on.
        await add_subtotals(database, account)


_BLOCK = f"(sequence + {ENTRIES_IN_A_BLOCK - 1}) / {ENTRIES_IN_A_BLOCK} * {ENTRIES_IN_A_BLOCK}"
_IN_THE_BLOCKS = "account = $1 and sequence > $2 and sequence <= $3"
BLOCKS = [
    f"select {_BLOCK}, min(booked_at), max(booked_at) from entries where {_IN_THE_BLOCKS} group by 1 order by 1",
    credit_moved(_BLOCK, _IN_THE_BLOCKS, account="$1"),
    f"""select first, currency, (select rate from entries where account = $1 and sequence = first) from (
            select currency, min(sequence) as first from entries
            where {_IN_THE_BLOCKS} and currency is not null group by 1) as firsts""",
]
"""The queries that add up an account's entries between two sequence numbers."""


def following(last: Subtotal, times: Rows, moves: Rows, rates: Rows) -> Iterator[Subtotal]:
    """Yield the subtotals after `last`, from the answers to `BLOCKS`."""
    moved: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for sequence, key, amount in moves:
        moved[sequence][key] += amount
    for sequence, *ends in times:
        earliest, latest = map(as_time, ends)
        moved[sequence].update(last.credit)
        last = Subtotal(
            account=last.account,
            sequence=sequence,
            latest=max(latest, last.latest),
            went_back_to=earliest if earliest < last.latest else None,
            credit=dict(moved[sequence]),
            first_rates={currency: rate for first, currency, rate in rates if first <= sequence} | last.first_rates,
        )
        yield last


def beginning(account: str) -> Subtotal:
    return Subtotal(account=account, sequence=0, latest=EPOCH, went_back_to=None, credit={}, first_rates={})


async def _last(database: Database, account: str) -> Subtotal:
    return next(
        iter(await database.select(SUBTOTALS, f"where account = $1 {_LAST_FIRST}", account)), beginning(account)
    )
