"""`tillbook review …`"""

from typing import Annotated

import typer

from tillbook.cli.common import Actor
from tillbook.cli.output import Columns, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.calls.records.calls import Hold
from tillbook.money.amounts import format_usd
from tillbook.reviews.records import Review

app = Verbs("review", "List and resolve what a person should look at.")

ReviewId = Annotated[str, typer.Argument(help="As `tillbook review` shows it.")]
Everything = Annotated[bool, typer.Option("--all", help="Include resolved items.")]


@app.default
@app.verb("list")
def list_reviews(shell: Shell, everything: Everything = False) -> None:
    """List the open items. This is the default."""
    columns: Columns[Review] = {
        "Item": lambda review: review.id,
        "Raised": lambda review: when(review.created_at),
        "Account": lambda review: review.account,
        "Kind": lambda review: review.kind,
        "About": lambda review: review.charge_id or review.about or review.message_id,
        "State": _state,
        "What": lambda review: " ".join(review.message.splitlines()),
    }
    shell.print_list(shell.ledger.reviews(include_resolved=everything), columns, "Nothing needs review.")


@app.verb()
def holds(shell: Shell, review_id: ReviewId) -> None:
    """List the unsettled calls of an `expired_calls` item."""
    columns: Columns[Hold] = {
        "Hold": lambda hold: hold.id,
        "Sent": lambda hold: when(hold.placed_at),
        "Account": lambda hold: hold.account,
        "Model": lambda hold: hold.model,
        ">Held": lambda hold: format_usd(hold.amount),
        ">Last heartbeat": lambda hold: format_usd(hold.amount_so_far or 0),
        "Request": lambda hold: "(a lease)" if hold.is_lease else hold.request_id,
        "Provider's id": lambda hold: hold.provider_request_id,
    }
    shell.print_list(shell.ledger.review_holds(review_id), columns, "This item has no unsettled calls.")


@app.verb("approve")
@app.verb()
def book(shell: Shell, review_id: ReviewId, actor: Actor) -> None:
    """Bill the usage, or approve the correction or price change, that an item keeps."""
    review = shell.ledger.resolve_review(review_id, book=True, actor=actor)
    _print(shell, review, f"Booked as {review.charge_id}." if review.charge_id else f"Approved: {review.message}")


@app.verb()
def dismiss(shell: Shell, review_id: ReviewId, actor: Actor) -> None:
    """Close an item without moving money."""
    review = shell.ledger.resolve_review(review_id, actor=actor)
    _print(shell, review, f"Dismissed {review.id}.")


def _print(shell: Shell, review: Review, done: str) -> None:
    shell.print_result(review, f"{review.how_it_ended()} Nothing changed." if review.replayed else done)


def _state(review: Review) -> str:
    return f"{review.resolution} by {review.resolved_by}" if review.resolved_by else review.resolution or "open"
