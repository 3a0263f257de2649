"""The console's pages for invoices, their payment and write-offs."""

from functools import partial

from starlette.responses import Response

from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.operations.invoices import GetInvoice, PayInvoice, SetInvoicing, WriteOff
from tillbook.invoices.pages.downloads import as_csv
from tillbook.invoices.records import INVOICES, Invoice, Invoicing
from tillbook.invoices.rules.payments import payable
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, link, paged
from tillbook.web.kit.editing import Edit, Input, with_clear
from tillbook.web.kit.formats import exact
from tillbook.web.kit.forms import REASON
from tillbook.web.kit.lists import newest_first
from tillbook.web.kit.spellings import FLAG, NUMBER, POSITIVE_DOLLARS

pages = Pages()

_AMOUNT = Input("amount", "Amount in dollars", POSITIVE_DOLLARS, "By default, all that is due, with its tax.", True)


@pages.page("/invoices")
async def _all(visit: Visit) -> Response:
    only_open = bool(visit.query("open"))
    fetch = partial(visit.ledger.services[Issuer].queries.latest, only_open=only_open)
    invoices = await paged(visit, fetch, lambda invoice: invoice.number, int)
    return visit.page("invoices.html", invoices=invoices, only_open=only_open)


@pages.page("/accounts/{id}/invoices")
async def _of_account(visit: Visit) -> Response:
    account = await visit.ledger.services[Issuer].catch_up(visit.id())
    invoices = await paged(visit, newest_first(visit, INVOICES, account.id, "month"), lambda one: one.month, str)
    return visit.page("account_invoices.html", account=account, invoices=invoices)


@pages.page("/accounts/{id}/invoice")
async def _show(visit: Visit) -> Response:
    invoice = await _invoice(visit, visit.query("month"))
    return as_csv(invoice) if visit.query("format") == "csv" else visit.page("invoice.html", invoice=invoice)


async def _payment_form(visit: Visit) -> Form:
    unpaid = [each for each in await visit.ledger.services[Issuer].queries.of_account(visit.id()) if payable(each)]
    choices = {each.month: f"{each.title} for {each.month}: {exact(payable(each))}" for each in unpaid}
    fields = [
        Field("month", "Invoice", "choice", choices=choices, value=visit.query("month")),
        _AMOUNT.field(None),
        Field("payment_id", "The transfer's reference", hint="A reference counts once."),
    ]
    about = "Record a bank transfer. What is paid too much becomes credit."
    return Form("Record a payment", about, fields, "Record", _back(visit))


@pages.action("/accounts/{id}/pay-invoice", _payment_form)
async def _pay(visit: Visit) -> Response:
    typed, amount = visit.typed("month", "payment_id"), _AMOUNT.read(visit)
    if not typed["month"]:
        raise InvalidRequest("This account has no invoice to pay.")
    validated(PayInvoice, account=visit.id(), amount=amount, **typed)
    due = payable(before := await _invoice(visit, typed["month"]))
    if paid := amount or due:
        facts = [("Invoice", before.title), ("Due", exact(due)), ("Left to pay", exact(max(0, due - paid)))]
        facts += [("Becomes credit", exact(paid - due))] * (paid > due)
        about = "Record it only once the money has arrived. It stays in the journal."
        visit.confirm(f"Record {exact(paid)} from {visit.id()}?", about, "Record", facts, binding=str(paid))
    invoice = await visit.run(PayInvoice, account=visit.id(), amount=amount, **typed)
    text = "That transfer was recorded before." if invoice.replayed else f"Recorded {exact(paid)}."
    left = f"has {exact(payable(invoice))} left to pay" if payable(invoice) else "is settled"
    return visit.done(_back(visit), f"{text} {invoice.title} {left}.", is_good=not invoice.replayed)


async def _write_off_form(visit: Visit) -> Form:
    account = await visit.named_account()
    invoices = await visit.ledger.services[Issuer].queries.of_account(account.id)
    choices = {"": f"All of its debt: {exact(account.all_debt)}"}
    choices |= {each.month: f"{each.title} for {each.month}: {exact(each.due)}" for each in invoices if each.due}
    fields = [Field("month", "What to write off", "choice", choices=choices, is_optional=True), REASON]
    about = "The debt becomes your loss, and its invoices close. The account keeps its credit limit."
    return Form("Write off debt", about, fields, "Write off", _back(visit), is_risky=True)


@pages.action("/accounts/{id}/write-off", _write_off_form)
async def _write_off(visit: Visit) -> Response:
    typed, debt = visit.typed("month", "reason"), (await visit.named_account()).all_debt
    validated(WriteOff, account=visit.id(), **typed)
    if amount := min(debt, (await _invoice(visit, typed["month"])).due) if typed["month"] else debt:
        about = "It becomes your loss. The account keeps its credit limit, so pause it if it must not borrow again."
        facts = [("Debt now", exact(debt)), ("Debt after", exact(debt - amount))]
        title = f"Write off {exact(amount)} that {visit.id()} owes?"
        visit.confirm(title, about, "Write off", facts, binding=str(amount), is_risky=True)
    entry = await visit.run(WriteOff, account=visit.id(), **typed)
    debt = (await visit.named_account()).all_debt
    return visit.done(_back(visit), f"Wrote off {exact(entry.amount)}. {visit.id()} now owes {exact(debt)}.")


async def _settings(visit: Visit) -> Edit:
    usual = await visit.ledger.services[Issuer].settings()
    rails = {"": f"The default: {usual.rail}", "bank": "Bank transfer, which you record", "stripe": "Stripe"}
    inputs = (
        Input("enabled", "Invoice it each month, while it is post-paid", FLAG),
        Input("timezone", "Time zone", hint=f"Such as Europe/Paris. By default, {visit.zone}.", is_optional=True),
        Input("rail", "Collected by", choices=rails),
        Input("due_days", "Days to pay", NUMBER, f"By default, {usual.due_days}.", is_optional=True),
    )
    return Edit(visit, inputs, (await visit.named_account()).invoicing or Invoicing())


async def _settings_form(visit: Visit) -> Form:
    about = "A change applies from the running month."
    return Form("Invoicing", about, (await _settings(visit)).fields, "Save", _back(visit))


@pages.action("/accounts/{id}/invoicing", _settings_form)
async def _set(visit: Visit) -> Response:
    edit = await _settings(visit)
    if not (changes := edit.changes()):
        return edit.unchanged(_back(visit))
    is_on = (edit.values | changes)["enabled"]
    effect = "is invoiced on these terms" if is_on else "gets no invoice, whatever it owes"
    if changes.keys() & {"enabled", "rail"}:
        edit.confirm(
            changes, "Change how it pays?", f"From the running month, {visit.id()} {effect}.", is_risky=not is_on
        )
    await visit.run(SetInvoicing, account=visit.id(), **with_clear(changes))
    said = "".join(f"{label}: {change}. " for label, change in edit.facts(changes))
    return visit.done(_back(visit), f"{said}That applies from the running month.")


async def _invoice(visit: Visit, month: str | None) -> Invoice:
    return await visit.ledger.call(GetInvoice, account=visit.id(), month=month or None)


def _back(visit: Visit) -> str:
    return link(ACCOUNTS, visit.id(), "invoices")
