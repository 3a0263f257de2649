"""`tillbook rates …`"""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import typer

from tillbook.cli.output import Columns
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.accounts.rules import OLDEST_RATE
from tillbook.money.currencies import format_rate
from tillbook.payments.records.payments import ExchangeRate

app = Verbs("rates", "Show and update exchange rates.")

_COLUMNS: Columns[ExchangeRate] = {
    "Currency": lambda rate: rate.currency,
    "Day": lambda rate: rate.day,
    "To the dollar": lambda rate: format_rate(rate.rate),
    "": lambda rate: "too old for top-ups" if _is_stale(rate) else None,
}
_NONE = "No rate is known; run `tillbook rates update`."


@app.verb("list")
def list_rates(shell: Shell) -> None:
    """List the latest rate of each currency."""
    shell.print_list(shell.ledger.rates(), _COLUMNS, _NONE)


@app.verb()
def update(
    shell: Shell,
    file: Annotated[
        Path | None, typer.Argument(help="The ECB's XML or CSV, or a CSV of date,currency,per_usd.")
    ] = None,
) -> None:
    """Store the rates of a file or, without one, of the configured source or the European Central Bank."""
    shell.print_list(shell.ledger.update_rates(file), _COLUMNS, _NONE)


def _is_stale(rate: ExchangeRate) -> bool:
    return datetime.now(UTC).date() - date.fromisoformat(rate.day) > OLDEST_RATE
