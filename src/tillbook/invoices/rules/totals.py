"""Working out an invoice.

Its total is the account's debt at the month's end, less what was then due on earlier invoices. Whatever has happened
to the account, no debt can thus be missed or invoiced twice. The lines explain that figure.
"""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from tillbook.core.accounts.records import AccountState
from tillbook.invoices.records import CENT, Booked, Cut, Invoice, InvoiceLine, LineKind, Period, Terms

STRIPES_MINIMUM = 50 * CENT
"""Stripe collects no less, so a smaller amount waits for the next invoice."""
MOST_LINES = 100
"""Stripe takes no more than 250 lines, each in a request of its own."""


def draft(account: AccountState, earlier: Sequence[Invoice], period: Period, booked: Booked, terms: Terms) -> Invoice:
    start, end = Cut(booked.after_sequence, period.start), Cut(booked.last_sequence, period.end)
    before, by_then = _settled(earlier, start), _settled(earlier, end)
    invoiced = sum(invoice.total for invoice in earlier)
    new_debt = booked.debt - (invoiced - by_then.total())

    sums = Counter({(line.kind, line.model): line.amount for line in booked.lines})
    sums["voided", None] = by_then["voided"] - before["voided"]
    sums["written_off", None] += by_then["written_off"] - before["written_off"]
    sums["brought_forward", None] = (
        earlier[-1].carried if booked.debt_before is None else booked.debt_before - (invoiced - before.total())
    )
    sums["credit", None] = new_debt - sums.total()

    # A month in the customer's favour first lowers what is due on earlier invoices.
    credited = sums["credited", None] = whole_cents(min(max(0, -new_debt), sum(invoice.due for invoice in earlier)))
    total = whole_cents(max(0, new_debt))
    if terms.rail == "stripe" and total < STRIPES_MINIMUM:
        total = 0
    carried = new_debt + credited - total
    sums["rounding" if abs(carried) < CENT else "carried", None] -= carried

    calls = {(line.kind, line.model): line.calls for line in booked.lines}
    lines = [InvoiceLine(kind, amount, model, calls.get((kind, model), 0)) for (kind, model), amount in sums.items()]
    lines.sort(key=lambda line: (get_args(LineKind).index(line.kind), line.model is None, line.model))
    is_sent = terms.rail == "stripe" and total > 0
    return Invoice(
        account=account.id,
        month=period.month,
        name=account.name,
        email=account.email,
        timezone=period.timezone,
        period_start=period.start,
        period_end=period.end,
        lines=tuple(line for line in lines if line.amount or line.calls),
        total=total,
        carried=carried,
        due=total,
        tax=None if is_sent and terms.is_taxed else 0,
        rail="stripe" if is_sent else "bank",
        after_sequence=booked.after_sequence,
        last_sequence=booked.last_sequence,
        debt=booked.debt,
        due_earlier=invoiced - by_then.total() - credited,
    )


def in_cents(invoice: Invoice) -> list[tuple[str, int]]:
    """Return the lines to the nearest cent, each with its description. Small ones share a line, and all add up."""
    lines = [line for line in invoice.lines if line.kind != "rounding"]
    shown = sorted(lines, key=lambda line: -abs(line.amount))[:MOST_LINES]
    rounded = [(line.description, whole_cents(line.amount + CENT // 2)) for line in lines if line in shown]
    rest = "Other lines and rounding" if len(lines) > MOST_LINES else "Rounding"
    rounded.append((rest, invoice.total - sum(amount for _, amount in rounded)))
    return [line for line in rounded if line[1]]


def whole_cents(amount: int) -> int:
    return amount - amount % CENT


def _settled(invoices: Sequence[Invoice], cut: Cut) -> Counter[str]:
    sums = Counter[str]()
    for invoice in invoices:
        for settlement in invoice.settlements:
            if settlement.is_before(cut):
                sums[settlement.kind] += settlement.amount
    return sums
