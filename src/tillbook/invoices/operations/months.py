"""The commands with which the jobs close a month, number its invoice and mark it as overdue."""

from datetime import datetime

from tillbook.core.journal.records import ENTRIES
from tillbook.engine import Command, LoadedAccount, Needs, Result, Spec
from tillbook.invoices.records import INVOICES, INVOICES_OF, Booked, Invoice, Period, Terms
from tillbook.invoices.rules import issuing, settling


class InvoiceCommand(Command[Result], kw_only=True):
    spec = Spec(moves_money=False)

    def needs(self, account: LoadedAccount) -> Needs:
        yield INVOICES_OF(account.id)

    def invoice(self, account: LoadedAccount, month: str) -> Invoice:
        for invoice in account.found(INVOICES_OF):
            if invoice.month == month:
                return invoice
        raise INVOICES.missing(month)


class AwaitMonthEnd(InvoiceCommand[None], kw_only=True, tag="await_month_end"):
    """Note when the running month ends. A rule cannot know that, since the time zone may be the configured one."""

    replaces: datetime
    end: datetime

    def apply(self, account: LoadedAccount) -> None:
        if account.state.invoice_due_at == self.replaces:
            account.state.invoice_due_at = self.end


class CloseMonth(InvoiceCommand[Invoice | None], kw_only=True, tag="close_month"):
    period: Period
    booked: Booked
    terms: Terms

    def needs(self, account: LoadedAccount) -> Needs:
        yield INVOICES_OF(account.id)
        yield ENTRIES.by_key(account.id, self.booked.last_sequence + 1)

    def apply(self, account: LoadedAccount) -> Invoice | None:
        return issuing.close_month(account, self.period, self.booked, self.terms)


class NumberInvoice(InvoiceCommand[Invoice], kw_only=True, tag="number_invoice"):
    month: str
    number: int

    def apply(self, account: LoadedAccount) -> Invoice:
        return issuing.give_number(account, self.invoice(account, self.month), self.number)


class MarkOverdue(InvoiceCommand[Invoice], kw_only=True, tag="mark_overdue"):
    month: str
    pauses: bool

    def apply(self, account: LoadedAccount) -> Invoice:
        return settling.mark_overdue(account, self.invoice(account, self.month), pauses=self.pauses)
