"""Numbered SQL files, one folder for each database. A released file is never edited."""

from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal

from tillbook.errors import IncompatibleDatabase, TillbookError, Unavailable

Dialect = Literal["sqlite", "postgres"]

VERSION_TABLE = "tillbook_versions"


@cache
def _steps(dialect: Dialect) -> list[Traversable]:
    return sorted((file for file in (files(__name__) / dialect).iterdir() if file.name.endswith(".sql")), key=str)


def refuse_newer(version: int, refusal: type[TillbookError] = Unavailable) -> None:
    """To a process that is running already, it is an outage: its settles must wait for the process that replaces it."""
    if version > (known := len(_steps("sqlite"))):
        raise refusal(
            f"This database has format {version}, from a newer release of Tillbook; this release knows formats "
            f"up to {known}. Nothing was changed. Upgrade Tillbook to use it."
        )


def pending(dialect: Dialect, version: int) -> str:
    """The script that takes a database from this version to the newest. Empty if there is nothing to do."""
    refuse_newer(version, IncompatibleDatabase)
    script = "" if version else f"create table {VERSION_TABLE} (version integer primary key);\n"
    for number, step in enumerate(_steps(dialect)[version:], version + 1):
        script += f"{step.read_text('utf-8')}\ninsert into {VERSION_TABLE} values ({number});\n"
    return script


def name_clash(error: Exception) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"Tillbook cannot create its tables here ({error}). Give it a database or a schema of its own."
    )
