"""SQLite: one writer at a time, across threads and processes, with every commit synced to disk."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from tillbook.core.accounts.records import ACCOUNTS
from tillbook.db import migrations
from tillbook.db.columns import Layout, to_json
from tillbook.db.database import (
    PATIENCE,
    SHARED_FACTS,
    STALE,
    Assumptions,
    BatchWork,
    DatabaseFault,
    NoRoom,
    Progress,
    Rejected,
    Retry,
    counted,
)
from tillbook.db.lanes import LONG_QUERY_CONNECTIONS, PAGE_CONNECTIONS, in_slices, serves_calls
from tillbook.db.records import EPOCH, MICROSECOND
from tillbook.db.sqlite.thread import SqliteReaders, SqliteThread
from tillbook.db.table import Changes, Found, Key, Lookup, Record, Table, Verb
from tillbook.errors import IncompatibleDatabase, Unavailable

T = TypeVar("T")
Write = tuple[str, Iterable[Sequence[Any]]]
"""A statement, and the rows to run it with."""

_OUT_OF_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
"""A quota or a limit on a file's size shows as a failed write."""
_MAY_PASS = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_SCHEMA),
    *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN),
    sqlite3.SQLITE_INTERRUPT,
)
"""Other errors last until a person mends their cause, such as a missing table, or a damaged or read-only file."""

_OLDEST_SQLITE = (3, 39)
"""The first version that has both the operator `->>` and `having` without `group by`."""

_REBUILT_UP_TO = 128 * 2**20
"""The size of a file that takes about a second to rebuild, during which no call is admitted."""


