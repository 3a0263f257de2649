"""The statements of a PostgreSQL batch. Each takes arrays, so it is the same for any number of commands."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any

from tillbook.rules.needs import Need
from tillbook.store.lookups import LOOKUPS
from tillbook.store.tables import ACCOUNTS, Columns, Table

# Plans are made once for a connection, often while the tables are empty and a scan looks cheapest.
PLANNER_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
}

# All settings end with the transaction, so a pooler may hand the connection on.
BEGIN = "begin isolation level read committed;" + "".join(
    f"set local {name} = '{value}';"
    for name, value in (PLANNER_SETTINGS | {"idle_in_transaction_session_timeout": "15s"}).items()
)

_LOCK = f"""
    select {ACCOUNTS.postgres.sql}, (select max(number) from price_books)
    from accounts where id = any($1::text[]) for no key update
"""
LOCK = {True: _LOCK, False: _LOCK + " skip locked"}
"""By whether to wait."""

EXISTING = "select array(select id from accounts where id = any($1::text[])), max(number) from price_books"

NOTE_BATCH = """
    insert into writers values ($1, $2, now())
    on conflict (id) do update set batch = greatest(writers.batch, excluded.batch), used_at = now()
    returning batch
"""


@lru_cache(maxsize=256)
def load(needs: tuple[Need, ...]) -> str:
    """Rows of (which need, the record). `offset 0` pins the plan: one index probe for each key."""
    numbers = count(1)
    selects = []
    for position, lookup in enumerate(LOOKUPS[need] for need in needs):
        names = ", ".join(f"k{i}" for i in range(len(lookup.key_types)))
        selects.append(f"""
            select {position}, found.record
            from {_unnest(lookup.key_types, numbers)} as wanted ({names}),
                lateral (select row({lookup.table.postgres.sql}) as record
                         from {lookup.table.name} as t where {lookup.condition} offset 0) as found
        """)
    return " union all ".join(selects)


@lru_cache(maxsize=256)
def write(changes: tuple[tuple[Table[Any], bool], ...]) -> str:
    """Its parameters are the writer, its batch's number, and then an array for each column of each change."""
    numbers = count(3)
    steps = [
        f"step{position} as ({insert(table, numbers) if is_new else _update(table, numbers)})"
        for position, (table, is_new) in enumerate(changes)
    ]
    return f"with {', '.join(steps)} {NOTE_BATCH}" if steps else NOTE_BATCH


def insert(table: Table[Any], numbers: Iterator[int]) -> str:
    rows = _unnest(_types(table.postgres), numbers)
    return f"insert into {table.name} ({table.postgres.sql}) select * from {rows} {table.on_conflict}"


def _update(table: Table[Any], numbers: Iterator[int]) -> str:
    """Rows are found by key and then updated by address, which leaves the planner no join to get wrong."""
    columns = table.postgres_update
    changes = ", ".join(f'"{name}" = changed."{name}"' for name in table.changing)
    same_key = " and ".join(f"t.{name} = changed.{name}" for name in table.key)
    return f"""
        update {table.name} set {changes}
        from {_unnest(_types(columns), numbers)} as changed ({columns.sql}),
            lateral (select ctid as address from {table.name} as t where {same_key} offset 0) as found
        where {table.name}.ctid = found.address
    """


def _types(columns: Columns) -> list[str]:
    return [column.sql_type for column in columns.all]


def _unnest(types: Iterable[str], numbers: Iterator[int]) -> str:
    return f"unnest({', '.join(f'${next(numbers)}::{sql_type}[]' for sql_type in types)})"
