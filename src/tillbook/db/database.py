"""What the engine and the read queries ask of a database, and which database a URL means."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from tillbook.core.batch import Batch
from tillbook.db.migrations import VERSION_TABLE
from tillbook.db.table import Record, Table
from tillbook.errors import InvalidRequest, Unavailable

PATIENCE = 10.0
"""Seconds that a command waits for a lock before it is answered with `unavailable`."""

Progress = Callable[[float], None]
"""Is told the fraction that is done."""


SHARED_FACTS = f"""
    (select max(version) from {VERSION_TABLE}), (select max(number) from price_books),
    exists (select 1 from budgets where account = ''), exists (select 1 from listings where kind = 'model')
"""
"""Read with a batch's accounts: the format, the price book, and whether any budget or listing may concern any call."""


class Retry(Exception):
    """The transaction did not commit, and the same work may succeed at once."""


class Clash(Retry):
    """A row with the same key exists. If another process has just written it, the next try will see it."""


class Rejected(Exception):
    """The database will not store something in the batch."""


class NoRoom(Unavailable):
    """A write failed because a disk or a quota is full."""


class Database(Protocol):
    """SQL is written once, with `$1` for parameters. Any method may raise `Unavailable`.

    `lanes.py` says which connections a query gets.
    """

    has_row_locks: bool
    """Whether batches of different accounts can commit side by side."""

    async def migrate(self) -> None: ...

    async def transact(self, batch: Batch, *, wait: bool) -> None:
        """Lock, load, run, write and commit. Without `wait`, accounts that are locked elsewhere are skipped."""

    async def select(self, table: Table[Record], clause: str, *parameters: object) -> list[Record]: ...

    async def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """For sums that take a moment. One that reads all of an account's calls belongs in `snapshot`."""

    async def insert(self, table: Table[Record], record: Record) -> bool:
        """Store a record that no account owns. Answers whether it was new."""

    async def execute(self, sql: str, *parameters: object) -> int:
        """Answers with the number of rows changed."""

    async def snapshot(
        self, queries: Sequence[str], *parameters: object, progress: Progress | None = None
    ) -> list[list[tuple[Any, ...]]]:
        """Run long queries on one consistent view, in a lane that neither calls nor pages use."""

    async def time(self) -> datetime | None:
        """The time on the database's own clock, if it has one."""

    async def check_writable(self) -> None:
        """Raise `Unavailable` if the database has been set to take no writes. Nothing is written."""

    async def tidy(self) -> None:
        """The database's own occasional housekeeping."""

    async def close(self) -> None: ...


def counted(queries: Sequence[str], progress: Progress | None) -> Iterator[str]:
    for position, query in enumerate(queries):
        if progress:
            progress(position / len(queries))
        yield query


def is_postgres(url: str) -> bool:
    """SQLAlchemy's and JDBC's URLs count too."""
    return bool(re.match(r"\s*(jdbc:)?postgres(ql)?(\+\w+)?://", url, re.IGNORECASE))


def sqlite_path(url: str) -> Path | None:
    """The file that a URL names, if it names one."""
    path = url.removeprefix("sqlite:///")
    if path == ":memory:" or "://" in path:
        return None
    file = Path(path).expanduser().resolve()
    # Taken for a name, such a string would make an empty ledger in a file that shows the password.
    if re.search(r"(^|[\s;'\"])(host|server|dbname|password)\s*=", url, re.IGNORECASE) and not os.path.lexists(file):
        raise InvalidRequest("Give PostgreSQL as a URL: postgresql://USER:PASSWORD@HOST/DATABASE.", field="url")
    return file


def database_at(url: str) -> Database:
    # Imported here because each driver takes a while to load, and a process needs one.
    if is_postgres(url):
        from tillbook.db.postgres.database import Postgres
        from tillbook.db.postgres.url import PostgresUrl

        return Postgres(PostgresUrl(url))
    path = sqlite_path(url) if url else None
    if path or url.removeprefix("sqlite:///") == ":memory:":
        from tillbook.db.sqlite.database import Sqlite

        return Sqlite(path)
    raise InvalidRequest(
        "A database is a file's path, ':memory:', a postgresql:// URL or a server's https:// URL.", field="url"
    )
