"""Commands that move credit: grant, adjust and refund."""

from datetime import datetime
from typing import Annotated, Literal

import typer

from tillbook.cli.common import (
    NEGATIVE_NUMBERS,
    AccountId,
    Actor,
    Dollars,
    Json,
    Key,
    Reason,
    SomeDollars,
    open_ledger,
    time_option,
)
from tillbook.cli.output import print_entry

app = typer.Typer()


@app.command(context_settings=NEGATIVE_NUMBERS)
def grant(
    context: typer.Context,
    account: AccountId,
    amount: Dollars,
    reason: Reason,
    actor: Actor,
    kind: Annotated[
        Literal["promotional", "purchased"],
        typer.Option(case_sensitive=False, help="Purchased credit records money taken elsewhere."),
    ] = "promotional",
    payment_id: Annotated[str | None, typer.Option(help="Of purchased credit. It credits once.")] = None,
    expires_at: Annotated[datetime | None, time_option("When unused credit expires.")] = None,
    draw_order: Annotated[int, typer.Option(help="Lower is spent first.")] = 0,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Give an account credit."""
    if amount <= 0:
        raise typer.BadParameter("A grant must be above $0.00; `tillbook adjust` takes credit away.")
    with open_ledger(context, as_json) as ledger:
        entry = ledger.grant(
            account,
            amount,
            reason=reason,
            kind=kind,
            payment_id=payment_id,
            expires_at=expires_at,
            draw_order=draw_order,
            actor=actor,
            idempotency_key=key,
        )
    print_entry(entry, as_json, "Granted")


@app.command(context_settings=NEGATIVE_NUMBERS)
def adjust(
    context: typer.Context,
    account: AccountId,
    amount: Dollars,
    reason: Reason,
    actor: Actor,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Correct a balance. A negative amount takes credit away."""
    with open_ledger(context, as_json) as ledger:
        entry = ledger.adjust(account, amount, reason=reason, actor=actor, idempotency_key=key)
    print_entry(entry, as_json, "Adjusted by")


@app.command(context_settings=NEGATIVE_NUMBERS)
def refund(
    context: typer.Context,
    charge_id: Annotated[str, typer.Argument(help="As the statement shows it.")],
    reason: Reason,
    actor: Actor,
    amount: SomeDollars = None,
    review: Annotated[str | None, typer.Option(help="Refund only while this review item is open.")] = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Refund a charge, in full or in part."""
    with open_ledger(context, as_json) as ledger:
        entry = ledger.refund(charge_id, amount, reason=reason, review_id=review, actor=actor, idempotency_key=key)
    print_entry(entry, as_json, "Refunded")
