"""The portal's pages for a customer's entries, and each month's statement as a page and as a file."""

from collections.abc import AsyncIterator, Sequence
from datetime import date
from typing import NamedTuple

from msgspec.structs import astuple
from starlette.responses import Response, StreamingResponse

from tillbook.access.pages.own_keys import key_labels
from tillbook.core.calls.records.calls import CHARGES
from tillbook.core.journal.records import ENTRIES, Entry, EntryKind
from tillbook.core.journal.subtotals import Span, span_of
from tillbook.db.conditions import Conditions
from tillbook.db.lanes import in_slices, read_for
from tillbook.db.parameters import places
from tillbook.db.routing import belongs_to
from tillbook.errors import InvalidRequest, NotFound
from tillbook.money.amounts import plain_dollars
from tillbook.money.currencies import USD, format_rate
from tillbook.plans.pages.queries import PlanPageQueries
from tillbook.statements.accounting import Credit, Statement
from tillbook.statements.exports.tables import csv_writer, inert
from tillbook.statements.operations import GetStatement
from tillbook.statements.pages.sums import local_lines
from tillbook.statements.pages.valuation import Valuation, valuation_of
from tillbook.web.customer import customer_of
from tillbook.web.kit import Pages, Visit, paged
from tillbook.web.kit.lists import Listed

pages = Pages()


class Row(NamedTuple):
    """An entry as its customer sees it."""

    entry: Entry
    amount: int
    rate: int
    model: str | None
    key: str | None
    plan: str | None


