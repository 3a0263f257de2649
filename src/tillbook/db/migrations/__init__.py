"""One SQL file for each format, which serves both databases. A released file is never edited.

Tables are written with PostgreSQL's types. The comment `-- postgres only` or `-- sqlite only` marks the line that it
ends or, if it stands alone, the next statement. Format 1 has a whole file in a folder for each database instead.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from tillbook.errors import IncompatibleDatabase, TillbookError, Unavailable

Dialect = Literal["sqlite", "postgres"]
Query = Callable[..., Awaitable[Sequence[Any]]]
"""A function that runs one statement with its parameters, and returns the rows."""
MendData = Callable[[Dialect, int, Query], Coroutine[Any, Any, None]]
"""A function that does what SQL alone cannot. It gets the earlier format, and runs in the migration's transaction."""

VERSION_TABLE = "tillbook_versions"
_FOLDER = Path(__file__).parent
_IN_TABLES: dict[Dialect, dict[str, str]] = {
    "postgres": {"without rowid": ""},
    "sqlite": {
        'text collate "C"': "text",
        "json": "text",
        "bigint": "integer",
        "timestamptz": "integer",
        "boolean": "integer",
        "default false;": "default 0;",
    },
}
"""The words of `create table` and `alter table` that a database spells in another way."""

log = logging.getLogger("tillbook")


@cache
def _steps(dialect: Dialect) -> list[Path]:
    steps = [_FOLDER / dialect / "0001_ledger.sql", *sorted(_FOLDER.glob("[0-9]*.sql"))]
    assert steps[-1].name.startswith(f"{len(steps):04}_"), "Each format has exactly one file."
    return steps


def translate(sql: str, dialect: Dialect) -> str:
    """Return a migration as one database runs it."""
    other = "sqlite" if dialect == "postgres" else "postgres"
    sql = re.sub(rf"(?m)^-- {other} only\n[^;]*;\n|^.+ -- {other} only\n", "", sql)
    for table in re.findall(r"(?m)^(?:create|alter) table [^;]*;", sql):
        respelled = table
        for words, own_words in _IN_TABLES[dialect].items():
            respelled = re.sub(rf"\b{words}(?!\w)", own_words, respelled)
        sql = sql.replace(table, respelled)
    return sql


def refuse_newer(version: int, refusal: type[TillbookError] = Unavailable) -> None:
    """Refuse a format of a later release. A running process sees an outage, so its settles wait for its successor."""
    if version > (known := len(_steps("sqlite"))):
        raise refusal(
            f"This database has format {version}, from a newer release of Tillbook; this release knows formats "
            f"up to {known}. Nothing was changed. Upgrade Tillbook to use it."
        )


def pending(dialect: Dialect, version: int) -> str:
    """Return the script that takes a database from this format to the newest. It is empty if none is needed."""
    refuse_newer(version, IncompatibleDatabase)
    script = "" if version else f"create table {VERSION_TABLE} (version integer primary key);\n"
    for number, step in enumerate(_steps(dialect)[version:], version + 1):
        script += f"{translate(step.read_text('utf-8'), dialect)}\ninsert into {VERSION_TABLE} values ({number});\n"
    return script


def announce(version: int) -> None:
    """Say why a ledger of an earlier format does not open at once. A person might otherwise kill the process."""
    if 0 < version < (newest := len(_steps("sqlite"))):
        log.warning("The ledger is being upgraded from format %d to %d. A large one takes minutes.", version, newest)


def name_clash(error: Exception) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"Tillbook cannot create its tables here ({error}). Give it a database or a schema of its own."
    )
