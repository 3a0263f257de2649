"""`tillbook refill …`"""

import re
from typing import Annotated, Any

import typer

from tillbook.cli.common import AccountId, ReturnUrl, dollars, local_units, positive_dollars
from tillbook.cli.output import when
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.accounts.records import AutoRefill
from tillbook.payments.rules.refill_terms import terms_in_words

app = Verbs("refill", "Save a card, and refill an account from it.")


def _amount(name: str, typed: str, currency: str | None) -> dict[str, Any]:
    if currency is None:
        if (amount := dollars(typed) if name == "threshold" else positive_dollars(typed)) < 0:
            raise typer.BadParameter("The threshold cannot be below $0.00.")
        return {name: amount}
    # A sign would be passed over, and `$25` be taken for 25 euros.
    if not re.fullmatch(r"[0-9,.]+", typed.strip()):
        raise typer.BadParameter("With --currency, an amount is a bare number, such as 25 or 1,000.50.")
    return {f"local_{name}": local_units(typed, currency)}


@app.verb()
def save_card(shell: Shell, account: AccountId, return_url: ReturnUrl = None) -> None:
    """Print the page on which the customer saves a card."""
    page = shell.ledger.save_card(account, return_url=return_url)
    shell.print_result(page, f"Opened {page.id}. The customer saves a card at:\n{page.url}")


@app.verb()
def forget_card(shell: Shell, account: AccountId) -> None:
    """Forget the saved card, which ends auto-refill."""
    shell.print_result(shell.ledger.forget_card(account), f"{account} has no saved card now.")


@app.verb("set")
def set_refill(
    shell: Shell,
    account: AccountId,
    amount: Annotated[str, typer.Argument(help="What one refill buys: in dollars or, with --currency, in that.")],
    threshold: Annotated[str, typer.Option(metavar="AMOUNT", help="Of available credit.")],
    monthly_cap: Annotated[str, typer.Option(metavar="AMOUNT", help="The most to charge in a month, with fees.")],
    currency: Annotated[str | None, typer.Option(help="Of the three amounts, such as EUR. They stay in it.")] = None,
) -> None:
    """Buy an amount whenever available credit falls below a threshold."""
    terms = _amount("threshold", threshold, currency) | _amount("amount", amount, currency)
    terms |= _amount("monthly_cap", monthly_cap, currency)
    refill = shell.ledger.set_auto_refill(account, **terms, currency=currency)
    shell.print_result(refill, f"{account}: {described(refill)}. A server or a worker makes the refills.")


@app.verb()
def end(shell: Shell, account: AccountId) -> None:
    """Start no more refills."""
    refill = shell.ledger.end_auto_refill(account)
    shell.print_result(refill, f"{account}: {described(refill)}.")


def described(refill: AutoRefill) -> str:
    if not refill.enabled:
        return "auto-refill off"
    threshold, amount, cap = terms_in_words(refill)
    pause = f", paused until {when(refill.paused_until)}" if refill.paused_until else ""
    return f"buys {amount} when below {threshold}, up to {cap} a month{pause}"
