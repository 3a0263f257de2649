"""Which table keeps which record, and how a batch finds and changes its rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, Generic, Literal, NamedTuple, TypeVar, get_type_hints

import msgspec
from msgspec.structs import astuple

from tillbook.db.columns import Column, Columns, Generated, Implied
from tillbook.db.records import NOT_STORED
from tillbook.errors import NotFound

Record = TypeVar("Record", bound=msgspec.Struct)

KEEP_THE_FIRST = "on conflict do nothing"

Key = tuple[object, ...]
Statement = tuple[str, tuple[object, ...]]
Need = tuple["Lookup[Any]", Key]
Needs = Iterable[Need]
"""What a batch must load before its rules can run."""

TABLES: dict[type, "Table[Any]"] = {}
"""The table of each kind of record. A second table for the same record reads it, or writes a part of it."""

Keys = dict["Lookup[Any]", list[Key]]

Verb = Literal["insert", "update", "delete"]
Found = list[tuple[Need, Any]]
"""Loaded records, each with the need that found it."""

Changes = dict[tuple["Table[Any]", Verb], list[msgspec.Struct]]
"""Records by their table, and by what becomes of them."""


class Kept(NamedTuple):
    """Records that the cache keeps with their account. Whoever changes one must replace the account's version."""

    when: Callable[[Any], bool] = lambda record: True
    only_while: str = ""
    """SQL that each commit checks, for a record that can change with no new version."""


class _Writes(dict[Verb, Columns]):
    """The columns that each verb writes. They are made on first use, since a process writes to few tables."""

    def __init__(self, make: Callable[[Verb], Columns]) -> None:
        self._make = make

    def __missing__(self, verb: Verb) -> Columns:
        return self.setdefault(verb, self._make(verb))


