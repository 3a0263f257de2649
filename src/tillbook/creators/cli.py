"""`tillbook listing …` and `tillbook creator …`"""

from typing import Annotated, Literal

import typer

from tillbook.cli.common import (
    NEGATIVE_NUMBERS,
    AccountId,
    Actor,
    Json,
    Key,
    Reason,
    ReturnUrl,
    SomeDollars,
    open_ledger,
)
from tillbook.cli.output import Columns, print_facts, print_json, print_list, print_result, print_table, when
from tillbook.creators.operations.listings import DEFAULT_SHARE
from tillbook.creators.records import Listing, Payout
from tillbook.money.amounts import format_usd

listings = typer.Typer(no_args_is_help=True, help="Give apps and models an owner.")
creators = typer.Typer(no_args_is_help=True, help="Show and pay out owners' earnings.")

ListingId = Annotated[str, typer.Argument(help="The app's id, or the model's name.")]

_LISTING: Columns[Listing] = {
    "Listing": lambda listing: listing.id,
    "Kind": lambda listing: f"hosted {listing.kind}" if listing.hosted else listing.kind,
    "Owner": lambda listing: listing.owner,
    ">Markup": lambda listing: f"{listing.markup_bps / 100:g}%",
    ">Share": lambda listing: f"{listing.share_bps / 100:g}%",
    "State": lambda listing: "active" if listing.active else "ended",
}
_PAYOUT: Columns[Payout] = {
    "Payout": lambda payout: payout.id,
    "Created": lambda payout: when(payout.created_at),
    "Method": lambda payout: payout.method,
    ">Amount": lambda payout: format_usd(payout.amount),
    "State": lambda payout: payout.state,
    "Detail": lambda payout: " ".join(filter(None, (payout.reference, payout.failure))),
}


@listings.command("set")
def set_listing(
    context: typer.Context,
    id: ListingId,
    owner: Annotated[str, typer.Option(help="The account that earns.")],
    kind: Annotated[Literal["app", "model"], typer.Option(case_sensitive=False)] = "app",
    markup_bps: Annotated[int, typer.Option(help="On top of your price: 2000 is 20%.")] = 0,
    share_bps: Annotated[int, typer.Option(help="The owner's part of that markup.")] = DEFAULT_SHARE,
    hosted: Annotated[bool, typer.Option("--hosted", help="The owner runs the model, and shares in it all.")] = False,
    as_json: Json = False,
) -> None:
    """Create or replace a listing. Calls that are held already keep their terms."""
    with open_ledger(context, as_json, store_prices=True) as ledger:
        listing = ledger.set_listing(
            id, owner=owner, kind=kind, markup_bps=markup_bps, share_bps=share_bps, hosted=hosted
        )
    print_json(listing) if as_json else print_table([listing], _LISTING)


@listings.command()
def end(context: typer.Context, id: ListingId, as_json: Json = False) -> None:
    """New calls carry no markup, and earn nothing."""
    with open_ledger(context, as_json) as ledger:
        print_result(ledger.end_listing(id), as_json, f"Ended {id}.")


@listings.command("list")
def list_listings(context: typer.Context, as_json: Json = False) -> None:
    """List all apps and models that have an owner."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.listings(), as_json, _LISTING, "There are no listings.")


@creators.command()
def earnings(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Show what an owner has earned."""
    with open_ledger(context, as_json) as ledger:
        earned = ledger.earnings(account)
    figures = {"Available": earned.available, "Maturing": earned.maturing, "Paid out": earned.paid_out}
    print_json(earned) if as_json else print_facts({name: format_usd(amount) for name, amount in figures.items()})


@creators.command()
def onboard(
    context: typer.Context,
    account: AccountId,
    name: Annotated[str, typer.Option(help="The person's or the business's.")],
    email: Annotated[str, typer.Option()],
    business: Annotated[bool, typer.Option("--business", help="The owner is not a person.")] = False,
    country: Annotated[str, typer.Option(help="Two letters.")] = "US",
    return_url: ReturnUrl = None,
    as_json: Json = False,
) -> None:
    """Print the links on which an owner gives Routable their bank account and tax form."""
    with open_ledger(context, as_json) as ledger:
        made = ledger.onboard_creator(
            account, name=name, email=email, is_business=business, country=country, return_url=return_url
        )
    lines = [f"{account} gives Routable their {link.asks_for or 'details'} at:\n{link.url}" for link in made.links]
    print_result(made, as_json, "\n".join(lines) or made.url)


@creators.command(context_settings=NEGATIVE_NUMBERS)
def payout(
    context: typer.Context,
    account: AccountId,
    actor: Actor,
    amount: SomeDollars = None,
    method: Annotated[Literal["routable", "manual", "credit"], typer.Option(case_sensitive=False)] = "routable",
    reference: Annotated[str | None, typer.Option(help="Of a manual transfer that you have made.")] = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Pay out mature earnings. Exits with 1 if the rail turns the payout down."""
    with open_ledger(context, as_json) as ledger:
        made = ledger.pay_out(account, amount, method=method, reference=reference, actor=actor, idempotency_key=key)
    if made.replayed and not as_json:
        print("Already made. Nothing changed.\n")
    print_json(made) if as_json else print_table([made], _PAYOUT)
    if made.state == "canceled":
        raise typer.Exit(1)


@creators.command()
def cancel_payout(context: typer.Context, id: str, reason: Reason, actor: Actor, as_json: Json = False) -> None:
    """Cancel a payout that is still unsent, or record that a manual transfer came back."""
    with open_ledger(context, as_json) as ledger:
        canceled = ledger.cancel_payout(id, reason=reason, actor=actor)
    done = f"Canceled {id}; {format_usd(canceled.amount)} of earnings are free again."
    print_result(canceled, as_json, "Already canceled. Nothing changed." if canceled.replayed else done)


@creators.command()
def payouts(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """List an owner's payouts."""
    with open_ledger(context, as_json) as ledger:
        print_list(ledger.payouts(account), as_json, _PAYOUT, f"{account} has no payouts.")
