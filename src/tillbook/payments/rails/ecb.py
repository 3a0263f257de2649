"""Exchange rates, from the European Central Bank's files or from a plain list of `date,currency,per_usd`."""

import asyncio
import codecs
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from datetime import date
from fractions import Fraction
from typing import NamedTuple
from xml.parsers import expat

from tillbook.errors import InvalidRequest, Refusal
from tillbook.money.currencies import NATIONAL, PAR, USD
from tillbook.outside import call
from tillbook.payments.records.payments import ExchangeRate
from tillbook.sheets.dates import Dates
from tillbook.sheets.lines import Lines
from tillbook.sheets.numbers import Numbers
from tillbook.sheets.sheet import Sheet

DAILY_URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-daily.xml"
MAX_BYTES = 16 * 2**20

_EUR = "EUR"
_LONG, _WIDE = ("date", "currency", "per_usd"), ("Date", USD)
_SIGNS = "$€£¥₹₩"
_NOT_QUOTED = ("", "-", "N/A", "#N/A")
_MAX_RATE = 10**8 * PAR  # Fits a database's 64 bits.

_Rates = dict[tuple[date, str], Fraction]


class _Quote(NamedTuple):
    line: int
    day: date
    currency: str
    rate: Fraction


async def download(url: str) -> list[ExchangeRate]:
    """Download and read a file of rates. A failure raises `Outage` or `Refusal`."""
    answer = await call("The source of exchange rates", "GET", url)
    if not answer.is_ok:
        raise answer.refusal()
    try:
        return await asyncio.to_thread(read_rates, answer.body)
    except InvalidRequest as error:
        raise Refusal(f"The downloaded exchange rates cannot be used. {error}") from None


def read_rates(content: bytes) -> list[ExchangeRate]:
    """Return the newest rate of each currency, in the order of their codes."""
    if len(content) <= MAX_BYTES and content.startswith(b"PK\x03\x04"):
        content = _unzipped(content)
    if len(content) > MAX_BYTES:
        raise InvalidRequest(f"A file of exchange rates has at most {MAX_BYTES // 2**20} MiB.")
    if content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        rates = _per_dollar(_checked(_xml_quotes(content), base=_EUR))
    elif all(map((sheet := Sheet(Lines(content), _LONG, _WIDE)).has, _LONG)):
        rates = _checked(_long_quotes(sheet), base=USD)
    else:
        rates = _per_dollar(_checked(_wide_quotes(sheet), base=_EUR))
    newest = {currency: day for day, currency in sorted(rates) if currency != USD}
    if not newest:
        raise InvalidRequest("The file has no exchange rates against the dollar.")
    return [_rounded(currency, day, rates[day, currency]) for currency, day in sorted(newest.items())]


def _checked(quotes: Iterable[_Quote], base: str) -> _Rates:
    rates: _Rates = {}
    for line, day, currency, rate in quotes:
        if rate <= 0:
            raise InvalidRequest(f"Line {line}: the rate of {currency} must be above zero.")
        if currency == base and rate != 1:
            raise InvalidRequest(f"Line {line}: this kind of file has rates per {base}, so that of {base} must be 1.")
        if rates.setdefault((day, currency), rate) != rate:
            raise InvalidRequest(f"Line {line}: {currency} has two different rates for {day}.")
    return rates


def _per_dollar(per_euro: _Rates) -> _Rates:
    """Convert rates per euro into rates per dollar. A day without a rate for the dollar is left out."""
    dollar = {day: rate for (day, currency), rate in per_euro.items() if currency == USD}
    others = {(day, currency): rate / dollar[day] for (day, currency), rate in per_euro.items() if day in dollar}
    return others | {(day, _EUR): 1 / rate for day, rate in dollar.items()}


def _rounded(currency: str, day: date, per_dollar: Fraction) -> ExchangeRate:
    if not 0 < (rate := round(per_dollar * PAR)) <= _MAX_RATE:
        raise InvalidRequest(f"The rate of {currency} for {day} must be from 0.0000000001 to 100,000,000 a dollar.")
    return ExchangeRate(currency, day.isoformat(), rate)


def _long_quotes(sheet: Sheet) -> Iterator[_Quote]:
    days, rates = Dates(sheet, "date"), Numbers(sheet, "per_usd", signs=_SIGNS)
    for row in sheet:
        day, currency = days.read(row), row.cell("currency").upper()
        if currency not in NATIONAL:
            raise row.invalid("currency", f"{currency[:20]!r} is not one of {', '.join(sorted(NATIONAL))}")
        yield _Quote(row.line, day, currency, rates.read(row))


def _wide_quotes(sheet: Sheet) -> Iterator[_Quote]:
    currencies = [currency for currency in NATIONAL if sheet.has(currency)]
    days, rates = Dates(sheet, "Date"), Numbers(sheet, *currencies, signs=_SIGNS)
    for row in sheet:
        day = days.read(row)
        for currency in currencies:
            if row.cell(currency).upper() not in _NOT_QUOTED:
                yield _Quote(row.line, day, currency, rates.read(row, currency))


def _xml_quotes(content: bytes) -> list[_Quote]:
    parser, quotes, day = expat.ParserCreate("utf-8"), [], ""

    def read_cube(name: str, cube: dict[str, str]) -> None:
        nonlocal day
        day = cube.get("time", day).strip()
        if (currency := cube.get("currency", "").strip().upper()) not in NATIONAL:
            return
        line, rate = parser.CurrentLineNumber, cube.get("rate", "").strip()
        if not re.fullmatch(r"-?\d{1,20}(\.\d{1,20})?", rate):
            raise InvalidRequest(f"Line {line}: the rate of {currency}, {rate[:40]!r}, is not a number like 1.0939.")
        try:
            quotes.append(_Quote(line, date.fromisoformat(day), currency, Fraction(rate)))
        except ValueError:
            raise InvalidRequest(f"Line {line}: the day of {currency}, {day[:40]!r}, is not like 2026-12-25.") from None

    def refuse_doctype(*declaration: object) -> None:
        raise InvalidRequest("The file has a DOCTYPE, as a web page does, so it is not the ECB's XML.")

    parser.StartElementHandler, parser.StartDoctypeDeclHandler = read_cube, refuse_doctype
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise InvalidRequest(f"The file is not well-formed XML in UTF-8: {error}.") from None
    return quotes


def _unzipped(content: bytes) -> bytes:
    """Unpack an archive of one file, which is how the ECB hands out its CSV files."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if len(names := archive.namelist()) != 1:
                raise InvalidRequest('The file is a workbook, or an archive of several files. Save it as "CSV UTF-8".')
            with archive.open(names[0]) as file:
                return file.read(MAX_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise InvalidRequest("The ZIP archive is damaged or encrypted.") from None
