"""`tillbook review …`"""

from typing import Annotated

import typer

from tillbook.cli.common import Actor, Json, open_ledger
from tillbook.cli.output import print_list, print_result, when
from tillbook.money.amounts import format_usd
from tillbook.reviews.records import Review

app = typer.Typer(help="List and resolve what a person should look at.")

ReviewId = Annotated[str, typer.Argument(help="As `tillbook review` shows it.")]
Everything = Annotated[bool, typer.Option("--all", help="Include resolved items.")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, everything: Everything = False, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_reviews(context, everything, as_json)


@app.command("list")
def list_reviews(context: typer.Context, everything: Everything = False, as_json: Json = False) -> None:
    """List the open items. This is the default."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.reviews(include_resolved=everything),
            as_json,
            {
                "Item": lambda review: review.id,
                "Raised": lambda review: when(review.created_at),
                "Account": lambda review: review.account,
                "Kind": lambda review: review.kind,
                "About": lambda review: review.charge_id or review.about or review.message_id,
                "State": _state,
                "What": lambda review: " ".join(review.message.splitlines()),
            },
            "Nothing needs review.",
        )


@app.command()
def holds(context: typer.Context, review_id: ReviewId, as_json: Json = False) -> None:
    """List the unsettled calls of an `expired_calls` item."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.review_holds(review_id),
            as_json,
            {
                "Hold": lambda hold: hold.id,
                "Sent": lambda hold: when(hold.placed_at),
                "Account": lambda hold: hold.account,
                "Model": lambda hold: hold.model,
                ">Held": lambda hold: format_usd(hold.amount),
                ">Last heartbeat": lambda hold: format_usd(hold.amount_so_far or 0),
                "Request": lambda hold: "(a lease)" if hold.is_lease else hold.request_id,
                "Provider's id": lambda hold: hold.provider_request_id,
            },
            "This item has no unsettled calls.",
        )


@app.command("approve")
@app.command()
def book(context: typer.Context, review_id: ReviewId, actor: Actor, as_json: Json = False) -> None:
    """Bill the usage, or approve the correction or price change, that an item keeps."""
    with open_ledger(context, as_json) as ledger:
        review = ledger.resolve_review(review_id, book=True, actor=actor)
    _print(review, as_json, f"Booked as {review.charge_id}." if review.charge_id else f"Approved: {review.message}")


@app.command()
def dismiss(context: typer.Context, review_id: ReviewId, actor: Actor, as_json: Json = False) -> None:
    """Close an item without moving money."""
    with open_ledger(context, as_json) as ledger:
        review = ledger.resolve_review(review_id, actor=actor)
    _print(review, as_json, f"Dismissed {review.id}.")


def _print(review: Review, as_json: bool, done: str) -> None:
    print_result(review, as_json, f"{review.how_it_ended()} Nothing changed." if review.replayed else done)


def _state(review: Review) -> str:
    return f"{review.resolution} by {review.resolved_by}" if review.resolved_by else review.resolution or "open"
