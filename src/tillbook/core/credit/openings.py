"""Reading opening balances from CSV."""

from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

from tillbook.core.credit.operations.grants import OpenBalance
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TooLarge
from tillbook.fields import check_timezone
from tillbook.money.amounts import DOLLAR, format_usd
from tillbook.sheets.dates import Times
from tillbook.sheets.lines import Lines
from tillbook.sheets.numbers import Numbers
from tillbook.sheets.sheet import Sheet

MAX_ROWS = 100_000

_TOTALS = ("total", "totals", "sum", "grand total", "")
_EXPIRY = ("expires_at", "expires", "expires_on", "expiry", "expiry_date", "expiration", "expiration_date")


def read_openings(path: Path, timezone: str | None, actor: str | None) -> list[tuple[int, OpenBalance]]:
    """Return a file's opening balances, each with its line number."""
    check_timezone(timezone or "UTC")
    sheet = Sheet(Lines(path), ["account", "balance"], ["account", "amount"])
    column = "balance" if sheet.has("balance") else "amount"
    expiry = next(filter(sheet.has, _EXPIRY), None)
    amounts, times = Numbers(sheet, column), Times(sheet, expiry or "", zone=ZoneInfo(timezone or "UTC"))
    openings: dict[object, tuple[int, OpenBalance]] = {}
    total, exact_total = 0, Fraction()
    for row in sheet:
        exact = amounts.read(row) * DOLLAR
        amount = round(exact)  # Books that keep floats write 3.052215 as 3.0522150000000003.
        if row.cell("account").lower().rstrip(":") in _TOTALS and openings:
            if amount == total or abs(exact - exact_total) < 1:
                continue
            if row.cell("account"):
                problem = f"it looks like a total, but the lines above add up to {format_usd(total)}"
                raise row.invalid(column, f"{problem}; correct or remove it or, if it is an account, put it first")
        if sheet.has("currency") and row.cell("currency").upper() not in ("", "USD", "$"):
            raise row.invalid("currency", "balances must be in dollars")
        kind = row.cell("kind").lower() if sheet.has("kind") else None
        expires_at = times.read(row) if expiry and row.cell(expiry) else None
        try:
            terms = {"amount": amount, "kind": kind or None, "expires_at": expires_at, "actor": actor}
            opening = validated(OpenBalance, account=row.cell("account"), **terms)
        except InvalidRequest as error:
            raise InvalidRequest(f"Line {row.line}: {error}") from None
        if opening.receipt in openings:
            raise row.invalid("account", f"line {openings[opening.receipt][0]} has the same account, kind and expiry")
        if len(openings) == MAX_ROWS:
            raise TooLarge(f"A file has at most {MAX_ROWS:,} balances; split it.")
        openings[opening.receipt] = row.line, opening
        total, exact_total = total + amount, exact_total + exact
    return list(openings.values())
