"""What the engine and the read queries ask of a database."""

from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from tillbook.core.accounts.records import AccountState
from tillbook.db.migrations import VERSION_TABLE, Dialect, MendData, Query
from tillbook.db.table import Changes, Found, Keys, Record, Table
from tillbook.errors import Unavailable

PATIENCE = 10.0
"""Seconds that a command waits for a lock before it is answered with `unavailable`."""

Progress = Callable[[float], None]
"""A function that is told the fraction of the work that is done."""

SHARED_FACTS = f"""
    (select max(version) from {VERSION_TABLE}), (select max(number) from price_books),
    (select created_at from price_books order by number desc limit 1),
    exists (select 1 from budgets where account = ''), exists (select 1 from listings where kind = 'model'),
    (select until from books_closed order by until desc limit 1),
    (select cast(coalesce(sum(stamp), 0) as bigint) from rate_limits where account = ''),
    (select id from plan_revisions order by number desc limit 1)
"""
"""What a batch reads with its accounts: format, prices, any budgets or listings, closing, default limits and plans."""


class Retry(Exception):
    """The transaction did not commit, and the same work may succeed at once."""


class Clash(Retry):
    """A row with the same key exists. If another process has just written it, the next try will see it."""


class Rejected(Exception):
    """The database will not store something in the batch."""


class NoRoom(Unavailable):
    """A write failed because a disk or a quota is full."""


WORKER_DOWN = "A worker of the database is down. Retry shortly."


class PartlyDown(Unavailable):
    """One worker of a cluster is down. Work that does not need it, such as a part of the same batch, can go on."""


class DatabaseFault(Unavailable):
    """Nothing was stored, and only a person can end the cause. It is `Unavailable`, so that settles wait for that."""

    def __init__(self, message: str, **figures: object) -> None:
        super().__init__(message, **figures | {"retryable": False})


class Assumptions(NamedTuple):
    """What a batch took from the cache. Its changes are written only if all of that is still so."""

    present: Keys
    """Each key finds one row. If its look-up locks rows, nobody else has locked that one."""
    absent: Keys
    shared_facts: tuple[Any, ...]
    """The facts are empty if the batch has read them itself."""


STALE = "a cached record has changed"


class BatchWork(Protocol):
    """What a database needs of a batch: what to lock, what to load and what to write."""

    accounts: list[str]
    takes_locks: bool
    has_only_calls: bool
    budget_owner: str | None
    """The account whose budget the batch changes. Such a batch always waits for its locks."""
    locks_everything: bool
    assumed: Assumptions

    def cached_row(self, account: str, version: int) -> AccountState | None: ...

    def open(self, locked: Iterable[AccountState], shared_facts: Sequence[Any], busy: Collection[str] = ()) -> None: ...

    def needs(self) -> Keys:
        """Say what to load next. The answer is empty once the rules can run."""

    def load(self, found: Found) -> None:
        """Take all that the last needs found."""

    def run(self) -> Changes: ...

    def follow_ups(self) -> Sequence[tuple[str, Sequence[Any]]]:
        """Give the statements to run after the changes are written."""


class Writer(Protocol):
    """What commits batches: a database, or one worker of a cluster."""

    has_row_locks: bool
    """Row locks let the batches of different accounts commit side by side."""

    async def transact(self, batch: BatchWork, *, wait: bool) -> None:
        """Lock, load, run, write and commit. Without `wait`, accounts that are locked elsewhere are skipped."""

    async def write_if(self, assumed: Assumptions, changes: Changes) -> bool:
        """Check the assumptions, write and commit, in one step. Return `False` if nothing was stored."""


class Cluster(Protocol):
    """A ledger that Citus spreads over several workers."""

    def worker_of(self, account: str) -> Writer:
        """Return the worker that had the account lately. Any other would do, at a higher cost."""

    def tag_of(self, account: str) -> str:
        """Return how the ids of an account's calls and top-ups end."""

    async def accounts_tagged_in(self, id: str) -> list[str]: ...

    def is_down_for(self, account: str) -> bool: ...

    async def owners_within_reach(self, table: str, condition: str, *parameters: object) -> list[str]:
        """Return some accounts that have such a row, from the workers that are up. The condition names no table."""


class Database(Writer, Protocol):
    """A database. SQL is written once, with `$1` for parameters, and any method may raise `Unavailable`.

    `lanes.py` says which connections a query gets.
    """

    dialect: Dialect

    @property
    def cluster(self) -> Cluster | None:
        """Return the workers, if there are any. That is known once `migrate` has run."""

    async def migrate(self, mend_data: MendData) -> None:
        """Make the tables, or bring them to the newest format, in one transaction."""

    async def select(self, table: Table[Record], clause: str, *parameters: object) -> list[Record]: ...

    async def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Run a quick query. One that reads all of an account's calls belongs in `snapshot`."""

    async def insert(self, table: Table[Record], *records: Record) -> bool:
        """Store records that no account owns, and say whether any was new."""

    async def execute(self, sql: str, *parameters: object) -> int:
        """Run a statement, and return the number of rows that it changed."""

    async def snapshot(
        self, queries: Sequence[str], *parameters: object, progress: Progress | None = None, account: str | None = None
    ) -> list[list[tuple[Any, ...]]]:
        """Run long queries on one consistent view, in a lane that neither calls nor pages use.

        Give `account` if they read nothing but its rows and the rollups. A cluster then needs only that one's worker.
        """

    async def take_turn(self, table: str, work: Callable[[Query], Coroutine[Any, Any, bool]]) -> bool:
        """Run work in one short transaction, on one consistent view, while nobody else can write to `table`.

        The work may wait for nothing but its queries, and may be run twice.
        """

    async def time(self) -> datetime | None:
        """Return the time on the database's own clock, if it has one."""

    async def check_writable(self) -> None:
        """Raise `Unavailable` if the database has been set to take no writes. Nothing is written."""

    async def tidy(self) -> None:
        """Do the database's own occasional housekeeping."""

    async def shred(self) -> None:
        """Remove from the database's files what is left of rewritten rows, as far as that can be done beside calls."""

    async def close(self) -> None: ...


async def select_within_reach(
    database: Database, table: Table[Record], condition: str, *parameters: object, rest: str = ""
) -> list[Record]:
    """Select from all accounts or, in a worker's outage, from the others. Finding nothing then raises `PartlyDown`."""
    try:
        return await database.select(table, f"where {condition} {rest}", *parameters)
    except PartlyDown:
        assert database.cluster
        clause = f"where {'id' if table.name == 'accounts' else 'account'} = ${len(parameters) + 1} and {condition}"
        found: list[Record] = []
        for owner in await database.cluster.owners_within_reach(table.name, condition, *parameters):
            found += await database.select(table, f"{clause} {rest}", *parameters, owner)
        if found:
            return found
        raise


def counted(queries: Sequence[str], progress: Progress | None) -> Iterator[str]:
    for position, query in enumerate(queries):
        if progress:
            progress(position / len(queries))
        yield query
