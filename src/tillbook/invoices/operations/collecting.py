"""The commands with which a job follows an invoice at its rail."""

from datetime import timedelta

from msgspec.structs import replace

from tillbook.core.credit.rules.purchases import of_payment
from tillbook.core.outbox.rules import announce
from tillbook.engine import LoadedAccount, Needs, Spec
from tillbook.invoices.operations.months import InvoiceCommand
from tillbook.invoices.records import INVOICES_OF, Invoice, RailInvoice
from tillbook.invoices.rules import collecting

_CLAIM_LASTS, _AFTER_A_REFUSAL = timedelta(minutes=5), timedelta(hours=1)


class ClaimInvoice(InvoiceCommand[Invoice | None], kw_only=True, tag="claim_invoice"):
    """Return an invoice whose turn has come, and keep other processes from it for a while."""

    month: str

    def apply(self, account: LoadedAccount) -> Invoice | None:
        invoice, now = self.invoice(account, self.month), account.context.now
        is_due = invoice.check_at is not None and invoice.check_at <= now
        return account.put(replace(invoice, check_at=now + _CLAIM_LASTS)) if is_due else None


class SeeInvoice(InvoiceCommand[Invoice], kw_only=True, tag="see_invoice"):
    month: str
    seen: RailInvoice | None
    """`None` means that the rail has no such invoice."""
    pauses: bool = False

    spec = Spec(adds_credit=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield INVOICES_OF(account.id)
        for payment_id in (self.seen.reference, *self.seen.payments) if self.seen else ():
            yield from of_payment(account.id, payment_id)

    def apply(self, account: LoadedAccount) -> Invoice:
        invoice = self.invoice(account, self.month)
        if self.seen:
            return collecting.see(account, invoice, self.seen, pauses=self.pauses)
        return invoice if invoice.is_open or invoice.reference else account.put(replace(invoice, check_at=None))


class NoteInvoiceFailure(InvoiceCommand[Invoice], kw_only=True, tag="note_invoice_failure"):
    month: str
    failure: str

    def apply(self, account: LoadedAccount) -> Invoice:
        invoice = self.invoice(account, self.month)
        if invoice.failure != self.failure:
            message = f"{invoice.title} to {account.id!r} is stuck, and is tried again each hour. {self.failure}"
            once = account.id, invoice.month, self.failure
            announce(account, "invoice.failed", message, once=once, month=invoice.month, number=invoice.number)
        return account.put(replace(invoice, failure=self.failure, check_at=account.context.now + _AFTER_A_REFUSAL))
