"""`tillbook rates …`"""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import typer

from tillbook.cli.common import Json, open_ledger
from tillbook.cli.output import Columns, print_list
from tillbook.core.accounts.rules import OLDEST_RATE
from tillbook.money.currencies import format_rate
from tillbook.payments.records.payments import ExchangeRate

app = typer.Typer(no_args_is_help=True, help="Show and update exchange rates.")

_COLUMNS: Columns[ExchangeRate] = {
    "Currency": lambda rate: rate.currency,
    "Day": lambda rate: rate.day,
    "To the dollar": lambda rate: format_rate(rate.rate),
    "": lambda rate: "too old for top-ups" if _is_stale(rate) else None,
}
_NONE = "No rate is known; run `tillbook rates update`."


@app.command("list")
def list_rates(context: typer.Context, as_json: Json = False) -> None:
    """List the latest rate of each currency."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.rates(), as_json, _COLUMNS, _NONE)


@app.command()
def update(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help="The ECB's XML or CSV, or a CSV of date,currency,per_usd.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Store the rates of a file or, without one, of the configured source or the European Central Bank."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.update_rates(file), as_json, _COLUMNS, _NONE)


def _is_stale(rate: ExchangeRate) -> bool:
    return datetime.now(UTC).date() - date.fromisoformat(rate.day) > OLDEST_RATE
