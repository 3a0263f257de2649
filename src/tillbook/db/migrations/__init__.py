"""One SQL file for each format, in one folder for each database. A released file is never edited."""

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


@cache
def _steps(dialect: Dialect) -> list[Path]:
    steps = sorted((Path(__file__).parent / dialect).glob("[0-9]*.sql"))
    assert steps[-1].name.startswith(f"{len(steps):04}_"), "Each format has exactly one file."
    return steps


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
        script += f"{step.read_text('utf-8')}\ninsert into {VERSION_TABLE} values ({number});\n"
    return script


def name_clash(error: Exception) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"Tillbook cannot create its tables here ({error}). Give it a database or a schema of its own."
    )
