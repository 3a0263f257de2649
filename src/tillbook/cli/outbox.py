"""`tillbook outbox …`"""

from typing import Annotated, Literal

import typer

from tillbook.cli.common import Actor, Json, open_ledger
from tillbook.cli.output import print_list, print_result, when
from tillbook.money.amounts import format_usd
from tillbook.rules import errands
from tillbook.rules.outbox_records import EVENTS, Message

app = typer.Typer(no_args_is_help=True, help="See and mend settles, events and errands that are waiting.")

RowId = Annotated[str, typer.Argument(help="As `tillbook outbox list` shows it.")]


@app.command("list")
def list_rows(
    context: typer.Context,
    state: Annotated[Literal["pending", "dead", "done"] | None, typer.Option(case_sensitive=False)] = None,
    as_json: Json = False,
) -> None:
    """List the rows that are pending or dead."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.outbox(state=state),
            as_json,
            {
                "Row": lambda row: row.id,
                "Created": lambda row: when(row.created_at),
                "Account": lambda row: row.account,
                "What": _content,
                "State": lambda row: row.state,
                ">Attempts": lambda row: row.attempts,
                "Last error": lambda row: row.error,
            },
            "Nothing is there.",
        )


@app.command()
def retry(context: typer.Context, id: RowId, actor: Actor, as_json: Json = False) -> None:
    """Have a server or a worker try a row again now."""
    with open_ledger(context, as_json) as ledger:
        print_result(ledger.retry_outbox(id, actor=actor), as_json, f"{id} is pending again.")


@app.command()
def resolve(
    context: typer.Context,
    id: RowId,
    action: Annotated[Literal["charge", "release", "drop"], typer.Argument(case_sensitive=False)],
    actor: Actor,
    as_json: Json = False,
) -> None:
    """End a row: charge or release a settle, drop an event, or give up a dead errand."""
    with open_ledger(context, as_json) as ledger:
        row = ledger.resolve_outbox(id, action, actor=actor)
    done = {"charge": "Charged", "release": "Released", "drop": "Dropped"}[action]
    print_result(row, as_json, f"{done} the {_content(row)}.")


def _content(row: Message) -> str:
    if rail := errands.rail_of(row):
        return f"errand to {rail} for {row.body['about']}"
    if row.charge:
        return f"settle of {format_usd(row.charge.amount)}"
    return f"event {row.body['type']}" + ("" if row.destination == EVENTS else f" for {row.destination}")
