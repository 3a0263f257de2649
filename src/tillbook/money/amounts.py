"""Converting between dollars and the integers of micro-dollars that carry all money."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate, pairwise

from tillbook.errors import InvalidRequest

DOLLAR = 1_000_000
MAX_AMOUNT = 1_000_000_000 * DOLLAR

_DOLLARS = re.compile(
    r"(?P<sign>[-+]?\$?|\$[-+]) ?(?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)", re.ASCII
)
_MAX_TYPED_LENGTH = 64


def usd(dollars: str | int | Decimal) -> int:
    """Return micro-dollars for dollars as people type them: `25`, `$25.00` or `1,000.50`."""
    amount = exact_dollars(dollars) * DOLLAR
    if amount.denominator != 1:
        raise InvalidRequest(f"{dollars} is finer than a micro-dollar; use at most six decimals.")
    return within_limit(amount.numerator)


def cents(count: int) -> int:
    """Return micro-dollars for a whole number of cents."""
    if type(count) is not int:
        raise InvalidRequest(f"Cents must be an integer, not {type(count).__name__}.")
    return within_limit(count * DOLLAR // 100)


def format_usd(amount: int) -> str:
    """Return the exact amount in dollars, with two to six decimals: `$12.50`, `-$0.000125`."""
    if type(amount) is not int:
        raise InvalidRequest(f"An amount must be an integer of micro-dollars, not {type(amount).__name__}.")
    whole, micros = divmod(abs(amount), DOLLAR)
    decimals = f"{micros:06}".rstrip("0").ljust(2, "0")
    return f"{'-' if amount < 0 else ''}${whole:,}.{decimals}"


def plain_dollars(amount: int) -> str:
    """Format an amount for other programs, as in `-0.000125`."""
    whole, micros = divmod(abs(amount), DOLLAR)
    return f"{'-' if amount < 0 else ''}{whole}.{micros:06}"


def exact_dollars(dollars: object) -> Fraction:
    if isinstance(dollars, bool) or not isinstance(dollars, str | int | Decimal):
        raise InvalidRequest(
            f'Dollars must be text such as "12.50", an int or a Decimal, not {type(dollars).__name__}.'
        )
    if isinstance(dollars, int):
        return Fraction(dollars)
    is_modest_decimal = isinstance(dollars, Decimal) and abs(dollars.adjusted()) < _MAX_TYPED_LENGTH
    text = f"{dollars:f}" if is_modest_decimal else str(dollars).strip()
    if len(text) > _MAX_TYPED_LENGTH:
        raise InvalidRequest(f"An amount has at most {_MAX_TYPED_LENGTH} characters.")
    if typed := _DOLLARS.fullmatch(text):
        number = Fraction(typed["number"].replace(",", ""))
        return -number if "-" in typed["sign"] else number
    if re.search(r"\d,\d", text) and not re.search(r"[A-Za-z]", text):
        raise InvalidRequest(
            f"{text!r} is ambiguous: use a point for decimals (1.50) and commas only for thousands (1,500)."
        )
    raise InvalidRequest(f"{text!r} is not an amount of dollars; write it like 25, $25.00 or 1,000.50.")


def within_limit(amount: int) -> int:
    if abs(amount) > MAX_AMOUNT:
        raise InvalidRequest(f"The limit for one amount is {format_usd(MAX_AMOUNT)}.")
    return amount


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def split(amount: int, weights: Sequence[int]) -> list[int]:
    """Share an amount by weight, so that the parts add up to it exactly. Weights that are all zero count as equal."""
    weights = weights if any(weights) else [1] * len(weights)
    total = sum(weights)
    return [high - low for low, high in pairwise([0, *(amount * upto // total for upto in accumulate(weights))])]
