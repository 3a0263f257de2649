"""Telling a post-paid account's monthly invoices from Stripe's others. `invoices/jobs/` sends and follows them."""

from msgspec import Struct

from tillbook.invoices.records import CENT, RailState
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe.objects import Envelope, Event, decode
from tillbook.payments.records.facts import Fact, InvoiceChanged


class _Marked(Struct):
    metadata: dict[str, str] | None = None


class _Invoice(Struct):
    id: str
    status: RailState
    amount_paid: int
    metadata: dict[str, str]

    def as_facts(self) -> list[Fact]:
        whose = {"account": self.metadata["tillbook_account"], "month": self.metadata["tillbook_month"]}
        changed = InvoiceChanged(reference=self.id, state=self.status, paid=self.amount_paid * CENT, **whose)
        return [] if self.status == "draft" else [changed]


def of_event(stamper: Stamper, body: bytes) -> list[Fact]:
    is_about_one = decode(body, Envelope).type.startswith("invoice.")
    if is_about_one and _is_ours(stamper, decode(body, Event[_Marked]).data.object):
        return decode(body, Event[_Invoice]).data.object.as_facts()
    return []


def of_invoice(stamper: Stamper, body: bytes) -> list[Fact]:
    is_ours = _is_ours(stamper, decode(body, _Marked, "an invoice"))
    return decode(body, _Invoice, "an invoice").as_facts() if is_ours else []


def _is_ours(stamper: Stamper, invoice: _Marked) -> bool:
    marks = invoice.metadata or {}
    return marks.get("tillbook_ledger") == stamper.mark and {"tillbook_account", "tillbook_month"} <= marks.keys()
