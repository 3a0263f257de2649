"""SQL that makes a ledger ten times as long, by repeating its calls later and under new ids. Any release can use it."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta

import asyncpg

REPEATS = 10

_TIMES = ("occurred_at", "booked_at", "placed_at", "expires_at", "closed_at")


def repeats(span: timedelta, tables: Mapping[str, Iterable[str]], *, is_postgres: bool) -> Iterator[str]:
    """Repeat these columns of `charges`, `entries` and perhaps `holds`, whose calls fill the first tenth of `span`.

    Each account must have one grant, which its first entry made.
    """
    yield """create temporary table spent as
             select account, count(*) as calls, cast(sum(amount) as bigint) as spent from charges group by account"""
    for table in tables:
        rows = "where kind = 'charge' order by booked_at" if table == "entries" else "order by id"
        yield f"create temporary table first_{table} as select * from {table} join spent using (account) {rows}"
    for repeat in range(1, REPEATS):
        for table, columns in tables.items():
            changes = _changes(table, repeat, span, is_postgres)
            names = ", ".join(f'"{name}"' for name in columns)
            values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
            yield f"insert into {table} ({names}) select {values} from first_{table}"
    more = REPEATS - 1
    yield f"update grants set remaining = remaining - {more} * spent from spent where spent.account = grants.account"
    yield f"""update accounts set balance = balance - {more} * spent, sequence = sequence + {more} * calls
              from spent where account = id"""


def _changes(table: str, repeat: int, span: timedelta, is_postgres: bool) -> dict[str, str]:
    shift = repeat * (span // REPEATS // timedelta(microseconds=1))
    at, prefix = ("placed_at", len("hold_")) if table == "holds" else ("booked_at", len("chg_"))
    if is_postgres:
        later, unique = f"interval '{shift} microseconds'", "md5(random()::text)"
        stem = f"lpad(to_hex(cast(extract(epoch from {at}) * 1000000 as bigint) + {shift}), 13, '0')"
    else:
        later, unique, stem = str(shift), "hex(randomblob(16))", f"printf('%013x', {at} + {shift})"
    ids = ("id", "entry_id", "charge_id", "stored_charge_id")
    return {
        **{name: f"{name} + {later}" for name in _TIMES},
        **{name: f"substr({name}, 1, {prefix}) || {stem} || substr({name}, {prefix + 14})" for name in ids},
        **{name: f"{name} + {repeat} * calls" for name in ("sequence", "entry_number")},
        "provider_request_id": f"'chatcmpl-' || {unique}",
        "balance_after": f"balance_after - {repeat} * spent",
    }


async def run_script(url: str, statements: Iterable[str]) -> None:
    script = ";".join(statements)
    if url.startswith("postgresql:"):
        connection = await asyncpg.connect(url)
        await connection.execute(script)
        await connection.close()
    else:
        with closing(sqlite3.connect(url)) as file:
            file.executescript(f"pragma cache_size = -1000000; begin; {script}; commit")
