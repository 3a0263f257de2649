"""Closing an account's month."""

from datetime import timedelta

from msgspec.structs import replace

from tillbook.core.journal.records import ENTRIES
from tillbook.engine.loaded import LoadedAccount
from tillbook.invoices.records import CENT, Booked, Invoice, Period, Settlement, Terms
from tillbook.invoices.rules.calendar import next_period
from tillbook.invoices.rules.settling import announce_closing, as_it_stands, invoices_of, spread, tell
from tillbook.invoices.rules.totals import draft


def close_month(account: LoadedAccount, period: Period, booked: Booked, terms: Terms) -> Invoice | None:
    """Store the invoice for a month that was added up with no lock held, or return `None` if that is out of date."""
    state, earlier, now = account.state, invoices_of(account), account.context.now
    invoicing, last = state.invoicing, earlier[-1] if earlier else None
    if not (invoicing and invoicing.since):
        return None
    if period != next_period(last, invoicing.since, invoicing.timezone or period.timezone):
        return None
    # A batch that began before the month's end may have committed after the sums were read.
    following = account[ENTRIES].get(booked.last_sequence + 1)
    if period.end > account.context.sure_until or (following and following.booked_at < period.end):
        return None
    state.booked_at = max(state.booked_at or period.end, period.end)  # A process whose clock lags books in the next.

    invoice = draft(state, earlier, period, booked, terms)
    state.invoicing, state.invoice_due_at = replace(invoicing, since=period.end, early=()), None
    credited = sum(line.amount for line in invoice.lines if line.kind == "credited")
    spread(account, Settlement("credited", credited, period.end, booked.last_sequence))
    invoice = replace(invoice, state="open" if invoice.total else "paid", issued_at=now)
    account.put(replace(invoice, due_at=now + timedelta(days=terms.due_days)))
    state.invoice_due_at = next_period(invoice, period.end, period.timezone).end
    for settlement in invoicing.early:
        if not settlement.is_before(invoice.cut):
            spread(account, settlement)
    _rest_if_prepaid(account)
    return as_it_stands(account, invoice)


def give_number(account: LoadedAccount, invoice: Invoice, number: int) -> Invoice:
    """Issue an invoice. A month in which nothing happened is no event."""
    if invoice.number:
        return invoice
    check_at = account.context.now if invoice.rail != "bank" else None
    invoice = account.put(replace(invoice, number=number, check_at=check_at))
    if any(line.kind not in ("brought_forward", "rounding", "carried") for line in invoice.lines) or invoice.total:
        tell(account, "invoice.issued", invoice, "is issued")
    if invoice.total and not invoice.is_open:
        announce_closing(account, invoice)
    return invoice


def _rest_if_prepaid(account: LoadedAccount) -> None:
    """Stop invoicing an account that is no longer post-paid, once it owes nothing.

    An open invoice can still be voided or corrected, which only a later invoice can show.
    """
    state = account.state
    assert state.invoicing
    owes = state.all_debt >= CENT or any(invoice.due for invoice in invoices_of(account))
    is_up_to_date = state.invoice_due_at is not None and state.invoice_due_at > account.context.now
    if state.limit_in_force == 0 and is_up_to_date and not owes:
        state.invoicing, state.invoice_due_at = replace(state.invoicing, since=None), None
