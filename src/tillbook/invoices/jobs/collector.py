"""Sending invoices through Stripe, and following them there. An event only says which invoice to ask about."""

from contextlib import suppress

from tillbook.db.records import SERVICE
from tillbook.engine import Services
from tillbook.errors import NotFound, Refusal
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.jobs.stripe import Sent, StripeInvoice, StripeInvoices
from tillbook.invoices.operations.collecting import ClaimInvoice, NoteInvoiceFailure, SeeInvoice
from tillbook.invoices.records import CENT, Invoice, RailInvoice
from tillbook.invoices.rules.collecting import must_be_closed, untold
from tillbook.payments.jobs.crediting import close_credited_payments
from tillbook.payments.jobs.customers import Customers
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.operations.facts import Observe
from tillbook.payments.rails.stripe.rail import Stripe
from tillbook.payments.records.facts import InvoiceChanged, Paid


class InvoiceCollector(PaymentService):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        rail = self._rails.named("stripe")
        assert isinstance(rail, Stripe)
        self._rail, self._stripe, self._issuer = rail, StripeInvoices(rail), services[Issuer]
        services[FactRouter].on_invoice = self.look

    async def run(self) -> None:
        """Take each invoice's next step. An outage ends the run, and the claimed invoice is tried again later."""
        sent = Sent(self._rail)
        while due := await self._issuer.queries.to_check(self._clock()):
            for each in due:
                key = {"account": each.account, "month": each.month}
                if invoice := await self._engine.submit(ClaimInvoice(**key)):
                    try:
                        await self._follow(invoice, sent)
                    except Refusal as refusal:
                        await self._engine.submit(NoteInvoiceFailure(**key, failure=str(refusal)))

    async def look(self, changed: InvoiceChanged) -> None:
        """Book how an invoice stands at Stripe. After a restore, its month may have to be closed again first."""
        with suppress(NotFound):
            await self._issuer.catch_up(changed.account)
        seen = await self._stripe.read(await self._stripe.get(changed.reference), changed.reference)
        if invoice := await self._issuer.queries.find(changed.account, changed.month):
            await self._book(invoice, seen)
            return
        for id, amount in seen.payments.items():
            paid = Paid(
                top_up=None, payment_id=id, local_amount=amount // CENT, currency="USD", live=self._rail.is_live
            )
            await self._engine.submit(Observe(account=SERVICE, rail="stripe", fact=paid))

    async def _follow(self, invoice: Invoice, sent: Sent) -> None:
        found = await (self._stripe.get(invoice.reference) if invoice.reference else self._find_or_send(invoice, sent))
        if found is None:
            await self._engine.submit(SeeInvoice(account=invoice.account, month=invoice.month, seen=None))
            return
        reference = invoice.reference or found.id
        invoice = await self._book(invoice, seen := await self._stripe.read(found, reference))
        if any(untold(invoice, seen)):
            found = await self._stripe.lower(found, invoice, seen)
            invoice = await self._book(invoice, await self._stripe.read(found, reference))
        if must_be_closed(invoice):
            await self._book(invoice, await self._stripe.read(await self._stripe.close(found, invoice), reference))

    async def _find_or_send(self, invoice: Invoice, sent: Sent) -> StripeInvoice | None:
        customers = self._services[Customers]
        # A restore may have lost the customer along with the invoice.
        if not await customers.find("stripe", invoice.account) and (earlier := await sent.customer_of(invoice)):
            await customers.remember("stripe", invoice.account, earlier)
        customer = await (customers.of if invoice.is_open else customers.find)("stripe", invoice.account)
        found = await self._stripe.find(invoice, customer) if customer else None
        if found and found.status != "draft":
            return await self._stripe.get(found.id)
        return await self._stripe.send(invoice, customer, found) if customer and invoice.is_open else None

    async def _book(self, invoice: Invoice, seen: RailInvoice) -> Invoice:
        new = [id for id in seen.payments if not await self._queries.find_payment(id)]
        pauses = (await self._issuer.settings()).pause_overdue
        seeing = SeeInvoice(account=invoice.account, month=invoice.month, seen=seen, pauses=pauses)
        invoice = await self._engine.submit(seeing)
        router = self._services[FactRouter]
        for id in new:  # Its refunds and disputes may have come first, and passed for those of another sale.
            await router.inbox.empty_for(id)
            await router.observe_all("stripe", await self._rail.reversals_of(await self._queries.payment(id)))
        if new:
            await close_credited_payments(self._database, self._engine)
        return invoice
