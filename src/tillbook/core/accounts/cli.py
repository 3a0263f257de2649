"""`tillbook account …`"""

from typing import Annotated

import typer

from tillbook.cli import common
from tillbook.cli.common import AccountId, Actor, Json, dollars, open_ledger, positive_dollars
from tillbook.cli.output import print_list, print_result, usd_or_unlimited, when
from tillbook.core.accounts.records import Account
from tillbook.money.amounts import format_usd
from tillbook.payments.cli import refills

app = typer.Typer(no_args_is_help=True, help="Create and manage accounts.")

_LIMIT_HELP = "How far below zero the balance may go: dollars, or unlimited."


@app.command()
def create(
    context: typer.Context,
    account: AccountId,
    credit_limit: Annotated[str, typer.Option(metavar="DOLLARS", help=_LIMIT_HELP)] = "0",
    as_json: Json = False,
) -> None:
    """Create an account. One that exists is left as it is."""
    limit = common.credit_limit(credit_limit)
    with open_ledger(context, as_json, create=True) as ledger:
        created = ledger.create_account(account, credit_limit=limit)
    print_result(created, as_json, ("Exists already: " if created.replayed else "Created ") + _described(created))


@app.command("list")
def list_accounts(context: typer.Context, as_json: Json = False) -> None:
    """List all accounts."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.accounts(),
            as_json,
            {
                "Account": lambda account: account.id,
                ">Credit limit": lambda account: usd_or_unlimited(account.credit_limit),
                ">Allowance": lambda account: account.allowance and format_usd(account.allowance.amount),
                "State": lambda account: "paused" if account.paused else "active",
                "Created": lambda account: when(account.created_at),
            },
            "There are no accounts.",
        )


@app.command()
def show(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Show an account's settings."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.get_account(account), as_json)


@app.command()
def pause(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Refuse new calls. Those under way still settle."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.pause(account), as_json)


@app.command()
def resume(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Allow new calls again."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.resume(account), as_json)


@app.command()
def limit(
    context: typer.Context,
    account: AccountId,
    credit_limit: Annotated[str, typer.Argument(metavar="DOLLARS", help=_LIMIT_HELP)],
    as_json: Json = False,
) -> None:
    """Change an account's credit limit."""
    new_limit = common.credit_limit(credit_limit)
    with open_ledger(context, as_json) as ledger:
        _print(ledger.set_credit_limit(account, new_limit), as_json)


@app.command()
def low_balance(
    context: typer.Context,
    account: AccountId,
    amount: Annotated[str, typer.Argument(metavar="DOLLARS", help="Dollars, or none.")],
    as_json: Json = False,
) -> None:
    """Send an event whenever the balance falls below an amount."""
    threshold = None if amount.strip().lower() == "none" else dollars(amount)
    with open_ledger(context, as_json) as ledger:
        _print(ledger.set_low_balance(account, threshold), as_json)


@app.command()
def markup(
    context: typer.Context,
    account: AccountId,
    bps: Annotated[str, typer.Argument(help="Basis points: 550 is 5.5%. `none` goes back to the price book's.")],
    model: Annotated[str, typer.Option(help="One model, or provider/*.", show_default="every model")] = "*",
    as_json: Json = False,
) -> None:
    """Set an account's own markup."""
    if not (bps.isdecimal() or bps.lower() == "none"):
        raise typer.BadParameter("A markup is whole basis points, such as 550 for 5.5%, or none.")
    with open_ledger(context, as_json, store_prices=model != "*") as ledger:
        _print(ledger.set_markup(account, int(bps) if bps.isdecimal() else None, model=model), as_json)


@app.command()
def currency(
    context: typer.Context,
    account: AccountId,
    currency: Annotated[str, typer.Argument(help="Such as JPY or USD, or credits.")],
    credit_name: Annotated[str | None, typer.Option(help="What credits are called.")] = None,
    credit_value: Annotated[
        int | None,
        typer.Option(parser=positive_dollars, metavar="DOLLARS", help="Of one credit.", show_default="0.000001"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Set what an account pays and reads in."""
    with open_ledger(context, as_json) as ledger:
        _print(ledger.set_currency(account, currency, credit_name=credit_name, credit_value=credit_value), as_json)


@app.command()
def allowance(
    context: typer.Context,
    account: AccountId,
    amount: common.Dollars,
    actor: Actor,
    rollover_cap: Annotated[
        int, typer.Option(parser=dollars, metavar="DOLLARS", help="The most that carries into the next month.")
    ] = 0,
    timezone: Annotated[str, typer.Option(help="Where the month begins at midnight.")] = "UTC",
    as_json: Json = False,
) -> None:
    """Grant credit now and at the start of every month."""
    with open_ledger(context, as_json) as ledger:
        set_to = ledger.set_allowance(account, amount, rollover_cap=rollover_cap, timezone=timezone, actor=actor)
    print_result(set_to, as_json, f"{account} gets {format_usd(amount)} a month, next on {when(set_to.renews_at)}.")


@app.command()
def end_allowance(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Stop the monthly grant. This month's credit stays until the month ends."""
    with open_ledger(context, as_json) as ledger:
        ended = ledger.end_allowance(account)
    print_result(ended, as_json, f"The allowance of {account} ends on {when(ended.renews_at)}.")


@app.command()
def portal(
    context: typer.Context,
    account: AccountId,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server's address. By default, public_url.")
    ] = None,
    return_url: Annotated[str | None, typer.Option(metavar="URL", help="Where the way back to your app leads.")] = None,
    ttl: Annotated[int, typer.Option(metavar="SECONDS", help="How long the link works.")] = 600,
    as_json: Json = False,
) -> None:
    """Print a link that signs its holder in to an account's portal."""
    with open_ledger(context, as_json) as ledger:
        link = ledger.portal_link(account, base_url=base_url, return_url=return_url, ttl=ttl)
    print_result(link, as_json, link.url)


def _print(account: Account, as_json: bool) -> None:
    print_result(account, as_json, _described(account))


def _described(account: Account) -> str:
    facts = ["paused" if account.paused else "active", f"credit limit {usd_or_unlimited(account.credit_limit)}"]
    if account.allowance:
        facts.append(f"{format_usd(account.allowance.amount)} a month")
    if account.low_balance is not None:
        facts.append(f"low below {format_usd(account.low_balance)}")
    if account.credit_value:
        facts.append(f"reads in {account.currency} of {format_usd(account.credit_value)} each")
    elif account.currency != "USD":
        facts.append(f"reads in {account.currency}")
    facts += [f"markup {bps} bps" + (f" on {name}" if name != "*" else "") for name, bps in account.markups.items()]
    if account.card:
        facts.append(f"card {account.card.description}")
    if account.auto_refill:
        facts.append(refills.described(account.auto_refill))
    return f"{account.id} ({', '.join(facts)})."
