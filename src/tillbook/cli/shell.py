"""What every verb shares: the way to the ledger, `--json`, and how a refusal is reported."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import typer

from tillbook.cli.common import login_name
from tillbook.cli.output import Columns, print_json, print_table
from tillbook.client.sync_ledger import Ledger
from tillbook.config import load_config
from tillbook.db.urls import sqlite_path
from tillbook.engine.public import public
from tillbook.errors import NotFound, TillbookError

T = TypeVar("T")
Verb = TypeVar("Verb", bound=Callable[..., None])

DEFAULT_DATABASE = "tillbook.db"
DEFAULT_CONFIG = Path("tillbook.toml")
_Json = Annotated[bool, typer.Option("--json", help="Print JSON, with amounts in micro-dollars.")]


@dataclass
class Target:
    """The ledger that the options before the verb name."""

    database: str
    config: Path | None
    token: str | None
    is_config_named: bool = False
    """True if `--config` was typed, rather than found in the folder or the environment."""

    def existing(self) -> str:
        """Return the database's URL. A missing file is refused, so a mistyped path cannot pass for an empty ledger."""
        path = sqlite_path(self.database)
        if path and not path.exists():
            raise NotFound(f"There is no ledger at {path}. `tillbook account create NAME` starts one.")
        return self.database


@dataclass
class Shell:
    """A single run of a verb. Whatever is put on `cleanup` is closed when the verb ends."""

    target: Target
    as_json: bool
    cleanup: ExitStack

    @cached_property
    def ledger(self) -> Ledger:
        """The ledger, opened at its first use, so that a verb can check its arguments before that."""
        return self.open()

    @cached_property
    def zone(self) -> ZoneInfo:
        """The time zone of typed days: the one in the user's own configuration, or else the ledger's."""
        return ZoneInfo(self.own_timezone or self.ledger.timezone())

    @property
    def own_timezone(self) -> str | None:
        """The time zone in the user's own configuration, if it names one."""
        return load_config(self.target.config).timezone

    def open(self, *, create: bool = False, store_prices: bool = False) -> Ledger:
        """Open the ledger. `store_prices` is for a verb that stores something which depends on the file's prices."""
        target = self.target
        url = target.database if create else target.existing()
        ledger = Ledger(
            url,
            config=target.config,
            token=target.token,
            actor=login_name(),
            spool=False,
            background=False,
            store_prices=store_prices,
        )
        return self.cleanup.enter_context(ledger)

    def print_result(self, result: T, text: str | Callable[[T], object]) -> None:
        """Print the result as JSON if that was asked for. Otherwise print the text, or call the function that does."""
        if self.as_json:
            print_json(result)
        elif isinstance(text, str):
            print(text)
        else:
            text(result)

    def print_list(self, records: Iterable[T], columns: Columns[T], if_empty: str) -> None:
        """Print a list of any length in constant memory, as JSON or as a table."""
        if self.as_json:
            sys.stdout.write("[")
            for position, record in enumerate(records):
                sys.stdout.write(("," if position else "") + "\n" + msgspec.json.encode(public(record)).decode())
            print("\n]")
        elif not print_table(records, columns):
            print(if_empty)


class Verbs(typer.Typer):
    """A domain's verbs. They form a group such as `tillbook key …` if they have a name, and are top-level if not."""

    def __init__(self, name: str | None = None, help: str | None = None) -> None:
        super().__init__(name=name, help=help, no_args_is_help=True)

    def verb(
        self, name: str | None = None, *, help: str | None = None, has_json: bool = True, has_amount: bool = False
    ) -> Callable[[Verb], Verb]:
        """Declare a verb, which takes a `Shell` first. With `has_amount`, `-5` is read as an amount, not an option."""

        def declare(function: Verb) -> Verb:
            settings = {"ignore_unknown_options": has_amount}
            self.command(name, help=help, context_settings=settings)(_for_typer(function, has_json))
            return function

        return declare

    def default(self, function: Verb) -> Verb:
        """Declare the verb that runs when the group is named alone."""
        self.info.no_args_is_help = False
        self.callback(invoke_without_command=True)(_for_typer(function, has_json=True))
        return function


def _for_typer(verb: Callable[..., None], has_json: bool) -> Callable[..., None]:
    """Wrap a verb in a function whose signature has Typer's context in place of the shell, and `--json` at its end."""

    def run(context: typer.Context, as_json: bool = False, **arguments: Any) -> None:
        if context.invoked_subcommand:  # This is a group's default, and another verb was named.
            return
        try:
            with ExitStack() as cleanup:
                verb(Shell(context.obj, as_json, cleanup), **arguments)
        except TillbookError as error:
            if as_json:
                print_json({"error": error.as_dict()})
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None

    shell, *parameters = inspect.signature(verb).parameters.values()
    parameters.insert(0, shell.replace(name="context", annotation=typer.Context))
    if has_json:
        parameters.append(shell.replace(name="as_json", annotation=_Json, default=False))
    run.__name__, run.__doc__ = verb.__name__, verb.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
