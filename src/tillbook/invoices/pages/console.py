"""The console's pages for invoices, their payment and write-offs."""

from starlette.responses import Response

from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.operations.invoices import GetInvoice, PayInvoice, SetInvoicing, WriteOff
from tillbook.invoices.pages.downloads import as_csv
from tillbook.invoices.records import Invoice, Invoicing
from tillbook.invoices.rules.payments import payable
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.formats import exact
from tillbook.web.kit.forms import REASON, optional_amount
from tillbook.web.queries import ROWS

pages = Pages()


@pages.page("/invoices")
async def _all(visit: Visit) -> Response:
    only_open = bool(visit.query("open"))
    invoices = await visit.ledger.services[Issuer].queries.latest(visit.number("before"), ROWS, only_open=only_open)
    return visit.page("invoices.html", invoices=invoices, only_open=only_open)


@pages.page("/accounts/{id}/invoices")
async def _of_account(visit: Visit) -> Response:
    issuer = visit.ledger.services[Issuer]
    account = await issuer.catch_up(visit.id())
    invoices = await issuer.queries.of_account(account.id)
    return visit.page("account_invoices.html", account=account, invoices=invoices[::-1])


@pages.page("/accounts/{id}/invoice")
async def _show(visit: Visit) -> Response:
    invoice = await _invoice(visit)
    return as_csv(invoice) if visit.query("format") == "csv" else visit.page("invoice.html", invoice=invoice)


async def _payment_form(visit: Visit) -> Form:
    unpaid = [each for each in await visit.ledger.services[Issuer].queries.of_account(visit.id()) if payable(each)]
    choices = {each.month: f"{each.title} for {each.month}: {exact(payable(each))}" for each in unpaid}
    fields = [
        Field("month", "Invoice", "choice", choices=choices, value=visit.query("month")),
        optional_amount("all that is due, with its tax"),
        Field("payment_id", "The transfer's reference", hint="A reference counts once."),
    ]
    about = "Record a bank transfer. What is paid too much becomes credit."
    return Form("Record a payment", about, fields, "Record", _back(visit))


@pages.action("/accounts/{id}/pay-invoice", _payment_form)
async def _pay(visit: Visit) -> Response:
    await visit.run(
        PayInvoice, account=visit.id(), amount=visit.dollars("amount"), **visit.typed("month", "payment_id")
    )
    return go_to(_back(visit, done="booked"))


async def _write_off_form(visit: Visit) -> Form:
    account = await visit.named_account()
    invoices = await visit.ledger.services[Issuer].queries.of_account(account.id)
    choices = {"": f"All of its debt: {exact(account.all_debt)}"}
    choices |= {each.month: f"{each.title} for {each.month}: {exact(each.due)}" for each in invoices if each.due}
    fields = [Field("month", "What to write off", "choice", choices=choices, is_optional=True), REASON]
    about = "The debt becomes your loss, and its invoices close. The account keeps its credit limit."
    return Form("Write off debt", about, fields, "Write off", _back(visit))


@pages.action("/accounts/{id}/write-off", _write_off_form)
async def _write_off(visit: Visit) -> Response:
    await visit.run(WriteOff, account=visit.id(), **visit.typed("month", "reason"))
    return go_to(_back(visit, done="booked"))


async def _settings_form(visit: Visit) -> Form:
    invoicing = (await visit.named_account()).invoicing or Invoicing()
    choices = {"on": "Each month, while it is post-paid", "off": "Never"}
    hint = f"Such as Europe/Paris. By default, {visit.ledger.config.timezone}."
    fields = [
        Field("enabled", "Invoice this account", "choice", choices=choices, value="on" if invoicing.enabled else "off"),
        Field("timezone", "Time zone", hint=hint, value=invoicing.timezone or "", is_optional=True),
    ]
    return Form("Invoicing", "A change applies from the running month.", fields, "Save", _back(visit))


@pages.action("/accounts/{id}/invoicing", _settings_form)
async def _set(visit: Visit) -> Response:
    enabled = visit.form.get("enabled") != "off"
    await visit.run(SetInvoicing, account=visit.id(), enabled=enabled, **visit.typed("timezone"))
    return go_to(_back(visit, done="saved"))


async def _invoice(visit: Visit) -> Invoice:
    return await visit.ledger.call(GetInvoice, account=visit.id(), month=visit.query("month") or None)


def _back(visit: Visit, **query: str) -> str:
    return link(ACCOUNTS, visit.id(), "invoices", **query)
