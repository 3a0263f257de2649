"""Entries, calls and invoices as CSV, in dollars, or as JSON Lines, in the API's own shape."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

import msgspec

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.engine.public import public
from tillbook.money.amounts import plain_dollars

Columns = Mapping[str, tuple[str, Callable[[Any], object] | None]]
"""A file's headings, each with the field that it shows and the conversion for a value that is not `None`."""

# Where semicolons separate cells, one begins after each, quoted or not. The last four signs are the full-width forms.
_BEFORE_A_FORMULA = re.compile(r'(?<![^;])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def _own(names: str) -> Columns:
    """Return columns for values that the ledger made, which need no conversion."""
    return {name: (name, None) for name in names.split()}


def _each(convert: Callable[[Any], object], names: str) -> Columns:
    return {name: (name, convert) for name in names.split()}


def _within(part: str, columns: Columns) -> Columns:
    return {name: (f"{part}.{field}", convert) for name, (field, convert) in columns.items()}


def inert(text: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    is_plain = text[:1].isalnum() and ";" not in text  # Nearly all are, and this is far quicker to tell.
    return text if is_plain else _BEFORE_A_FORMULA.sub("'", text)


JOURNAL: Columns = {
    **_own("id"),
    **_each(inert, "account"),
    **_own("sequence kind"),
    **_each(msgspec.to_builtins, "booked_at occurred_at"),
    **_each(plain_dollars, "amount balance_after"),
    **_own("charge_id"),
    **_each(inert, "house corrects payment_id reason actor currency"),
    **_own("local_amount"),
}
USAGE: Columns = {
    **_own("id"),
    **_each(msgspec.to_builtins, "occurred_at"),
    **_each(inert, "account model service_tier"),
    **{unit: ("usage", attrgetter(unit)) for unit in TOKENS},
    **_each(plain_dollars, "cost amount refunded"),
    **_own("estimated byok price_book markup_bps"),
    **_each(inert, "user feature run app key_id request_id provider_request_id description"),
    **_each(lambda metadata: inert(msgspec.json.encode(metadata).decode()), "metadata"),
    **_each(lambda marks: inert(" | ".join(marks)), "unpriced"),
}
TRANSFERS: Columns = {
    **_each(inert, "id"),
    **_each(msgspec.to_builtins, "booked_at occurred_at"),
    **_each(inert, "source target"),
    **_each(plain_dollars, "amount"),
    **_each(inert, "account about"),
}
INVOICES: Columns = {
    **_within("invoice", _own("number month state timezone")),
    **_within("invoice", _each(inert, "account name email")),
    **_within("invoice", _each(msgspec.to_builtins, "period_start period_end issued_at due_at")),
    **_within("line", {**_own("kind calls"), **_each(inert, "model description"), **_each(plain_dollars, "amount")}),
    **_within("invoice", _each(plain_dollars, "total tax due")),
}


class _Echo:
    write = staticmethod(str)


def csv_writer() -> Callable[[Iterable[object]], str]:
    """Return a function that turns cells into a line of CSV."""
    return csv.writer(_Echo(), quoting=csv.QUOTE_ALL).writerow


def csv_lines(records: Iterable[object], columns: Columns) -> Iterator[str]:
    line = csv_writer()
    fields = attrgetter(*(field for field, _ in columns.values()))
    conversions = [(position, convert) for position, (_, convert) in enumerate(columns.values()) if convert]
    yield line(columns)
    for record in records:
        cells = list(fields(record))
        for position, convert in conversions:
            if (value := cells[position]) is not None:
                cells[position] = convert(value)
        yield line(cells)


def json_lines(records: Iterable[object]) -> Iterator[str]:
    encode = msgspec.json.Encoder().encode
    return (encode(public(record)).decode() + "\n" for record in records)
