"""Commands that work on the database itself: backup, copy, rebuild and trust-clock."""

import asyncio
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tillbook.cli.common import Json, Target, refusals_reported
from tillbook.cli.output import print_json, print_result, print_table, verdict
from tillbook.cli.progress import progress_bar
from tillbook.db.connect import database_at
from tillbook.db.urls import is_postgres, sqlite_path
from tillbook.errors import InvalidRequest
from tillbook.upkeep.audit import Audit

app = typer.Typer()


@app.command()
def backup(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A name that is not taken.")],
    as_json: Json = False,
) -> None:
    """Copy a live SQLite ledger to a new file, and check the copy."""
    from tillbook.upkeep.backup import back_up

    with refusals_reported(as_json), progress_bar("Backing up") as progress:
        source = _sqlite_file(context, "Back up PostgreSQL with its own tool: pg_dump --format=custom --file=FILE URL")
        audit = back_up(source, file.expanduser(), progress)
    print_result({"file": str(file), "audit": audit}, as_json, f"Backed up to {file}.")
    _end_with(audit, as_json)


@app.command()
def copy(
    context: typer.Context,
    url: Annotated[str, typer.Argument(help="The postgresql:// URL of an empty database or schema.")],
    as_json: Json = False,
) -> None:
    """Copy a SQLite ledger to PostgreSQL, all or nothing. Stop whatever writes to it first."""
    from tillbook.upkeep.copy import copy_to_postgres

    with refusals_reported(as_json), progress_bar("Copying") as progress:
        source = _sqlite_file(context, "The source, --database, must be SQLite. Move PostgreSQL with pg_dump.")
        if not is_postgres(url):
            raise InvalidRequest("The target must be a postgresql:// URL. `tillbook backup` copies to a file.")
        copied = asyncio.run(copy_to_postgres(source, url, progress))
    left_out = f" Left out, as not Tillbook's: {', '.join(copied.left_out)}." if copied.left_out else ""
    print_result(copied, as_json, f"Copied {sum(copied.rows.values()):,} rows.{left_out}")
    if copied.source_changed:
        typer.echo(
            f"Warning: {source} was written to during the copy, and those writes are not in the target. "
            "Before you switch, stop whatever writes to it, and copy again to an empty database.",
            err=True,
        )
    _end_with(copied.audit, as_json)
    raise typer.Exit(int(copied.source_changed))


@app.command()
def rebuild(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and keep none.")] = False,
    as_json: Json = False,
) -> None:
    """Set wrong counters right, from the journal, holds and charges. Safe beside live traffic."""
    from tillbook.upkeep import rebuild as counters

    changes: list[counters.Change] = []
    with refusals_reported(as_json):
        try:
            with progress_bar("Rebuilding") as progress:
                audit = asyncio.run(counters.rebuild(_database(context), changes.append, progress, dry_run=dry_run))
        finally:  # What was committed before a failure is shown too.
            print_table(
                () if as_json else changes,
                {
                    "Account": lambda change: change.account,
                    "Counter": lambda change: change.counter,
                    "Of": lambda change: change.item,
                    ">Before": lambda change: change.before,
                    ">After": lambda change: change.after,
                },
            )
    if as_json:
        print_json({"dry_run": dry_run, "changes": changes, "audit": audit})
    elif changes:
        print(f"Counters {'that would change' if dry_run else 'changed'}: {len(changes):,}. Amounts are micro-dollars.")
    else:
        print("No counter needs rebuilding.")
    _end_with(audit, as_json)


@app.command()
def trust_clock(context: typer.Context, as_json: Json = False) -> None:
    """Tell a ledger that doubts its clock that the clock is right. Whatever is due by that clock then expires."""
    from tillbook.db.clock import trust_the_clock

    async def trust(url: str) -> datetime:
        database = database_at(url)
        try:
            await database.migrate()
            return await trust_the_clock(database)
        finally:
            await database.close()

    with refusals_reported(as_json):
        now = asyncio.run(trust(_database(context)))
    print_result({"time": now}, as_json, f"The ledger follows its clock, which says {now:%F %T} UTC.")


def _database(context: typer.Context) -> str:
    target: Target = context.obj
    if not (is_postgres(target.database) or sqlite_path(target.database)):
        raise InvalidRequest("This command needs the database itself: give --database its file or postgresql:// URL.")
    return target.existing()


def _sqlite_file(context: typer.Context, on_postgres: str) -> Path:
    if path := sqlite_path(_database(context)):
        return path
    raise InvalidRequest(on_postgres)


def _end_with(audit: Audit | None, as_json: bool) -> None:
    if audit and not as_json:
        print(verdict(audit))
    if audit and not audit.ok:
        raise typer.Exit(1)
