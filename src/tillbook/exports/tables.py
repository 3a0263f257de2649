"""Entries and calls as CSV, in dollars, or as JSON Lines, in the API's own shape."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from tillbook.money.amounts import plain_dollars
from tillbook.rules.records import Charge, Entry, HouseEntry
from tillbook.rules.rollups import TOKENS

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]

_FORMULA_SIGNS = frozenset("=+-@\uff1d\uff0b\uff0d\uff20")  # With their full-width forms.


def _own(names: str) -> Columns[Any]:
    """Values that the ledger made."""
    return {name: attrgetter(name) for name in names.split()}


def _each(convert: Callable[[Any], object], names: str) -> Columns[Any]:
    def cell(name: str) -> Callable[[Any], object]:
        return lambda record: None if (value := getattr(record, name)) is None else convert(value)

    return {name: cell(name) for name in names.split()}


def inert(text: str) -> str:
    """A spreadsheet shows what follows an apostrophe as text."""
    return f"'{text}" if text.lstrip()[:1] in _FORMULA_SIGNS else text


def _time(at: datetime) -> str:
    return at.isoformat().replace("+00:00", "Z")


JOURNAL: Columns[Entry] = {
    **_own("id"),
    **_each(inert, "account"),
    **_own("sequence kind"),
    **_each(_time, "booked_at occurred_at"),
    **_each(plain_dollars, "amount balance_after"),
    **_own("charge_id"),
    **_each(inert, "house corrects payment_id reason actor currency"),
    **_own("local_amount"),
}
USAGE: Columns[Charge] = {
    **_own("id"),
    **_each(_time, "occurred_at"),
    **_each(inert, "account model service_tier"),
    **{unit: lambda call, unit=unit: getattr(call.usage, unit, None) for unit in TOKENS},
    **_each(plain_dollars, "cost amount refunded"),
    **_own("estimated byok price_book markup_bps"),
    **_each(inert, "user feature run app key_id request_id provider_request_id description"),
    **_each(lambda metadata: msgspec.json.encode(metadata).decode(), "metadata"),
}
TRANSFERS: Columns[HouseEntry] = {
    **_each(inert, "id"),
    **_each(_time, "booked_at occurred_at"),
    **_each(inert, "source target"),
    **_each(plain_dollars, "amount"),
    **_each(inert, "account about"),
}


class _Echo:
    write = staticmethod(str)


def csv_lines(records: Iterable[T], columns: Columns[T], *, with_header: bool = True) -> Iterator[str]:
    # All quoted, or a spreadsheet that splits at semicolons would find a formula in the middle of a text.
    line, cells = csv.writer(_Echo(), quoting=csv.QUOTE_ALL).writerow, tuple(columns.values())
    if with_header:
        yield line(columns)
    for record in records:
        yield line([cell(record) for cell in cells])


def json_lines(records: Iterable[object]) -> Iterator[str]:
    encode = msgspec.json.Encoder().encode
    return (encode(record).decode() + "\n" for record in records)
