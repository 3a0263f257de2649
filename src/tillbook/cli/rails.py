"""`tillbook rails …`"""

from typing import Annotated

import typer

from tillbook.cli.common import Json, open_ledger
from tillbook.cli.output import Columns, print_list, when
from tillbook.jobs.rail_reconciliation import RailReport

app = typer.Typer(no_args_is_help=True, help="Compare the ledger with the payment rails.")

_COLUMNS: Columns[RailReport] = {
    "Rail": lambda report: report.rail,
    "Since": lambda report: when(report.since),
    ">Read": lambda report: f"{report.read:,}",
}


@app.command()
def reconcile(
    context: typer.Context,
    rail: Annotated[str | None, typer.Argument(help="By default, every rail that is set up.")] = None,
    as_json: Json = False,
) -> None:
    """Book the payments, refunds, disputes and payouts that a rail has and the ledger lacks."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.reconcile_rails(rail), as_json, _COLUMNS, "No rail is set up.")
