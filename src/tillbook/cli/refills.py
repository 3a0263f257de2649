"""`tillbook refill …`"""

from typing import Annotated

import typer

from tillbook.cli.common import AccountId, Json, ReturnUrl, dollars, open_ledger, positive_dollars
from tillbook.cli.output import print_result, when
from tillbook.money.amounts import format_usd
from tillbook.rules.account_records import AutoRefill

app = typer.Typer(no_args_is_help=True, help="Save a card, and refill an account from it.")


def _threshold(text: str) -> int:
    if (amount := dollars(text)) < 0:
        raise typer.BadParameter("It cannot be below $0.00.")
    return amount


@app.command()
def save_card(context: typer.Context, account: AccountId, return_url: ReturnUrl = None, as_json: Json = False) -> None:
    """Print the page on which the customer saves a card."""
    with open_ledger(context, as_json) as ledger:
        page = ledger.save_card(account, return_url=return_url)
    print_result(page, as_json, f"Opened {page.id}. The customer saves a card at:\n{page.url}")


@app.command()
def forget_card(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Forget the saved card, which ends auto-refill."""
    with open_ledger(context, as_json) as ledger:
        print_result(ledger.forget_card(account), as_json, f"{account} has no saved card now.")


@app.command("set")
def set_refill(
    context: typer.Context,
    account: AccountId,
    amount: Annotated[int, typer.Argument(parser=positive_dollars, metavar="DOLLARS", help="What one refill buys.")],
    threshold: Annotated[int, typer.Option(parser=_threshold, metavar="DOLLARS", help="Of available credit.")],
    monthly_cap: Annotated[
        int, typer.Option(parser=positive_dollars, metavar="DOLLARS", help="The most to buy in a month.")
    ],
    as_json: Json = False,
) -> None:
    """Buy an amount whenever available credit falls below a threshold."""
    with open_ledger(context, as_json) as ledger:
        refill = ledger.set_auto_refill(account, threshold=threshold, amount=amount, monthly_cap=monthly_cap)
    print_result(refill, as_json, f"{account}: {described(refill)}. A server or a worker makes the refills.")


@app.command()
def end(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Start no more refills."""
    with open_ledger(context, as_json) as ledger:
        refill = ledger.end_auto_refill(account)
    print_result(refill, as_json, f"{account}: {described(refill)}.")


def described(refill: AutoRefill) -> str:
    if not refill.enabled:
        return "auto-refill off"
    amount, threshold, cap = map(format_usd, (refill.amount, refill.threshold, refill.monthly_cap))
    pause = f", paused until {when(refill.paused_until)}" if refill.paused_until else ""
    return f"buys {amount} when below {threshold}, up to {cap} a month{pause}"
