"""The `tillbook` command."""

from pathlib import Path
from typing import Annotated

import typer

from tillbook.cli import accounts, credit, prices, record, reports, reviews
from tillbook.cli.common import DEFAULT_DATABASE, Target

DEFAULT_CONFIG = Path("tillbook.toml")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(accounts.app, name="account")
for commands in (credit.app, reports.app, record.app, prices.app):
    app.add_typer(commands)
app.add_typer(reviews.app, name="review")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tillbook {version('tillbook')}")
        raise typer.Exit


@app.callback()
def main(
    context: typer.Context,
    database: Annotated[
        str, typer.Option(envvar="TILLBOOK_DATABASE", metavar="URL", help="A SQLite file or a postgresql:// URL.")
    ] = DEFAULT_DATABASE,
    config: Annotated[
        Path | None,
        typer.Option(envvar="TILLBOOK_CONFIG", metavar="FILE", help="By default tillbook.toml, if present."),
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Prepaid billing for AI calls. Amounts are typed and shown in dollars."""
    context.obj = Target(database, config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None))
