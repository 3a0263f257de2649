"""The currency that an account reads in. The ledger itself stays in micro-dollars."""

from datetime import date, timedelta

from msgspec.structs import replace

from tillbook.core.accounts.records import Display
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import PAR, USD
from tillbook.payments.records.payments import RATES

OLDEST_RATE = timedelta(days=5)


def latest_rate(account: LoadedAccount, currency: str) -> int:
    if currency == USD:
        return PAR
    if known := account.context[RATES].get(currency):
        return known.rate
    raise InvalidRequest(f"No rate of {currency:.20} is known; run `tillbook rates update`.", field="currency")


def fresh_rate(account: LoadedAccount, currency: str) -> int:
    """Return a rate that is recent enough for taking money. Billing a call accepts a rate of any age."""
    if currency in (USD, "USDC"):
        return PAR
    known = account.context[RATES].get(currency)
    if known is None or account.context.now.date() - date.fromisoformat(known.day) > OLDEST_RATE:
        age = f"is from {known.day}, over {OLDEST_RATE.days} days ago" if known else "is not known"
        raise InvalidRequest(f"The rate of {currency} {age}. Update the rates, or pay in USD.", field="currency")
    return known.rate


def convert(account: LoadedAccount, display: Display, amount: int) -> tuple[int, int]:
    """Return an entry's rate and minor units.

    What rounding leaves goes into the next entry, so small charges add up.
    """
    rate = display.own_rate or account.context[RATES][display.currency].rate
    local_amount, carried = divmod(amount * rate * 10**display.decimals + display.carried, DOLLAR * PAR)
    account.state.display = replace(display, carried=carried)
    return rate, local_amount
