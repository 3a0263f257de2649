"""The currency that an account reads in. The ledger itself stays in micro-dollars."""

from datetime import date, timedelta

from msgspec.structs import replace

from tillbook.core.accounts.records import Account, Display
from tillbook.engine.loaded import Book
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import PAR, USD
from tillbook.payments.commands import CREDITS, SetCurrency

OLDEST_RATE = timedelta(days=5)


def set_currency(book: Book, command: SetCurrency) -> Account:
    """Earlier entries keep the currency and rate that applied to them."""
    if command.currency == USD:
        book.account.display = None
    elif command.currency == CREDITS:
        book.account.display = Display(command.credit_name or CREDITS, command.credit_value or 1)
    elif book.account.currency != command.currency:
        latest_rate(book, command.currency)
        book.account.display = Display(command.currency)
    return book.account.as_account()


def latest_rate(book: Book, currency: str) -> int:
    if currency == USD:
        return PAR
    if known := book.world.rates.get(currency):
        return known.rate
    raise InvalidRequest(f"No rate of {currency:.20} is known; run `tillbook rates update`.", field="currency")


def fresh_rate(book: Book, currency: str) -> int:
    """For taking money. Billing a call makes do with a rate of any age."""
    if currency in (USD, "USDC"):
        return PAR
    known = book.world.rates.get(currency)
    if known is None or book.world.now.date() - date.fromisoformat(known.day) > OLDEST_RATE:
        age = f"is from {known.day}, over {OLDEST_RATE.days} days ago" if known else "is not known"
        raise InvalidRequest(f"The rate of {currency} {age}. Update the rates, or pay in USD.", field="currency")
    return known.rate


def convert(book: Book, display: Display, amount: int) -> tuple[int, int]:
    """The rate and the minor units for an entry. What rounding leaves goes into the next, so small charges add up."""
    rate = display.own_rate or book.world.rates[display.currency].rate
    local_amount, carried = divmod(amount * rate * 10**display.decimals + display.carried, DOLLAR * PAR)
    book.account.display = replace(display, carried=carried)
    return rate, local_amount
