"""`tillbook refill …`"""

import re
from typing import Annotated, Any

import typer

from tillbook.cli.common import AccountId, Json, ReturnUrl, dollars, open_ledger, positive_dollars
from tillbook.cli.output import print_result, when
from tillbook.core.accounts.records import AutoRefill
from tillbook.errors import InvalidRequest
from tillbook.money.currencies import minor_units
from tillbook.payments.rules.refill_terms import terms_in_words

app = typer.Typer(no_args_is_help=True, help="Save a card, and refill an account from it.")


def _amount(name: str, typed: str, currency: str | None) -> dict[str, Any]:
    if currency is None:
        if (amount := dollars(typed) if name == "threshold" else positive_dollars(typed)) < 0:
            raise typer.BadParameter("The threshold cannot be below $0.00.")
        return {name: amount}
    # A sign would be passed over, and `$25` be taken for 25 euros.
    if not re.fullmatch(r"[0-9,.]+", typed.strip()):
        raise typer.BadParameter("With --currency, an amount is a bare number, such as 25 or 1,000.50.")
    try:
        return {f"local_{name}": minor_units(typed, currency.upper())}
    except InvalidRequest as error:
        raise typer.BadParameter(str(error)) from None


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
    amount: Annotated[str, typer.Argument(help="What one refill buys: in dollars or, with --currency, in that.")],
    threshold: Annotated[str, typer.Option(metavar="AMOUNT", help="Of available credit.")],
    monthly_cap: Annotated[str, typer.Option(metavar="AMOUNT", help="The most to charge in a month, with fees.")],
    currency: Annotated[str | None, typer.Option(help="Of the three amounts, such as EUR. They stay in it.")] = None,
    as_json: Json = False,
) -> None:
    """Buy an amount whenever available credit falls below a threshold."""
    terms = _amount("threshold", threshold, currency) | _amount("amount", amount, currency)
    terms |= _amount("monthly_cap", monthly_cap, currency)
    with open_ledger(context, as_json) as ledger:
        refill = ledger.set_auto_refill(account, **terms, currency=currency)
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
    threshold, amount, cap = terms_in_words(refill)
    pause = f", paused until {when(refill.paused_until)}" if refill.paused_until else ""
    return f"buys {amount} when below {threshold}, up to {cap} a month{pause}"
