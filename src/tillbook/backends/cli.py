"""`tillbook spool …`"""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tillbook.backends.spool import files
from tillbook.backends.spool.files import SpoolFiles
from tillbook.backends.spool.places import chosen
from tillbook.cli.common import Json, Target, refusals_reported
from tillbook.cli.output import counted, print_list, print_result, when
from tillbook.client.async_ledger import AsyncLedger
from tillbook.config import load_config
from tillbook.engine.command import Command
from tillbook.errors import InvalidRequest

app = typer.Typer(help="List and book the calls that wait on this machine for a ledger.")


class Waiting(msgspec.Struct):
    file: str
    written_at: datetime
    state: str
    operation: str | None = None
    account: str | None = None
    ledger: str | None = None


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_files(context, as_json)


@app.command("list")
def list_files(context: typer.Context, as_json: Json = False) -> None:
    """List the files, without opening the ledger. This is the default."""
    with refusals_reported(as_json):
        spool = _spool(context.obj)
    paths = sorted(spool.paths() | spool.paths("*.refused"))
    print_list(
        filter(None, (_described(path, spool.address) for path in paths)),
        as_json,
        {
            "Written": lambda row: when(row.written_at),
            "What": lambda row: row.operation,
            "Account": lambda row: row.account,
            "Ledger": lambda row: row.ledger,
            "State": lambda row: row.state,
            "File": lambda row: row.file,
        },
        "Nothing waits in a spool.",
    )


@app.command()
def book(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, dir_okay=False)],
    as_json: Json = False,
) -> None:
    """Book these files in this ledger, whichever ledger they name, and delete them."""
    target: Target = context.obj

    async def run() -> None:
        url = target.existing()
        async with AsyncLedger(url, token=target.token, spool=False, background=False) as ledger:
            for path in sorted(paths, key=lambda path: path.name):
                try:
                    command: Command[Any] = files.read(path).command
                except files.UNREADABLE as error:
                    raise InvalidRequest(f"{path} is not a whole file of a spool: {error}.") from None
                await ledger._backend.run(command)
                files.remove(path)

    with refusals_reported(as_json):
        asyncio.run(run())
    print_result({"booked": len(paths)}, as_json, f"Booked {counted(len(paths), 'file')}.")


def _spool(target: Target) -> SpoolFiles:
    return SpoolFiles(target.database, chosen(load_config(target.config).spool))


def _described(path: Path, address: str) -> Waiting | None:
    try:
        written_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        spooled = files.read(path)
    except FileNotFoundError:
        return None  # Another process has delivered it.
    except files.UNREADABLE:
        return Waiting(str(path), written_at, "unreadable")
    state = "waiting" if spooled.address in (address, None) else "for another URL"
    state, command = "refused" if path.suffix == ".refused" else state, spooled.command
    return Waiting(str(path), written_at, state, command.operation, command.account, spooled.ledger)
