"""`tillbook listing …` and `tillbook creator …`"""

from typing import Annotated, Literal

import typer

from tillbook.cli.common import AccountId, Actor, Key, Reason, ReturnUrl, SomeDollars
from tillbook.cli.output import Columns, print_facts, print_json, print_table, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.creators.operations.listings import DEFAULT_SHARE
from tillbook.creators.records import Listing, Method, Payout
from tillbook.money.amounts import format_usd

listings = Verbs("listing", "Give apps and models an owner.")
creators = Verbs("creator", "Show and pay out owners' earnings.")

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


@listings.verb("set")
def set_listing(
    shell: Shell,
    id: ListingId,
    owner: Annotated[str, typer.Option(help="The account that earns.")],
    kind: Annotated[Literal["app", "model"], typer.Option(case_sensitive=False)] = "app",
    markup_bps: Annotated[int, typer.Option(help="On top of your price: 2000 is 20%.")] = 0,
    share_bps: Annotated[int, typer.Option(help="The owner's part of that markup.")] = DEFAULT_SHARE,
    hosted: Annotated[bool, typer.Option("--hosted", help="The owner runs the model, and shares in it all.")] = False,
) -> None:
    """Create or replace a listing. Calls that are held already keep their terms."""
    ledger = shell.open(store_prices=True)
    listing = ledger.set_listing(id, owner=owner, kind=kind, markup_bps=markup_bps, share_bps=share_bps, hosted=hosted)
    shell.print_result(listing, lambda row: print_table([row], _LISTING))


@listings.verb()
def end(shell: Shell, id: ListingId) -> None:
    """New calls carry no markup, and earn nothing."""
    shell.print_result(shell.ledger.end_listing(id), f"Ended {id}.")


@listings.verb("list")
def list_listings(shell: Shell) -> None:
    """List all apps and models that have an owner."""
    shell.print_list(shell.ledger.listings(), _LISTING, "There are no listings.")


@creators.verb()
def earnings(shell: Shell, account: AccountId) -> None:
    """Show what an owner has earned."""
    earned = shell.ledger.earnings(account)
    figures = {"Available": earned.available, "Maturing": earned.maturing, "Paid out": earned.paid_out}
    print_json(earned) if shell.as_json else print_facts({name: format_usd(amount) for name, amount in figures.items()})


@creators.verb()
def onboard(
    shell: Shell,
    account: AccountId,
    name: Annotated[str, typer.Option(help="The person's or the business's.")],
    email: Annotated[str, typer.Option()],
    business: Annotated[bool, typer.Option("--business", help="The owner is not a person.")] = False,
    country: Annotated[str, typer.Option(help="Two letters.")] = "US",
    return_url: ReturnUrl = None,
) -> None:
    """Print the links on which an owner gives Routable their bank account and tax form."""
    made = shell.ledger.onboard_creator(
        account, name=name, email=email, is_business=business, country=country, return_url=return_url
    )
    lines = [f"{account} gives Routable their {link.asks_for or 'details'} at:\n{link.url}" for link in made.links]
    shell.print_result(made, "\n".join(lines) or made.url)


@creators.verb(has_amount=True)
def payout(
    shell: Shell,
    account: AccountId,
    actor: Actor,
    amount: SomeDollars = None,
    method: Annotated[Method, typer.Option(case_sensitive=False)] = "routable",
    reference: Annotated[str | None, typer.Option(help="Of a manual transfer that you have made.")] = None,
    key: Key = None,
) -> None:
    """Pay out mature earnings. Exits with 1 if the rail turns the payout down."""
    made = shell.ledger.pay_out(account, amount, method=method, reference=reference, actor=actor, idempotency_key=key)
    if made.replayed and not shell.as_json:
        print("Already made. Nothing changed.\n")
    shell.print_result(made, lambda row: print_table([row], _PAYOUT))
    if made.state == "canceled":
        raise typer.Exit(1)


@creators.verb()
def cancel_payout(shell: Shell, id: str, reason: Reason, actor: Actor) -> None:
    """Cancel a payout that is still unsent, or record that a manual transfer came back."""
    canceled = shell.ledger.cancel_payout(id, reason=reason, actor=actor)
    done = f"Canceled {id}; {format_usd(canceled.amount)} of earnings are free again."
    shell.print_result(canceled, "Already canceled. Nothing changed." if canceled.replayed else done)


@creators.verb()
def payouts(shell: Shell, account: AccountId) -> None:
    """List an owner's payouts."""
    shell.print_list(shell.ledger.payouts(account), _PAYOUT, f"{account} has no payouts.")
