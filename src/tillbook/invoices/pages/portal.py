"""The portal's pages for a customer's invoices."""

from starlette.responses import Response

from tillbook.errors import InvalidRequest, NotFound
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.operations.invoices import GetInvoice
from tillbook.invoices.pages.downloads import as_csv
from tillbook.web.customer import customer_of
from tillbook.web.kit import Pages, Visit

pages = Pages()


@pages.page("/invoices")
async def _list(visit: Visit) -> Response:
    issuer = visit.ledger.services[Issuer]
    await issuer.catch_up(visit.account)
    invoices = await issuer.queries.of_account(visit.account)
    return (await customer_of(visit)).page("own_invoices.html", invoices=invoices[::-1])


@pages.page("/invoices/{id}")
async def _show(visit: Visit) -> Response:
    try:
        month = None if visit.id() == "draft" else visit.id()
        invoice = await visit.ledger.call(GetInvoice, account=visit.account, month=month)
    except InvalidRequest:
        raise NotFound("There is no such invoice.") from None
    if visit.query("format") == "csv":
        return as_csv(invoice)
    return (await customer_of(visit)).page("own_invoice.html", invoice=invoice)
