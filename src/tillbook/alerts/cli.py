"""`tillbook outbox …`"""

from typing import Annotated, Literal

import typer

from tillbook.alerts.operations import Ending
from tillbook.cli.common import Actor, Json, open_ledger
from tillbook.cli.output import print_list, print_result, when
from tillbook.core.outbox.records import EVENTS, Message, rail_of
from tillbook.money.amounts import format_usd

app = typer.Typer(no_args_is_help=True, help="See and mend settles, events and errands that are waiting.")

_DONE = {"charge": "Charged", "release": "Released", "drop": "Dropped"}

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
    action: Annotated[Ending, typer.Argument(case_sensitive=False)],
    actor: Actor,
    as_json: Json = False,
) -> None:
    """End a row: charge or release a settle, or drop an event or a dead errand.

    An errand's rail is asked first. Where it cannot say, made or not_made gives your own word.
    """
    with open_ledger(context, as_json) as ledger:
        row = ledger.resolve_outbox(id, action, actor=actor)
    if row.state == "pending":
        done = f"{rail_of(row)} has {row.body['about']}, so that is booked, and Tillbook goes on following it."
    elif action in ("made", "not_made"):
        done = f"Ended the {_content(row)}. If the rail later says otherwise, the rail is believed."
    else:
        done = f"{_DONE[action]} the {_content(row)}."
    print_result(row, as_json, done)


def _content(row: Message) -> str:
    if rail := rail_of(row):
        return f"errand to {rail} for {row.body['about']}"
    if row.charge:
        return f"settle of {format_usd(row.charge.amount)}"
    return f"event {row.body['type']}" + ("" if row.destination == EVENTS else f" for {row.destination}")