class Table(Generic[Record]):
    """Where one kind of record is stored, and how a batch loads it.

    `key` and `changing` list the primary key's columns and those that an update writes. An update that changes only
    the columns in `changing_often` writes only those. A loaded account finds its records by `loaded_by`, which by
    default is the key without the account. The records of a shared table belong to the whole batch instead. `find`,
    `sums`, `is_locked` and `first` change the look-up `by_key`, as `Lookup` describes them.

    `cache` says how a batch with no locks knows the records. They are `Kept`, or else its commit checks all columns of
    those that it used (`"compared"`), or checks that there was none to find (`"absent"`).
    """

    def __init__(
        self,
        name: str,
        record: type[Record],
        key: str,
        *,
        changing: str = "",
        changing_often: str = "",
        on_conflict: str = "",
        loaded_by: str = "",
        is_shared: bool = False,
        missing: str = "There is no record {!r}.",
        find: str = "",
        sums: str = "",
        is_locked: bool = False,
        first: str = "",
        cache: Kept | Literal["compared", "absent"] | None = None,
        implied: Implied | None = None,
        generated: Generated | None = None,
    ) -> None:
        self.generated = generated
        self.name, self.record, self.on_conflict, self.is_shared = name, record, on_conflict, is_shared
        self.key, self.changing, self._missing = key.split(), f"{changing_often} {changing}".split(), missing
        hints = get_type_hints(record)
        columns = {f: Column.of(f, hints[f]) for f in record.__struct_fields__ if f not in NOT_STORED}
        written: dict[Verb, Iterable[str]] = {
            "insert": columns,
            "update": (*self.changing, *self.key),
            "delete": self.key,
        }
        self.postgres_writes = _Writes(
            lambda verb: Columns(record, (columns[name] for name in written[verb]), implied, keeps_its_layout=True)
        )
        self.sqlite_writes = _Writes(
            lambda verb: Columns(record, (columns[name].for_sqlite() for name in written[verb]), implied)
        )
        self.postgres = self.postgres_writes["insert"]
        self._fixed = [name for name in columns if name not in self.changing]
        self._fixed_values = itemgetter(*map(record.__struct_fields__.index, self._fixed))

        own_key = loaded_by.split() or [name for name in self.key if name != "account"] or self.key
        self.key_of: Callable[[Any], Any] = attrgetter(*own_key)
        wanted = own_key if is_shared or "account" not in columns else ["account", *own_key]
        find = find or " and ".join(f't."{name}" = k{position}' for position, name in enumerate(wanted))
        key_types = [columns[name].sql_type for name in wanted]
        self.by_key = self.where(
            find, *key_types, sums=sums, is_locked=is_locked, first=first, is_seldom_found=cache == "absent"
        )
        self.whole_key_of: Callable[[Any], Key] = attrgetter(*wanted)
        """The function gives the key by which `by_key` finds a record, if that has several parts."""
        self.cached_if = cache.when if isinstance(cache, Kept) else None
        cached_while = cache.only_while if isinstance(cache, Kept) else ""
        self.as_cached = self.where(f"{find} and {cached_while}", *key_types, is_locked=True) if cached_while else None
        same = " and ".join(f't."{name}" = k{position}' for position, name in enumerate(columns))
        self.as_compared = self.where(same, *self.postgres.types.values()) if cache == "compared" else None
        self.values_of: Callable[[Any], Key] = attrgetter(*columns)
        TABLES.setdefault(record, self)
        self._narrow = Table(name, record, key, changing=changing_often) if changing_often else None

    @property
    def sqlite(self) -> Columns:
        return self.sqlite_writes["insert"]

    def where(
        self,
        condition: str,
        *key_types: str,
        sums: str = "",
        is_locked: bool = False,
        first: str = "",
        top: str = "",
        is_seldom_found: bool = False,
        only_if: str = "",
    ) -> "Lookup[Record]":
        columns = sums or self.postgres.sql
        return Lookup(self, condition, key_types, columns, is_locked, first, top, is_seldom_found, only_if)

    def missing(self, id: str) -> NotFound:
        return NotFound(self._missing.format(id))

    def for_update(self, before: Record, after: Record) -> "Table[Record]":
        """Return the table that writes this change. One that no update writes is refused, as it would be lost."""
        old, new = astuple(before), astuple(after)
        if (narrow := self._narrow) and narrow._fixed_values(old) == narrow._fixed_values(new):
            return narrow
        if self._fixed_values(old) != self._fixed_values(new):
            names = ", ".join(name for name in self._fixed if getattr(before, name) != getattr(after, name))
            raise AssertionError(f"A rule changed {names} in {self.name}, which is not declared as changing.")
        return self


@dataclass(frozen=True, eq=False, slots=True)
class Lookup(Generic[Record]):
    """A query that a rule can ask for. Calling it with a key gives the need that loads its records."""

    table: Table[Record]
    condition: str
    """SQL on the row `t`, with `k0`, `k1` and `k2` for the key's parts.

    A condition has `account || ''` where the planner must not walk the index of all of an account's rows.
    """
    key_types: tuple[str, ...]
    columns: str
    """The table's own columns, or sums over all the rows that one key finds."""
    is_locked: bool
    """PostgreSQL locks the rows. A hold's lock orders a stored settle against a release or an expiry."""
    first: str
    """SQL that PostgreSQL runs before the look-up, to take a wider lock."""
    top: str
    """An `order by`, a `limit` or both, which apply to each key's rows."""
    is_seldom_found: bool
    """A batch that runs from the cache takes it that there is nothing to find, and its commit checks that."""
    only_if: str
    """Where `condition` reads all accounts, this may name a row of one account without which it finds nothing.

    Citus looks for that row first, which usually spares the other workers.
    """

    def __call__(self, *key: object) -> Need:
        return self, key


def write_order(change: tuple[Table[Any], Verb]) -> tuple[str, Verb]:
    """Every process writes tables in the same order, so that the rows which they share cannot deadlock."""
    return change[0].name, change[1]


def sums_of_amounts(*conditions: str) -> str:
    return ", ".join(f"cast(coalesce(sum(amount) filter (where {where}), 0) as bigint)" for where in conditions)
