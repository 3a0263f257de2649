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
from tillbook.cli.output import counted, when
from tillbook.cli.shell import Shell, Target, Verbs
from tillbook.client.async_ledger import AsyncLedger
from tillbook.config import load_config
from tillbook.engine import Command
from tillbook.errors import InvalidRequest

app = Verbs("spool", "List and book the calls that wait on this machine for a ledger.")


class Waiting(msgspec.Struct):
    file: str
    written_at: datetime
    state: str
    operation: str | None = None
    account: str | None = None
    ledger: str | None = None


@app.default
@app.verb("list")
def list_files(shell: Shell) -> None:
    """List the files, without opening the ledger. This is the default."""
    spool = _spool(shell.target)
    paths = sorted(spool.paths() | spool.paths("*.refused"))
    shell.print_list(
        filter(None, (_described(path, spool.address) for path in paths)),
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


@app.verb()
def book(
    shell: Shell, paths: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, dir_okay=False)]
) -> None:
    """Book these files in this ledger, whichever ledger they name, and delete them."""
    target = shell.target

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

    asyncio.run(run())
    shell.print_result({"booked": len(paths)}, f"Booked {counted(len(paths), 'file')}.")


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
