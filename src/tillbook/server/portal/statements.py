"""A month's statement, to download."""

from collections.abc import AsyncIterator
from datetime import datetime
from zoneinfo import ZoneInfo

from starlette.responses import Response, StreamingResponse

from tillbook.errors import InvalidRequest, NotFound
from tillbook.exports.tables import csv_lines, inert
from tillbook.ledger.book_reads import GetStatement
from tillbook.money.amounts import plain_dollars
from tillbook.money.currencies import format_local
from tillbook.rules.records import Entry
from tillbook.server.pages.site import Site
from tillbook.server.pages.visit import Visit
from tillbook.server.portal.customer import customer_of
from tillbook.store.accounting import Credit, Statement

_MONTHS = 36


def add_to(site: Site) -> None:
    site.page("/statements", _list)
    site.page("/statements/{id}", _download)


async def _list(visit: Visit) -> Response:
    customer, zone = await customer_of(visit), ZoneInfo(visit.ledger.config.timezone)
    first, last = (at.astimezone(zone) for at in (customer.account.created_at, visit.now))
    numbers = range(last.year * 12 + last.month - 1, first.year * 12 + first.month - 2, -1)[:_MONTHS]
    return customer.page(
        "statements.html",
        months=[datetime(number // 12, number % 12 + 1, 1, tzinfo=zone) for number in numbers],
        entries=await visit.queries.latest_entries(customer.account.id, visit.number("before")),
    )


async def _download(visit: Visit) -> Response:
    try:
        statement = await visit.ledger.call(GetStatement, account=visit.account, month=visit.id())
    except InvalidRequest:
        raise NotFound("There is no such month.") from None
    name = {"content-disposition": f'attachment; filename="statement-{statement.since:%Y-%m}.csv"'}
    return StreamingResponse(_text(visit, statement), headers=name, media_type="text/csv")


async def _text(visit: Visit, statement: Statement) -> AsyncIterator[str]:
    """How the credit rolled forward, and then each entry."""
    lines = statement.lines()
    parts = {
        f"{part} (USD)": lambda line, part=part: plain_dollars(getattr(lines[line], part))
        for part in Credit.__struct_fields__
    }
    yield "".join(csv_lines(lines, {"credit": str, **parts})) + "\r\n"

    zone = ZoneInfo(statement.timezone)
    columns = {
        "time": lambda entry: entry.booked_at.astimezone(zone).isoformat(timespec="seconds"),
        "kind": lambda entry: entry.kind,
        "amount (USD)": lambda entry: plain_dollars(entry.amount),
        "balance (USD)": lambda entry: plain_dollars(entry.balance_after),
        "local amount": lambda entry: (
            entry.currency and format_local(entry.local_amount, entry.currency).split()[0].replace(",", "")
        ),
        "currency": lambda entry: entry.currency and inert(entry.currency),
        "call": lambda entry: entry.charge_id,
    }
    yield "".join(csv_lines(list[Entry](), columns))
    after = 0
    while entries := await visit.queries.entries_between(
        statement.account or "", after, statement.since, statement.until
    ):
        yield "".join(csv_lines(entries, columns, with_header=False))
        after = entries[-1].sequence
