"""The `tillbook prices …` commands that show and change the operator's own prices, markups and aliases."""

from typing import Annotated

import typer

from tillbook.cli.common import Actor, DryRun, Json, Key, dollars, open_ledger
from tillbook.cli.output import print_json, print_list, print_table
from tillbook.errors import InvalidRequest
from tillbook.prices.jobs import start as price_start
from tillbook.prices.records.results import PriceUpdate

app = typer.Typer()

FullName = Annotated[str, typer.Argument(help="provider/model")]


@app.command()
def settings(context: typer.Context, as_json: Json = False) -> None:
    """Show your own prices, markups, aliases and other settings that are in force."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.price_settings(), as_json, {"Setting": lambda s: s.name, "Value": lambda s: s.value}, "")


@app.command("set")
def set_price(
    context: typer.Context,
    model: FullName,
    prices: Annotated[list[str], typer.Argument(metavar="PRICE=DOLLARS...", help="Such as input_mtok=0.20.")],
    actor: Actor,
    max_output_tokens: Annotated[int | None, typer.Option(min=1, help="The model's longest answer.")] = None,
    context_window: Annotated[int | None, typer.Option(min=1, help="In tokens.")] = None,
    dry_run: DryRun = False,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Give a model your own prices. They replace all that it had."""
    given = dict(map(_price, prices))
    if len(given) < len(prices):
        raise typer.BadParameter("A price is given twice.")
    with open_ledger(context, as_json) as ledger:
        result = ledger.set_price(
            model,
            given,
            max_output_tokens=max_output_tokens,
            context_window=context_window,
            dry_run=dry_run,
            actor=actor,
            idempotency_key=key,
        )
    _print(result, as_json, dry_run)


@app.command()
def remove(
    context: typer.Context,
    model: FullName,
    actor: Actor,
    dry_run: DryRun = False,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Remove your own prices and limits for a model. The catalog's apply again, if it has any."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.remove_price(model, dry_run=dry_run, actor=actor, idempotency_key=key), as_json, dry_run)


@app.command()
def alias(
    context: typer.Context,
    name: FullName,
    model: Annotated[str, typer.Argument(help="The model whose prices it has. `none` removes the alias.")],
    actor: Actor,
    dry_run: DryRun = False,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Price a deployment or a fine-tuned model as another model."""
    with open_ledger(context, as_json) as ledger:
        if model.lower() == "none":
            result = ledger.remove_alias(name, dry_run=dry_run, actor=actor, idempotency_key=key)
        else:
            result = ledger.set_alias(name, model, dry_run=dry_run, actor=actor, idempotency_key=key)
    _print(result, as_json, dry_run)


@app.command()
def markup(
    context: typer.Context,
    bps: Annotated[str, typer.Argument(help="Basis points: 550 is 5.5%. `none` removes the markup.")],
    actor: Actor,
    model: Annotated[str, typer.Option(help="One model, or provider/*.", show_default="every model")] = "*",
    dry_run: DryRun = False,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Set the markup of all accounts that have none of their own."""
    if not (bps.isdecimal() or bps.lower() == "none"):
        raise typer.BadParameter("A markup is whole basis points, such as 550 for 5.5%, or none.")
    with open_ledger(context, as_json) as ledger:
        markup_bps = int(bps) if bps.isdecimal() else None
        result = ledger.set_default_markup(markup_bps, model=model, dry_run=dry_run, actor=actor, idempotency_key=key)
    _print(result, as_json, dry_run)


@app.command()
def apply(
    context: typer.Context, actor: Actor, dry_run: DryRun = False, key: Key = None, as_json: Json = False
) -> None:
    """Put the configuration's [pricing] into force now, even if it is an earlier one."""
    price_start.log.addFilter(quiet := lambda record: False)  # Its warning would advise this very command.
    context.call_on_close(lambda: price_start.log.removeFilter(quiet))
    with open_ledger(context, as_json) as ledger:
        if context.obj.config is None:
            raise InvalidRequest("There is no tillbook.toml here. Write `tillbook --config FILE prices apply`.")
        result = ledger.apply_pricing(context.obj.config, dry_run=dry_run, actor=actor, idempotency_key=key)
    _print(result, as_json, dry_run)


def _price(pair: str) -> tuple[str, int]:
    name, equals, amount = pair.partition("=")
    if not equals:
        raise typer.BadParameter(f"{pair!r} is not a price with its dollars, such as input_mtok=0.20.")
    return name.strip().lower(), dollars(amount)


def _print(result: PriceUpdate, as_json: bool, dry_run: bool) -> None:
    if as_json:
        print_json(result)
    elif result.replayed:
        print(f"Already done, in price book {result.price_book}. Nothing changed.")
    elif not result.changed:
        print("That is in force already. Nothing changed.")
    else:
        print("Dry run: nothing was stored.\n" if dry_run else f"Price book {result.price_book} is in force.\n")
        print_table(result.changes, {"Change": lambda change: change.change})
