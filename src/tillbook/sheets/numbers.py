"""Exact numbers: 1,234.50, 1.234,50, 1 234,5, $12, (12.50), 1.5E-06."""

import re
from collections.abc import Iterable
from fractions import Fraction

from tillbook.sheets.columns import Column
from tillbook.sheets.table import Row, Table

_LOOKALIKES = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019", "-   '")


def _digits(point: str, comma: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{comma} '])\d{{3}}(?:(?P=mark)\d{{3}})*(?![eE])"
    return re.compile(
        rf"(?=[{point}]?\d)(?P<whole>\d*|{grouped})(?:[{point}](?P<part>\d*))?(?:[eE](?P<power>[-+]?\d{{1,2}}))?",
        re.ASCII,
    )


DECIMAL_POINT = "a decimal point"

_DIGITS = {DECIMAL_POINT: _digits(".", ","), "a decimal comma": _digits(",", ".")}
_PLAIN = re.compile(r"(\d{1,20})([.,])(\d{1,40})", re.ASCII)
_CONVENTION_OF = dict(zip(".,", ({convention} for convention in _DIGITS), strict=True))
_NEGATIVE = {("", ""): False, ("+", ""): False, ("-", ""): True, ("", "-"): True, ("(", ")"): True}
_SIGNED = re.compile(r"([-+(]?) *(.*?) *([-)]?)", re.DOTALL)


class Numbers(Column[Fraction]):
    conventions = tuple(_DIGITS)
    remedy = "Write it without a thousands separator and, if it has three decimals, with a fourth"

    def __init__(self, table: Table, *names: str, signs: Iterable[str] = ("$", "US$", "USD")) -> None:
        """Pass over only the currency `signs`, so that €5 is not taken for $5."""
        super().__init__(table, *names)
        signs = list(signs)
        any_sign = "|".join(map(re.escape, signs))
        self._sign = re.compile(rf"^([-+(]?) *(?:{any_sign}) *| *(?:{any_sign})(?=[-)]?$)")
        self.expected = f"a number, plain or with {' or '.join(signs)}" if signs else "a number"

    def ratio(self, row: Row, name: str) -> tuple[int, int]:
        """Return what `read` does as a numerator and a denominator, which is several times as fast in a long file."""
        found = _PLAIN.fullmatch(row.cell(name))
        if found and self._possible == _CONVENTION_OF[found[2]]:
            return int(found[1] + found[3]), 10 ** len(found[3])
        return self.read(row, name).as_integer_ratio()

    def readings(self, text: str) -> dict[str, Fraction]:
        if text.isascii() and text.isdigit():
            return dict.fromkeys(_DIGITS, Fraction(int(text)))
        if text.startswith("0E-") and text[3:].isdigit():  # How a decimal type may print zero, with any exponent.
            return dict.fromkeys(_DIGITS, Fraction(0))
        if readings := _unsigned(text):
            return readings
        signed = _SIGNED.fullmatch(self._sign.sub(r"\1", text.translate(_LOOKALIKES), count=1))
        if not signed or (is_negative := _NEGATIVE.get((signed[1], signed[3]))) is None:
            return {}
        return {convention: -value if is_negative else value for convention, value in _unsigned(signed[2]).items()}


class WholeNumbers(Numbers):
    """A column of whole numbers from zero up. Here 1,234 and 1.234 can only be thousands."""

    remedy = "Write it without a thousands separator or decimals"

    def __init__(self, table: Table, *names: str) -> None:
        super().__init__(table, *names, signs=())
        self.expected = "a whole number, zero or more"

    def readings(self, text: str) -> dict[str, Fraction]:
        readings = super().readings(text)
        return {convention: value for convention, value in readings.items() if value >= 0 and value.denominator == 1}


def _unsigned(text: str) -> dict[str, Fraction]:
    return {convention: _value(found) for convention, digits in _DIGITS.items() if (found := digits.fullmatch(text))}


def _value(found: re.Match[str]) -> Fraction:
    whole, mark, part, power = found.groups("")
    digits, shift = int(whole.replace(mark, "") + part), int(power or 0) - len(part)
    return Fraction(digits * 10**shift) if shift > 0 else Fraction(digits, 10**-shift)
