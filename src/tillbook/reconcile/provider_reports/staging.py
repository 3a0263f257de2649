"""A report's calls in a scratch database, so that a report of any length is matched in constant memory."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from tillbook.reconcile.provider_reports.reported import ReportedCall

PAGE = 500

_TABLES = """
    pragma journal_mode = off; pragma cache_size = -32768;
    create table arrived (id text, file int, call blob, claim blob);
    create table reported (id text primary key, file int, call blob, claim blob, is_ambiguous int) without rowid;
    create table outside (id text primary key) without rowid;
    create table unmatched (name text, id text, primary key (name, id)) without rowid;
    create table expired (name text, call text, account text, primary key (name, call)) without rowid;
    create table agreed (call text, file int);
    create table matched (call text primary key, account text, request_id text) without rowid;
    create index matched_requests on matched (request_id, account) where request_id is not null;
"""
_SORT = """
    insert into reported select *, 0 from arrived where true order by id, rowid
    on conflict (id) do update set is_ambiguous = 1 where file = excluded.file and claim <> excluded.claim
"""

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(ReportedCall).decode


class Staged(NamedTuple):
    call: ReportedCall
    file: int
    is_ambiguous: bool
    """The call's file has the same id again with other figures."""


class Staging:
    def __init__(self) -> None:
        # Without a name, SQLite makes a temporary file that vanishes with the process.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add(self, calls: Iterable[ReportedCall], file: int) -> bool:
        """Add calls, and return whether there were any. If several files have the same call, the first stands."""
        rows = [(c.provider_request_id, file, _encode(c), _encode((c.model, c.counts, c.cost))) for c in calls]
        self._db.executemany("insert into arrived values (?, ?, ?, ?)", rows)
        return bool(rows)

    def sort(self) -> None:
        """Sort the calls once, after the last `add`. That is several times as fast as keeping them sorted."""
        self._db.execute(_SORT)

    def note_outside(self, provider_request_id: str) -> None:
        """Note a call on a day that was not asked for. It is not compared, but it was served."""
        self._db.execute("insert or ignore into outside values (?)", [provider_request_id])

    def note_aliases(self, alias_of: Callable[[str], str]) -> None:
        """Let `has` know every call under a second id too."""
        self._db.create_function("alias_of", 1, alias_of)
        ids = "select id from reported union all select id from outside"
        self._db.execute(f"insert or ignore into outside select alias_of(id) from ({ids}) order by 1")

    def count(self) -> int:
        return int(self._db.execute("select count(*) from reported").fetchone()[0])

    def pages(self) -> Iterator[list[Staged]]:
        rows = self._db.execute("select call, file, is_ambiguous from reported order by id")
        while page := rows.fetchmany(PAGE):
            yield [Staged(_decode(call), file, is_ambiguous) for call, file, is_ambiguous in page]

    def set_aside(self, calls: Iterable[ReportedCall]) -> None:
        """Set aside the calls whose ids no charge has."""
        rows = ((call.request_id or call.provider_request_id, call.provider_request_id) for call in calls)
        self._db.executemany("insert into unmatched values (?, ?)", rows)

    def unmatched(self) -> Iterator[tuple[str, list[Staged]]]:
        """Yield the calls that were set aside, by the name under which the caller may know them."""
        rows = self._db.execute("select name, call, file from unmatched cross join reported using (id) order by name")
        for name, same in groupby(rows, key=lambda row: row[0]):
            yield name, [Staged(_decode(call), file, False) for _, call, file in same]

    def add_expired(self, names: Iterable[tuple[str, str, str]]) -> None:
        self._db.executemany("insert or ignore into expired values (?, ?, ?)", names)

    def expired(self, name: str) -> list[tuple[str, str]]:
        """Return the calls and accounts of the expired holds with this name, latest first."""
        sql = "select call, account from expired where name = ? order by call desc"
        return self._db.execute(sql, [name]).fetchall()

    def note_agreed(self, calls: Iterable[tuple[str, int]]) -> None:
        """Note the charges that agree with the report, each with the number of its file."""
        self._db.executemany("insert into agreed values (?, ?)", calls)

    def agreed(self) -> Iterator[list[tuple[str, int]]]:
        """Yield those charges in the order of their ids, in which they are quickest to store."""
        rows = self._db.execute("select call, min(file) from agreed group by call order by call")
        while page := rows.fetchmany(4 * PAGE):
            yield page

    def note_matched(self, calls: Iterable[tuple[str, str, str | None]]) -> None:
        self._db.executemany("insert or ignore into matched values (?, ?, ?)", calls)

    def matched_among(self, ids: Sequence[str]) -> set[str]:
        found = self._db.execute(f"select call from matched where call in ({', '.join('?' * len(ids))})", ids)
        return {id for (id,) in found}

    def was_served(self, account: str, request_id: str) -> bool:
        sql = "select 1 from matched where request_id = ? and account = ?"
        return bool(self._db.execute(sql, [request_id, account]).fetchone())

    def has(self, provider_request_id: str) -> bool:
        sql = "select 1 from reported where id = ?1 union all select 1 from outside where id = ?1"
        return bool(self._db.execute(sql, [provider_request_id]).fetchone())
