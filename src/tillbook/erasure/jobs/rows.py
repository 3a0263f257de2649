"""Rewriting the rows of one table, a page at a time. No counter depends on them, so no account is locked."""

import json
from collections import defaultdict
from collections.abc import Sequence

from tillbook.core.calls.records.response_ids import has_any_response_id
from tillbook.db.columns import to_json
from tillbook.db.database import Database
from tillbook.db.parameters import places
from tillbook.erasure.columns import Swept
from tillbook.erasure.records import WHOLE_ACCOUNT, Erasure
from tillbook.erasure.rules.documents import Document, clues, erased, names_the_user, parts_of

ROWS_PER_PAGE = 250

Row = dict[str, str | None]
Cursor = tuple[str, ...]

_OF_THE_USER = {
    "call": """select substr(id, 5) from charges where id in ({chg_}) and "user" = $2 and account || '' = $1
        union select substr(id, 6) from holds where id in ({hold_}) and "user" = $2 and account || '' = $1""",
    "limit": """select id from budgets where account = $1 and id in ({0}) and $2 <> ''
        union select id from rate_limits where account = $1 and id in ({0})
        union select arguments ->> 'id' from changes where account = $1 and arguments ->> 'id' in ({0})""",
    "run": """select distinct run from charges where account = $1 and run in ({0}) and $2 <> ''""",
    "response": """select provider_request_id from charges
        where {is_named} and account || '' = $1 and $2 in ('', "user")""",
    "request": """select request_id from charges
        where request_id in ({0}) and account || '' = $1 and $2 in ('', "user")""",
}
"""The queries that say which clues belong to a user whose calls have been renamed."""


