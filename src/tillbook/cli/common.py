"""What all commands share: the way to the ledger, and the options that people type."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tillbook.cli.output import print_json
from tillbook.client.sync_ledger import Ledger
from tillbook.db.urls import sqlite_path
from tillbook.errors import InvalidRequest, NotFound, TillbookError
from tillbook.money.amounts import usd

DEFAULT_DATABASE = "tillbook.db"
DEFAULT_CONFIG = Path("tillbook.toml")


@dataclass
class Target:
    database: str
    config: Path | None
    token: str | None
    is_config_named: bool = False
    """Whether `--config` was typed, rather than found in the folder or the environment."""

    def existing(self) -> str:
        """A mistyped path must not pass for an empty ledger."""
        path = sqlite_path(self.database)
        if path and not path.exists():
            raise NotFound(f"There is no ledger at {path}. `tillbook account create NAME` starts one.")
        return self.database


@contextmanager
def refusals_reported(as_json: bool) -> Iterator[None]:
    try:
        yield
    except TillbookError as error:
        if as_json:
            print_json({"error": error.as_dict()})
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def open_ledger(
    context: typer.Context, as_json: bool, *, create: bool = False, store_prices: bool = False
) -> Iterator[Ledger]:
    """Only a command that stores something which depends on prices should first store the file's new prices."""
    target: Target = context.obj
    with refusals_reported(as_json):
        url = target.database if create else target.existing()
        with Ledger(
            url, config=target.config, token=target.token, spool=False, background=False, store_prices=store_prices
        ) as ledger:
            yield ledger


def dollars(text: str | int) -> int:
    try:
        return usd(text)
    except InvalidRequest as error:
        raise typer.BadParameter(str(error)) from None


def positive_dollars(text: str) -> int:
    if (amount := dollars(text)) <= 0:
        raise typer.BadParameter("The amount must be above $0.00.")
    return amount


def credit_limit(text: str) -> int | Literal["unlimited"]:
    return "unlimited" if text.strip().lower() == "unlimited" else dollars(text)


def moment(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a time; write it like 2027-01-31T00:00Z.") from None
    if time.tzinfo is None:
        raise typer.BadParameter(f"{text!r} has no time zone; write it like {time:%Y-%m-%dT%H:%M}Z or with +01:00.")
    return time


def day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a day; write it like 2027-01-31.") from None


def day_option(help: str) -> Any:
    return typer.Option(parser=day, metavar="DAY", help=help)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"


def time_option(help: str) -> Any:
    return typer.Option(parser=moment, metavar="TIME", help=help)


NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
"""Lets `-5` be an amount rather than an option."""

AccountId = Annotated[str, typer.Argument(help="The account's id.")]
Dollars = Annotated[int, typer.Argument(parser=dollars, metavar="DOLLARS", help="Such as 25, $25.00 or 1,000.50.")]
SomeDollars = Annotated[
    int | None, typer.Argument(parser=positive_dollars, metavar="[DOLLARS]", help="All that there is, if omitted.")
]
Reason = Annotated[str, typer.Option(help="Why, for the journal.")]
Actor = Annotated[str, typer.Option(default_factory=login_name, show_default="your login", help="Who does this.")]
Key = Annotated[str | None, typer.Option("--idempotency-key", help="Makes the command safe to repeat.")]
ReturnUrl = Annotated[str | None, typer.Option(help="Where the customer goes afterwards.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, with amounts in micro-dollars.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")]
Apply = Annotated[bool, typer.Option("--apply", help="Book it. Without this, it is only shown.")]
