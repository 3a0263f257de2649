"""Invoices as rows of a table: one for each line, so that an invoice's rows add up to its total."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tillbook.invoices.records import Invoice, InvoiceLine


class Row(NamedTuple):
    invoice: Invoice
    line: InvoiceLine


def rows(invoices: Iterable[Invoice]) -> Iterator[Row]:
    """An invoice with no lines has a row too, so that no number is missing."""
    return (Row(invoice, line) for invoice in invoices for line in invoice.lines or [InvoiceLine("usage", 0)])
