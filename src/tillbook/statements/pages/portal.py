"""The portal's pages for listing entries and downloading a month's statement."""

from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from msgspec.structs import astuple
from starlette.responses import Response, StreamingResponse

from tillbook.core.journal.records import Entry
from tillbook.db.lanes import in_slices, read_for
from tillbook.errors import InvalidRequest, NotFound
from tillbook.money.amounts import plain_dollars
from tillbook.money.currencies import format_local
from tillbook.plans.pages.queries import PlanPageQueries
from tillbook.statements.accounting import Credit, Statement
from tillbook.statements.exports.tables import csv_writer, inert
from tillbook.statements.operations import GetStatement
from tillbook.web.customer import customer_of
from tillbook.web.kit import Pages, Visit

_MONTHS = 36

pages = Pages()


@pages.page("/statements")
async def _list(visit: Visit) -> Response:
    customer, zone = await customer_of(visit), ZoneInfo(visit.ledger.config.timezone)
    first, last = (at.astimezone(zone) for at in (customer.account.created_at, visit.now))
    numbers = range(last.year * 12 + last.month - 1, first.year * 12 + first.month - 2, -1)[:_MONTHS]
    entries = await visit.queries.latest_entries(customer.account.id, visit.number("before"))
    return customer.page(
        "statements.html",
        months=[datetime(number // 12, number % 12 + 1, 1, tzinfo=zone) for number in numbers],
        entries=entries,
        plan_entries=await PlanPageQueries(visit.ledger.database).plan_entries(visit.account, entries),
    )


@pages.page("/statements/{id}")
async def _download(visit: Visit) -> Response:
    try:
        statement = await visit.ledger.call(GetStatement, account=visit.account, month=visit.id())
    except InvalidRequest:
        raise NotFound("There is no such month.") from None
    name = {"content-disposition": f'attachment; filename="statement-{statement.since:%Y-%m}.csv"'}
    return StreamingResponse(_text(visit, statement), headers=name, media_type="text/csv")


async def _text(visit: Visit, statement: Statement) -> AsyncIterator[str]:
    """Yield the statement as CSV: first how the credit rolled forward, and then each entry."""
    line, zone = csv_writer(), ZoneInfo(statement.timezone)

    def row(of_plans: dict[int, str], entry: Entry) -> str:
        return line([*_cells(entry, zone), of_plans.get(entry.sequence)])

    yield line(["credit", *(f"{part} (USD)" for part in Credit.__struct_fields__)])
    for name, credit in statement.lines().items():
        yield line([name, *map(plain_dollars, astuple(credit))])
    yield "\r\n" + line(["time", "kind", "amount (USD)", "balance (USD)", "local amount", "currency", "call", "plan"])
    # The body is sent after the page has returned, so it has to say again whose it is.
    account, period, after = visit.account, (statement.since, statement.until), 0
    while entries := await read_for(account, visit.queries.entries_between(account, after, *period)):
        of_plans = await read_for(account, PlanPageQueries(visit.ledger.database).plan_entries(account, entries))
        yield "".join(await in_slices(partial(row, of_plans), entries))
        after = entries[-1].sequence


def _cells(entry: Entry, zone: ZoneInfo) -> list[str | None]:
    local = entry.currency and format_local(entry.local_amount or 0, entry.currency).split()[0].replace(",", "")
    when = entry.booked_at.astimezone(zone).isoformat(timespec="seconds")
    amounts = map(plain_dollars, (entry.amount, entry.balance_after))
    return [when, entry.kind, *amounts, local, entry.currency and inert(entry.currency), entry.charge_id]