class Rewriter:
    def __init__(self, database: Database, erasure: Erasure, swept: Swept) -> None:
        self._database, self._swept = database, swept
        self._names, self._key_ids = erasure.names, frozenset(erasure.key_ids)
        self._key, self._json = swept.key.split(), swept.json.split()
        self._columns = list(dict.fromkeys([*self._key, *swept.text.split(), *self._json, *swept.read.split()]))
        owner = "account" if swept.is_on_workers and database.cluster else swept.leads
        self._owned = f"{owner} = $1" if owner else "$1 <> ''"

    async def page(self, after: Cursor) -> Cursor | None:
        """Rewrite the page after a key, and return its last key or `None` at the end."""
        swept, key = self._swept, ", ".join(self._key)
        values = [self._names.account, *(after or [""] * len(self._key))]
        where = f"{self._owned} and ({key}) > ({places(len(self._key), 2)})"
        last = f"select {key} from {swept.table} where {where} order by {key} limit 1 offset {ROWS_PER_PAGE - 1}"
        if end := next(iter(await self._database.rows(last, *values)), None):
            where += f" and ({key}) <= ({places(len(end), len(values) + 1)})"
        columns = ", ".join(f'cast("{column}" as text)' for column in self._columns)
        sql = f"select {columns} from {swept.table} where {where} and {swept.only}"
        while True:  # A row that changed after it was read is not written, and so is read again.
            found = await self._database.rows(sql, *values, *(end or ()))
            changes = await self._changes([dict(zip(self._columns, row, strict=True)) for row in found])
            if not changes or await self._write(changes) == len(changes):
                return end

    async def _changes(self, rows: list[Row]) -> list[tuple[Row, Row]]:
        documents = [self._parsed(row) for row in rows]
        changes = []
        for row, old, new in zip(rows, documents, await self._erased(documents), strict=True):
            if new != old:
                changed = {name: value for name, value in new.items() if value != old[name]}
                encoded = {name: to_json(value) for name, value in changed.items() if isinstance(value, dict | list)}
                changes.append((row, row | changed | encoded))
        return changes

    def _parsed(self, row: Row) -> Document:
        """Parse the JSON, including a receipt's target, which is text that may be an object."""
        return {
            name: json.loads(text) if text and (name in self._json or (name == "target" and text[0] == "{")) else text
            for name, text in row.items()
        }

    async def _erased(self, documents: list[Document]) -> list[Document]:
        names = self._names
        if self._swept.table == "runs":
            return [await self._without_findings(run) for run in documents]
        if names.subject == WHOLE_ACCOUNT and not self._swept.is_shared:
            return [erased(document, names) for document in documents]
        return await self._erased_if_theirs(documents)

    async def _without_findings(self, run: Document) -> Document:
        """Erase a run's findings one by one, since they are about many accounts."""
        new = json.loads(to_json(run))
        findings = [part for part in parts_of(new) if "about" in part and "outcome" in part]
        for finding, renamed in zip(findings, await self._erased_if_theirs(findings), strict=True):
            finding.update(renamed)
        return dict(new)

    async def _erased_if_theirs(self, documents: list[Document]) -> list[Document]:
        names = self._names
        mentioned = [set() if self._is_named(each) else set(clues(each, names)) for each in documents]
        theirs = await self._theirs(set().union(*mentioned))
        return [
            erased(document, names) if self._is_named(document) or own & theirs else document
            for document, own in zip(documents, mentioned, strict=True)
        ]

    def _is_named(self, document: Document) -> bool:
        if self._names.subject == WHOLE_ACCOUNT:
            return document.get("account") == self._names.account
        return names_the_user(document, self._names, self._key_ids)

    async def _theirs(self, mentioned: set[tuple[str, str]]) -> set[tuple[str, str]]:
        by_kind = defaultdict(list)
        for kind, value in mentioned:
            by_kind[kind].append(value)
        theirs: set[tuple[str, str]] = set()
        for kind, values in by_kind.items():
            listed = places(len(values), 3)
            calls = {prefix: listed.replace("$", f"'{prefix}' || $") for prefix in ("chg_", "hold_")}
            is_named, given = has_any_response_id(values, 3) if kind == "response" else ("", values)
            sql = _OF_THE_USER[kind].format(listed, is_named=is_named, **calls)
            rows = await self._database.rows(sql, self._names.account, self._names.subject, *given)
            theirs.update((kind, value) for (value,) in rows)
        return theirs

    async def _write(self, changes: Sequence[tuple[Row, Row]]) -> int:
        """Write in one statement the rows that are still as they were read, and return their number."""
        table = self._swept.table
        changed = [name for name in self._columns if any(old[name] != new[name] for old, new in changes)]
        checked = list(dict.fromkeys([*self._key, *changed]))
        if set(changed) & set(self._key):
            await self._drop_twins(changes)
        width = len(checked) + len(changed)
        rows = ", ".join(f"({places(width, 2 + width * number)})" for number in range(len(changes)))
        values = [text for old, new in changes for text in (*map(old.get, checked), *map(new.get, changed))]
        cast = {name: "::json" * (name in self._json and self._database.has_row_locks) for name in changed}
        sets = ", ".join(f'"{name}" = v.column{n}{cast[name]}' for n, name in enumerate(changed, len(checked) + 1))
        same = " and ".join(
            f't."{name}" = v.column{n}'
            if name in self._key
            else f"""coalesce(cast(t."{name}" as text), '') = coalesce(v.column{n}, '')"""
            for n, name in enumerate(checked, 1)
        )
        sql = f"update {table} as t set {sets} from (values {rows}) as v where {self._owned} and {same}"
        return await self._database.execute(sql, self._names.account, *values)

    async def _drop_twins(self, changes: Sequence[tuple[Row, Row]]) -> None:
        """Delete the receipts of corrections that were repeated during the erasure, and so exist in both forms."""
        key = "scope = $1 and operation = 'corrected_response' and key ="
        for old, new in changes:
            if old.get("operation") == "corrected_response":
                sql = f"delete from receipts where {key} $2 and exists (select 1 from receipts where {key} $3)"
                await self._database.execute(sql, self._names.account, old["key"], new["key"])