@pages.page("/statements")
async def _list(visit: Visit) -> Response:
    customer = await customer_of(visit)
    first, last = (_number_of(at.astimezone(visit.zone)) for at in (customer.account.created_at, visit.now))

    async def months(before: int | None, limit: int) -> list[date]:
        numbers = range(min(last, before - 1) if before else last, first - 1, -1)[:limit]
        return [date(number // 12, number % 12 + 1, 1) for number in numbers]

    valuation = await valuation_of(customer)
    rows, listed = await _activity(visit, valuation, None)
    shown = await paged(visit, months, _number_of, int, "months")
    return customer.page("statements.html", months=shown, rows=rows, listed=listed, valuation=valuation)


@pages.page("/months/{id}")
async def _month(visit: Visit) -> Response:
    customer = await customer_of(visit)
    statement, last = await _statement(visit)
    valuation = await valuation_of(customer)
    rows, listed = await _activity(visit, valuation, statement)
    lines = await local_lines(valuation, statement, last, visit.now)
    context = {"statement": statement, "lines": lines, "rows": rows, "listed": listed, "valuation": valuation}
    return customer.page("own_statement.html", **context)


@pages.page("/statements/{id}")
async def _download(visit: Visit) -> Response:
    customer = await customer_of(visit)
    statement, last = await _statement(visit)
    valuation = await valuation_of(customer)
    lines = await local_lines(valuation, statement, last, visit.now)
    name = {"content-disposition": f'attachment; filename="statement-{statement.since:%Y-%m}.csv"'}
    return StreamingResponse(_text(visit, valuation, statement, lines, last), headers=name, media_type="text/csv")


def _number_of(month: date) -> int:
    return month.year * 12 + month.month - 1


async def _statement(visit: Visit) -> tuple[Statement, int]:
    """Return the month's statement, and the last entry that it counts. Calls go on while it is being read."""
    before = (await visit.queries.account(visit.account)).sequence
    try:
        statement = await visit.ledger.call(GetStatement, account=visit.account, month=visit.id())
    except InvalidRequest:
        raise NotFound("There is no such month.") from None
    sql = """select max(sequence) from entries
             where account = $1 and sequence >= $2 and coalesce(booked_at < $3, false) and balance_after = $4"""
    [(last,)] = await visit.ledger.database.rows(sql, visit.account, before, statement.until, statement.closing.total)
    return statement, last or before


async def _activity(visit: Visit, valuation: Valuation, of: Statement | None) -> tuple[list[Row], Listed[Entry]]:
    database = visit.ledger.database
    span = await span_of(database, visit.account, of.since, of.until) if of else Span(0, 2**62)

    async def entries(before: int | None, limit: int) -> list[Entry]:
        where = Conditions()
        where.add("account = {} and sequence > {}", visit.account, span.after)
        where.add("sequence <= {}", min(span.last, before - 1) if before else span.last)
        if of:
            where.check("booked_at >= {} and booked_at < {}", of.since, of.until)
        return await database.select(
            ENTRIES, f"where {where} order by sequence desc limit {limit:d}", *where.parameters
        )

    listed = await paged(visit, entries, lambda entry: entry.sequence, int)
    return await _rows(visit, valuation, listed), listed


async def _rows(visit: Visit, valuation: Valuation, entries: Sequence[Entry]) -> list[Row]:
    database, ids = visit.ledger.database, [*{entry.charge_id for entry in entries if entry.charge_id}]
    own = f"where id in ({places(len(ids), 2)}) and {belongs_to(database, '$1')}"
    calls = {call.id: call for call in await database.select(CHARGES, own, visit.account, *ids)}
    corrected = {entry.charge_id for entry in entries if entry.kind != EntryKind.CHARGE}
    rates = await valuation.call_rates([call for call in calls.values() if call.id in corrected])
    keys = await key_labels(visit, (call.key_id for call in calls.values()))
    of_plans = await PlanPageQueries(database).plan_entries(visit.account, entries)

    def row(entry: Entry) -> Row:
        call, rate = calls.get(entry.charge_id or ""), valuation.rate(entry.currency, entry.rate)
        rate = rates[call.id] if call and entry.kind != EntryKind.CHARGE else rate
        amount = valuation.of_entry(entry.amount, rate, valuation.paid_in(entry))
        labels = (call.model, keys.get(call.key_id)) if call else (None, None)
        return Row(entry, amount, rate, *labels, of_plans.get(entry.sequence))

    return await in_slices(row, entries)


async def _text(
    visit: Visit, valuation: Valuation, statement: Statement, lines: dict[str, int], last: int
) -> AsyncIterator[str]:
    """Yield the statement as CSV: first how the credit rolled forward, and then each entry."""
    line, currency, in_dollars = csv_writer(), valuation.money.currency, statement.lines()

    def if_local(*cells: str) -> Sequence[str]:
        return () if currency == USD else cells

    def cells(row: Row) -> str:
        entry, labels = row.entry, (label and inert(label) for label in (row.model, row.key))
        when = entry.booked_at.astimezone(visit.zone).isoformat(timespec="seconds")
        local = if_local(valuation.digits(row.amount), format_rate(row.rate))
        dollars = map(plain_dollars, (entry.amount, entry.balance_after))
        return line([when, entry.kind, *local, *dollars, *labels, entry.charge_id, row.plan])

    parts = (f"{part} (USD)" for part in Credit.__struct_fields__)
    yield line(["credit", *if_local(inert(f"total ({currency})")), *parts])
    for name, amount in lines.items():
        dollars = map(plain_dollars, astuple(in_dollars[name])) if name in in_dollars else [""] * 4
        yield line([name, *if_local(valuation.digits(amount)), *dollars])
    local = if_local(inert(f"amount ({currency})"), "rate")
    yield "\r\n" + line(["time", "kind", *local, "amount (USD)", "balance (USD)", "model", "key", "call", "plan"])
    # The body is sent after the page has returned, so it has to say again whose it is.
    account, period = visit.account, (statement.since, statement.until)
    span = await read_for(account, span_of(visit.ledger.database, account, *period))
    left = Span(span.after, min(span.last, last))
    while entries := await read_for(account, visit.queries.entries_between(account, left, *period)):
        yield "".join(await in_slices(cells, await read_for(account, _rows(visit, valuation, entries))))
        left = left._replace(after=entries[-1].sequence)
