"""`tillbook restore …`"""

from datetime import datetime
from typing import Annotated

import typer

from tillbook.access.records.keys import Key
from tillbook.cli.common import Actor, Json, open_ledger, time_option
from tillbook.cli.output import Columns, print_list, print_result, when
from tillbook.payments.restores.report import Restore

app = typer.Typer(no_args_is_help=True, help="Bring a ledger up to date after it was restored from a backup.")

_KEY: Columns[Key] = {
    "Key or token": lambda key: key.id,
    "Account": lambda key: key.account,
    "Name": lambda key: key.name,
    "Role": lambda key: key.role,
    "Made": lambda key: when(key.created_at),
}


@app.command()
def status(context: typer.Context, as_json: Json = False) -> None:
    """Show the latest restore, and what waits for it. Exits with 1 while the ledger is behind a rail."""
    with open_ledger(context, as_json) as ledger:
        restore = ledger.last_restore()
        _print(restore, as_json)
        if restore.refills_waiting and not as_json:
            print("Auto-refill waits for:", ", ".join(restore.refills_waiting))
    raise typer.Exit(int(bool(restore.behind)))


@app.command()
def catch_up(
    context: typer.Context,
    restored_to: Annotated[
        datetime | None, time_option("When the copy was made, if it is a plain file or a disk's snapshot.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Book what the rails have done since the backup. Exits with 1 if one could not be read."""
    with open_ledger(context, as_json) as ledger:
        _print(restore := ledger.catch_up_with_rails(restored_to=restored_to), as_json)
    raise typer.Exit(int(bool(restore.behind)))


@app.command()
def confirm(
    context: typer.Context,
    rail: Annotated[str, typer.Argument(help="A rail that cannot be read.")],
    actor: Actor,
    as_json: Json = False,
) -> None:
    """Give your word that the ledger has all of a rail's refunds, disputes and payouts. Money then moves again."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.confirm_rail(rail, actor=actor), as_json)


@app.command()
def resume_refills(context: typer.Context, as_json: Json = False) -> None:
    """Let every auto-refill that waits go on. First end those that their customers had ended."""
    with open_ledger(context, as_json) as ledger:
        print_result(ledger.resume_refills(), as_json, "No auto-refill waits for the restore now.")


@app.command()
def keys(context: typer.Context, as_json: Json = False) -> None:
    """List the keys and tokens that came with the backup, and work."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.restored_keys(), as_json, _KEY, "No key or token that works came with a restore.")


def _print(restore: Restore, as_json: bool) -> None:
    print_result(restore, as_json, "\n".join(restore.lines()))