class Sqlite:
    dialect: migrations.Dialect = "sqlite"
    has_row_locks = False
    cluster = None

    def __init__(self, path: Path | None) -> None:
        self._name = path or ":memory:"
        self._writer = SqliteThread(path)
        # A database in memory has only the one connection.
        self._calls = SqliteThread(path, only_reads=True) if path else self._writer
        self._pages = SqliteReaders(path, PAGE_CONNECTIONS) if path else self._writer
        self._long_queries = SqliteReaders(path, LONG_QUERY_CONNECTIONS) if path else self._writer

    async def migrate(self, mend_data: migrations.MendData) -> None:
        def migrate(connection: sqlite3.Connection) -> None:
            version = _version(connection)
            is_wal = connection.execute("pragma journal_mode").fetchone() == ("wal",)
            if not (script := migrations.pending("sqlite", version)) and is_wal:
                return
            migrations.announce(version)
            is_upgrade = bool(version and script)
            with self._writer.turn_to_write(is_patient=is_upgrade):  # Another process may be upgrading it.
                script = migrations.pending("sqlite", version := _version(connection))
                try:
                    if is_upgrade:  # A backup has no log, and without one no other process could read meanwhile.
                        connection.execute("pragma journal_mode = wal").fetchall()
                    connection.executescript(f"begin immediate; {script}")
                    _run_through(connection, partial(mend_data, "sqlite", version))
                    connection.commit()
                    connection.execute("pragma journal_mode = wal").fetchall()
                    if version and script:  # The log would keep its size, which may be that of the ledger.
                        connection.execute("pragma wal_checkpoint(truncate)").fetchall()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:
                        raise migrations.name_clash(error) from None
                    raise
                finally:
                    connection.rollback()

        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise IncompatibleDatabase(
                f"Tillbook needs SQLite 3.39 or newer, and this Python has {sqlite3.sqlite_version}. "
                "Use a newer Python or system library, or PostgreSQL."
            )
        await self._run(self._writer, migrate)

    async def transact(self, batch: BatchWork, *, wait: bool) -> None:
        def transact(connection: sqlite3.Connection) -> None:
            rows = _find(connection, ACCOUNTS.by_key, ACCOUNTS.sqlite.sql, [(id,) for id in batch.accounts])
            found = [batch.cached_row(row[0], row[1]) or ACCOUNTS.sqlite.decode(ACCOUNTS.record, row) for row in rows]
            batch.open(found, _shared_facts(connection))
            while needs := batch.needs():
                batch.load([found for lookup, keys in needs.items() for found in _look_up(connection, lookup, keys)])
            if not _write_if(connection, batch.assumed, _writes(batch.run())):
                raise Retry(STALE)
            for statement, parameters in batch.follow_ups():
                _query(connection, statement, parameters)

        await self._change(transact)

    async def write_if(self, assumed: Assumptions, changes: Changes) -> bool:
        writes = _writes(changes)  # Here, while the records are still in this processor's caches.
        return await self._change(lambda connection: _write_if(connection, assumed, writes))

    async def select(self, table: Table[Record], clause: str, *parameters: object) -> list[Record]:
        rows = await self.rows(f"select {table.sqlite.sql} from {table.name} {clause}", *parameters)
        return await in_slices(partial(table.sqlite.decode, table.record), rows)

    async def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        lane = self._calls if serves_calls() else self._pages
        return await self._run(lane, lambda connection: _query(connection, sql, parameters).fetchall())

    async def insert(self, table: Table[Record], *records: Record) -> bool:
        write = _write(table, "insert", records)
        return bool(await self._change(lambda connection: connection.executemany(*write).rowcount))

    async def execute(self, sql: str, *parameters: object) -> int:
        return await self._change(lambda connection: _query(connection, sql, parameters).rowcount)

    async def snapshot(
        self, queries: Sequence[str], *parameters: object, progress: Progress | None = None, account: str | None = None
    ) -> list[list[tuple[Any, ...]]]:
        def read(connection: sqlite3.Connection) -> list[list[tuple[Any, ...]]]:
            connection.execute("begin")
            try:
                return [_query(connection, sql, parameters).fetchall() for sql in counted(queries, progress)]
            finally:
                connection.rollback()

        return await self._run(self._long_queries, read)

    async def take_turn(self, table: str, work: Callable[[migrations.Query], Coroutine[Any, Any, bool]]) -> bool:
        return await self._change(lambda connection: _run_through(connection, work))

    async def time(self) -> None:
        return None

    async def check_writable(self) -> None:
        pass

    async def tidy(self) -> None:
        pass

    async def shred(self) -> None:
        """Empty the log, and first rebuild a small file. Moving rows between pages can leave stray copies of them."""

        def shred(connection: sqlite3.Connection) -> None:
            with self._writer.turn_to_write():
                [(size,)] = connection.execute("select page_count * page_size from pragma_page_count, pragma_page_size")
                if size <= _REBUILT_UP_TO:
                    connection.execute("vacuum")

        def empty_log(connection: sqlite3.Connection) -> bool:
            with self._writer.turn_to_write():
                connection.execute("pragma busy_timeout = 50")  # Calls wait meanwhile.
                try:
                    return not connection.execute("pragma wal_checkpoint(truncate)").fetchone()[0]
                finally:
                    connection.execute(f"pragma busy_timeout = {PATIENCE * 1000:.0f}")

        await self._run(self._writer, shred)
        for _ in range(int(PATIENCE * 4)):
            if await self._run(self._writer, empty_log):
                return
            await asyncio.sleep(0.2)
        raise Unavailable(f"A long read keeps the log of {self._name} from being emptied. Retry shortly.")

    async def close(self) -> None:
        for thread in (self._long_queries, self._pages, self._calls, self._writer):
            await thread.close()

    async def _change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def change(connection: sqlite3.Connection) -> T:
            with self._writing(connection):
                return work(connection)

        return await self._run(self._writer, change)

    @contextmanager
    def _writing(self, connection: sqlite3.Connection) -> Iterator[None]:
        with self._writer.turn_to_write():
            self._writer.fit_log_to_disk(connection)
            connection.execute("begin immediate")
            try:
                yield
                connection.commit()
            finally:
                connection.rollback()

    async def _run(self, thread: SqliteThread | SqliteReaders, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await thread.run(work)
        except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError) as error:
            raise Rejected(str(error)) from error
        except (sqlite3.DatabaseError, OSError) as error:
            if (code := getattr(error, "sqlite_errorcode", None)) == sqlite3.SQLITE_NOTADB:
                raise IncompatibleDatabase(f"{self._name} is not a SQLite database.") from None
            message = f"The database {self._name} cannot be used: {error}"
            if isinstance(error, sqlite3.Error) and code and code & 0xFF not in _MAY_PASS:
                raise DatabaseFault(f"{message} ({error.sqlite_errorname}).") from error
            raise (NoRoom if code in _OUT_OF_ROOM else Unavailable)(f"{message}.") from error


def _version(connection: sqlite3.Connection) -> int:
    version = 0
    if connection.execute("select 1 from sqlite_master where name = ?", [migrations.VERSION_TABLE]).fetchall():
        [(version,)] = connection.execute(f"select max(version) from {migrations.VERSION_TABLE}").fetchall()
    return version


