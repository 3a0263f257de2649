"""Numbered SQL files, one folder for each database. A released file is never edited."""

from importlib.resources import files
from typing import Literal

from tillbook.errors import IncompatibleDatabase

VERSION_TABLE = "tillbook_versions"


def pending(dialect: Literal["sqlite", "postgres"], version: int) -> str:
    """The script that takes a database from this version to the newest. Empty if there is nothing to do."""
    steps = sorted((f for f in (files(__name__) / dialect).iterdir() if f.name.endswith(".sql")), key=str)
    if version > len(steps):
        raise IncompatibleDatabase(
            f"This database has format {version}, from a newer release of Tillbook; this release knows formats "
            f"up to {len(steps)}. Nothing was changed. Upgrade Tillbook to open it."
        )
    script = "" if version else f"create table {VERSION_TABLE} (version integer primary key);\n"
    for number, step in enumerate(steps[version:], version + 1):
        script += f"{step.read_text('utf-8')}\ninsert into {VERSION_TABLE} values ({number});\n"
    return script


def name_clash(error: Exception) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"Tillbook cannot create its tables here ({error}). Give it a database or a schema of its own."
    )
