"""`tillbook restore …`"""

from datetime import datetime
from typing import Annotated

import typer

from tillbook.access.records.keys import Key
from tillbook.cli.common import Actor, time_option
from tillbook.cli.output import Columns, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.payments.restores.report import Restore

app = Verbs("restore", "Bring a ledger up to date after it was restored from a backup.")

_KEY: Columns[Key] = {
    "Key or token": lambda key: key.id,
    "Account": lambda key: key.account,
    "Name": lambda key: key.name,
    "Role": lambda key: key.role,
    "Made": lambda key: when(key.created_at),
}


@app.verb()
def status(shell: Shell) -> None:
    """Show the latest restore, and what waits for it. Exits with 1 while the ledger is behind a rail."""
    restore = shell.ledger.last_restore()
    _print(shell, restore)
    if restore.refills_waiting and not shell.as_json:
        print("Auto-refill waits for:", ", ".join(restore.refills_waiting))
    raise typer.Exit(int(bool(restore.behind)))


@app.verb()
def catch_up(
    shell: Shell,
    restored_to: Annotated[
        datetime | None, time_option("When the copy was made, if it is a plain file or a disk's snapshot.")
    ] = None,
) -> None:
    """Book what the rails have done since the backup. Exits with 1 if one could not be read."""
    _print(shell, restore := shell.ledger.catch_up_with_rails(restored_to=restored_to))
    raise typer.Exit(int(bool(restore.behind)))


@app.verb()
def confirm(
    shell: Shell, rail: Annotated[str, typer.Argument(help="A rail that cannot be read.")], actor: Actor
) -> None:
    """Give your word that the ledger has all of a rail's refunds, disputes and payouts. Money then moves again."""
    _print(shell, shell.ledger.confirm_rail(rail, actor=actor))


@app.verb()
def resume_refills(shell: Shell) -> None:
    """Let every auto-refill that waits go on. First end those that their customers had ended."""
    shell.print_result(shell.ledger.resume_refills(), "No auto-refill waits for the restore now.")


@app.verb()
def keys(shell: Shell) -> None:
    """List the keys and tokens that came with the backup, and work."""
    shell.print_list(shell.ledger.restored_keys(), _KEY, "No key or token that works came with a restore.")


def _print(shell: Shell, restore: Restore) -> None:
    shell.print_result(restore, "\n".join(restore.lines()))
