"""Running a check's own SQL on a slice of the ledger, by putting queries in place of the tables that it names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tillbook.core.calls.rollups.layout import rollups_of
from tillbook.db.columns import to_json
from tillbook.db.database import Database
from tillbook.upkeep.audit import MAX_PROBLEMS_PER_CHECK, limited, sentence
from tillbook.upkeep.rollup_sql import FENCE, rollups_on_workers

ROWS_AT_ONCE = 20_000
"""The entries or calls that one snapshot checks."""

Row = tuple[Any, ...]
Slice = Mapping[str, str]
"""The query that stands in for each table or view."""

_SAME_ACCOUNT = "= k.account"


def as_json(rows: Iterable[Sequence[object]]) -> str:
    return to_json(list(rows))


class Sql:
    """The pieces of a slice that the databases spell differently."""

    def __init__(self, database: Database) -> None:
        self._is_postgres = database.dialect == "postgres"
        self.is_cluster = database.cluster is not None
        # Citus leaves a union to its workers only if each table in it is read with the account in the same place.
        self._every = "account as placed_by, *" if self.is_cluster else "*"
        self.rollups_of = rollups_on_workers if self.is_cluster else rollups_of

    def given(self, **columns: str) -> str:
        """Return a query for the rows in the parameter `$1`, which `as_json` makes. Each column is given its type."""
        values = ", ".join(f"cast(value ->> {n} as {kind}) as {name}" for n, (name, kind) in enumerate(columns.items()))
        rows = "json_array_elements(cast($1 as text)::json)" if self._is_postgres else "json_each($1)"
        return f"select {values} from {rows}"

    def rows_of(self, table: str, condition: str) -> str:
        return f"select {self._every} from {table} where {condition}"

    def each(self, keys: str, table: str, condition: str, columns: str = "t.*") -> str:
        """Return a query that looks up rows `t` for each row `k` of `keys`. No planner can make a scan of it."""
        if not self._is_postgres:
            return f"select {columns} from ({keys}) as k cross join {table} as t where {condition}"
        # The fences have each side planned alone. Beside a disabled nested loop, any scan would look cheap.
        fence = FENCE if self.is_cluster else "offset 0"
        # Keys stay on their worker if their rows are there too. An offset has Citus send them to all workers.
        after_keys, every = (fence, self._every) if _SAME_ACCOUNT in condition else ("offset 0", "*")
        found = f"lateral (select {every} from {table} as t where {condition} {fence}) as t"
        return f"select {columns} from (select * from ({keys}) as keys {after_keys}) as k cross join {found}"

    def own(self, condition: str) -> str:
        """Add to a condition on an id that `t` and `k` have one account, which only Citus needs to know."""
        return f"{condition} and t.account || '' {_SAME_ACCOUNT}" if self.is_cluster else condition

    def on_slice(self, sql: str, tables: Slice) -> str:
        """Return a query that reads the slice where `sql` names a table without quotes."""
        named = re.compile(rf"""(?<![\w'".])({"|".join(tables)})\b""")
        how = "not materialized" if self.is_cluster else ""  # Or Citus would gather the slice on the coordinator.
        parts = ", ".join(f"part_of_{name} as {how} ({tables[name]})" for name in sorted(set(named.findall(sql))))
        sliced = named.sub(r"part_of_\1", sql)
        return f"with {parts} select * from ({sliced}) as found" if parts else sql

    def checks_on(self, tables: Slice, checks: Mapping[str, str]) -> dict[str, str]:
        return {message: self.on_slice(sql, tables) for message, sql in checks.items()}

    def occurred(self, since: int | str, until: int | str) -> str:
        """Return the condition for the calls between two times, in seconds since 1970."""
        time = "to_timestamp({})" if self._is_postgres else "{} * 1000000"
        return f"occurred_at >= {time.format(since)} and occurred_at < {time.format(until)}"

    def seconds(self, time: str) -> str:
        return f"cast(extract(epoch from {time}) as bigint)" if self._is_postgres else f"{time} / 1000000"


class Findings:
    """The problems of one run."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sentences: dict[str, dict[str, None]] = {}

    @property
    def problems(self) -> list[str]:
        return [each for of_check in self._sentences.values() for each in of_check]

    async def check(self, checks: Mapping[str, str], *parameters: object) -> list[list[Row]]:
        """Run checks on one snapshot, and note their problems. Return each one's rows."""
        found = await self._database.snapshot(limited(checks.values()), *parameters)
        self.note(checks, found)
        return found

    def note(self, messages: Iterable[str], found: Iterable[Sequence[Row]]) -> None:
        for message, rows in zip(messages, found, strict=True):
            self.add(message, (sentence(message, row) for row in rows))

    def add(self, check: str, sentences: Iterable[str]) -> None:
        known = self._sentences.setdefault(check, {})
        for each in sentences:
            if len(known) < MAX_PROBLEMS_PER_CHECK:
                known[each] = None


def suspects(found: Sequence[Sequence[Row]], accounts: Iterable[str]) -> set[str]:
    """Return those of the accounts that have a problem, or may have one past the limit of a check's rows."""
    if any(len(rows) == MAX_PROBLEMS_PER_CHECK for rows in found):
        return set(accounts)
    return {row[0] for rows in found for row in rows} & set(accounts)
