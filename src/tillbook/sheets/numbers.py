"""Exact numbers: 1,234.50, 1.234,50, 1 234,5, $12, (12.50), 1.5E-06."""

import re
from collections.abc import Iterable
from fractions import Fraction

from tillbook.sheets.columns import Column
from tillbook.sheets.sheet import Sheet

_LOOKALIKES = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019", "-   '")


def _digits(point: str, comma: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{comma} '])\d{{3}}(?:(?P=mark)\d{{3}})*(?![eE])"
    return re.compile(
        rf"(?=[{point}]?\d)(?P<whole>\d*|{grouped})(?:[{point}](?P<part>\d*))?(?:[eE](?P<power>[-+]?\d{{1,2}}))?",
        re.ASCII,
    )


_DIGITS = {"a decimal point": _digits(".", ","), "a decimal comma": _digits(",", ".")}
_NEGATIVE = {("", ""): False, ("+", ""): False, ("-", ""): True, ("", "-"): True, ("(", ")"): True}
_SIGNED = re.compile(r"([-+(]?) *(.*?) *([-)]?)", re.DOTALL)


class Numbers(Column[Fraction]):
    conventions = tuple(_DIGITS)
    remedy = "Write it without a thousands separator and, if it has three decimals, with a fourth"

    def __init__(self, sheet: Sheet, *names: str, signs: Iterable[str] = ("$", "US$", "USD")) -> None:
        """Only the currency `signs` are passed over, so that €5 is not taken for $5."""
        super().__init__(sheet, *names)
        signs = list(signs)
        any_sign = "|".join(map(re.escape, signs))
        self._sign = re.compile(rf"^([-+(]?) *(?:{any_sign}) *| *(?:{any_sign})(?=[-)]?$)")
        self.expected = f"a number, plain or with {' or '.join(signs)}" if signs else "a number"

    def readings(self, text: str) -> dict[str, Fraction]:
        if text.isascii() and text.isdigit():
            return dict.fromkeys(_DIGITS, Fraction(int(text)))
        if readings := _unsigned(text):
            return readings
        signed = _SIGNED.fullmatch(self._sign.sub(r"\1", text.translate(_LOOKALIKES), count=1))
        if not signed or (is_negative := _NEGATIVE.get((signed[1], signed[3]))) is None:
            return {}
        return {convention: -value if is_negative else value for convention, value in _unsigned(signed[2]).items()}


def _unsigned(text: str) -> dict[str, Fraction]:
    return {convention: _value(found) for convention, digits in _DIGITS.items() if (found := digits.fullmatch(text))}


def _value(found: re.Match[str]) -> Fraction:
    whole, mark, part, power = found.groups("")
    digits, shift = int(whole.replace(mark, "") + part), int(power or 0) - len(part)
    return Fraction(digits * 10**shift) if shift > 0 else Fraction(digits, 10**-shift)
