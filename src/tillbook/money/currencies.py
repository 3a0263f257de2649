"""Other currencies. An amount in one is an integer of its minor units, and a rate is its units per dollar."""

import math
from fractions import Fraction

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR, exact_dollars

USD = "USD"
PAR = 10**10
"""A rate of one. Rates are integers, exact to ten decimals."""

_WITH_CENTS = (
    "AUD BRL CAD CHF CNY CZK DKK EUR GBP HKD HUF IDR ILS INR MXN MYR NOK NZD PHP PLN RON SEK SGD THB TRY USD ZAR"
)

NATIONAL = dict.fromkeys(_WITH_CENTS.split(), 2) | {"ISK": 0, "JPY": 0, "KRW": 0}
"""The currencies that the European Central Bank quotes, with their decimals in ISO 4217."""

DECIMALS = NATIONAL | {"USDC": 6, "BTC": 8}
"""The decimals of every currency. Any other name is that of credits, which have no decimals."""


def to_local(amount: int, currency: str, rate: int) -> Fraction:
    """Convert micro-dollars to exact minor units. The caller rounds them."""
    return Fraction(amount * rate * 10 ** DECIMALS.get(currency, 0), DOLLAR * PAR)


def nearest_local(amount: int, currency: str, rate: int) -> int:
    return math.floor(to_local(amount, currency, rate) + Fraction(1, 2))


def whole_local(amount: int, currency: str, rate: int) -> int:
    """Convert micro-dollars to minor units, rounded down, as is right for what is left to spend."""
    return math.floor(to_local(amount, currency, rate))


def to_usd(local_amount: int, currency: str, rate: int) -> int:
    """Convert minor units to micro-dollars, rounded down."""
    return local_amount // to_local(1, currency, rate)


def nearest_usd(local_amount: int, currency: str, rate: int) -> int:
    return round(local_amount / to_local(1, currency, rate))


def is_below(amount: int, local_amount: int, currency: str, rate: int) -> bool:
    """Return whether micro-dollars are worth less than minor units. Every call may ask, so this makes no fraction."""
    unit: int = 10 ** DECIMALS[currency]
    return amount * rate * unit < local_amount * DOLLAR * PAR


def minor_units(typed: str, currency: str) -> int:
    """Return the minor units of an amount as people type it, such as `3,000` yen or `12.50` euros."""
    if currency not in DECIMALS:
        raise InvalidRequest(f"{currency:.20} is not a known currency.", field="currency")
    units: Fraction = exact_dollars(typed) * 10 ** DECIMALS[currency]
    if units.denominator != 1:
        raise InvalidRequest(f"{currency} has {DECIMALS[currency] or 'no'} decimals, so {typed} cannot be paid.")
    return units.numerator


def format_local(local_amount: int, currency: str) -> str:
    """Format minor units for people, as in `1,500 JPY` or `-12.50 EUR`."""
    decimals = DECIMALS.get(currency, 0)
    whole, part = divmod(abs(local_amount), 10**decimals)
    return f"{'-' if local_amount < 0 else ''}{whole:,}{f'.{part:0{decimals}}' if decimals else ''} {currency}"


def format_rate(rate: int) -> str:
    whole, part = divmod(rate, PAR)
    return f"{whole}.{part:010}".rstrip("0").rstrip(".")
