"""SQL files, in one folder for each database. Those with the same number make one step, which is one format.

A released step is never edited.
"""

from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import groupby
from typing import Literal

from tillbook.db.migrations.model_names import ModelNameUpgrade, Query
from tillbook.errors import IncompatibleDatabase, TillbookError, Unavailable

Dialect = Literal["sqlite", "postgres"]

VERSION_TABLE = "tillbook_versions"


@cache
def _steps(dialect: Dialect) -> list[list[Traversable]]:
    scripts = sorted((file for file in (files(__name__) / dialect).iterdir() if file.name.endswith(".sql")), key=str)
    return [list(step) for _, step in groupby(scripts, key=lambda file: file.name.partition("_")[0])]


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
        script += "".join(f"{file.read_text('utf-8')}\n" for file in step)
        script += f"insert into {VERSION_TABLE} values ({number});\n"
    return script


async def mend_data(dialect: Dialect, version: int, query: Query) -> None:
    """Do what SQL alone cannot, after the pending script and in its transaction."""
    if version == 1:
        await ModelNameUpgrade(query, is_sqlite=dialect == "sqlite").mend()


def name_clash(error: Exception) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"Tillbook cannot create its tables here ({error}). Give it a database or a schema of its own."
    )