def _run_through(connection: sqlite3.Connection, work: Callable[[migrations.Query], Coroutine[Any, Any, T]]) -> T:
    async def query(sql: str, *parameters: object) -> list[Any]:
        return _query(connection, sql, parameters).fetchall()

    # These queries never wait, so the work runs to its end in one step, with no event loop.
    try:
        work(query).send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("The work waited for something other than its queries.")


def for_sqlite(sql: str) -> str:
    """Spell a statement's parameters as SQLite does: `?1` for `$1`."""
    return re.sub(r"\$(?=\d)", "?", sql)


def _query(connection: sqlite3.Connection, sql: str, parameters: Sequence[object]) -> sqlite3.Cursor:
    return connection.execute(for_sqlite(sql), _as_stored(parameters))


def _as_stored(values: Sequence[object]) -> list[object]:
    return [(value - EPOCH) // MICROSECOND if isinstance(value, datetime) else value for value in values]


def _shared_facts(connection: sqlite3.Connection) -> tuple[Any, ...]:
    return cast(tuple[Any, ...], connection.execute(f"select {SHARED_FACTS}").fetchone())


def _look_up(connection: sqlite3.Connection, lookup: Lookup[Any], keys: Sequence[Key]) -> Found:
    table, rows = lookup.table, _find(connection, lookup, f"{lookup.columns}, place", keys)
    return [((lookup, keys[row[-1]]), table.sqlite.decode(table.record, row)) for row in rows]


def _find(connection: sqlite3.Connection, lookup: Lookup[Any], columns: str, keys: Sequence[Key]) -> list[Any]:
    wanted = list(map(_as_stored, keys)) if "timestamptz" in lookup.key_types else keys
    return connection.execute(f"select {columns} from {_probes(lookup)}", [to_json(wanted)]).fetchall()


def _write_if(connection: sqlite3.Connection, assumed: Assumptions, writes: Iterable[Write]) -> bool:
    if assumed.shared_facts and assumed.shared_facts != _shared_facts(connection):
        return False
    for lookup, keys in assumed.present.items():
        if _find(connection, lookup, "count(*)", keys) != [(len(keys),)]:
            return False
    if any(_find(connection, lookup, "1", keys) for lookup, keys in assumed.absent.items()):
        return False
    for sql, rows in writes:
        connection.executemany(sql, rows)
    return True


def _writes(changes: Changes) -> list[Write]:
    return [_write(table, verb, records) for (table, verb), records in changes.items()]


def _write(table: Table[Any], verb: Verb, records: Sequence[Any]) -> Write:
    if len(records) == 1:
        layout, values = table.sqlite_writes[verb].encode_one(records[0])
        return _write_sql(table, verb, layout), [values]
    layout, columns = table.sqlite_writes[verb].encode(records)
    return _write_sql(table, verb, layout), zip(*columns, strict=True)


@cache
def _probes(lookup: Lookup[Any]) -> str:
    key = ", ".join(f"json_extract(value, '$[{i}]') as k{i}" for i in range(len(lookup.key_types)))
    rows = f"{lookup.table.name} as t where {lookup.condition}"
    if lookup.top:
        primary = ", ".join(f't."{name}"' for name in lookup.table.key)
        rows = f"{lookup.table.name} as t where ({primary}) in (select {primary} from {rows} {lookup.top})"
    return f"(select {key}, key as place from json_each(?)) cross join {rows}"


@lru_cache(maxsize=256)
def _write_sql(table: Table[Any], verb: Verb, layout: Layout) -> str:
    values = dict.fromkeys(table.sqlite_writes[verb].types, "null")
    values |= {name: f"?{number}" for number, name in enumerate(layout.types, 1)}
    if verb == "insert":
        values = table.generated.stored(values) if table.generated else values
        names = ", ".join(f'"{name}"' for name in values)
        return f"insert into {table.name} ({names}) values ({', '.join(values.values())}) {table.on_conflict}"
    changes = ", ".join(f'"{name}" = {values.get(name)}' for name in table.changing)
    same_key = " and ".join(f'"{name}" = {values[name]}' for name in table.key)
    start = f"update {table.name} set {changes}" if verb == "update" else f"delete from {table.name}"
    return f"{start} where {same_key}"
