"""The month end in the console, and its export."""

from collections.abc import AsyncIterator
from datetime import date, timedelta

from starlette.responses import Response

from tillbook.engine.validation import validated
from tillbook.statements.month_end import lines
from tillbook.statements.month_end.records import Income, TrialBalance
from tillbook.statements.operations import GetIncome, read_books
from tillbook.web.kit import Pages, Visit
from tillbook.web.kit.lists import csv_download
from tillbook.web.kit.visit import DATES

pages = Pages()


@pages.page("/month-end")
async def _month_end(visit: Visit) -> Response:
    income, balance = await _read(visit)
    first, last = income.since.date(), income.until.date() - timedelta(days=1)
    before = first.replace(day=1) - timedelta(days=1)
    return visit.page(
        "month_end.html",
        income=income,
        balance=balance,
        sections=lines.sections(income),
        verdict=lines.verdict(income),
        meaning=lines.meaning,
        first=first,
        last=last,
        before=before if balance.opening else None,
        after=_month_after(last) if _month_after(last) <= visit.days[-1] else None,
        filters=[field._replace(value=str(day)) for field, day in zip(DATES, (first, last), strict=True)],
    )


@pages.page("/month-end/export")
async def _export(visit: Visit) -> Response:
    income, balance = await _read(visit)

    async def rows() -> AsyncIterator[tuple[object, ...]]:
        for row in lines.csv_rows(income, balance):
            yield row

    name = f"income-{income.since.date()}-to-{income.until.date() - timedelta(days=1)}"
    return csv_download(name, lines.CSV_HEADER, rows())


async def _read(visit: Visit) -> tuple[Income, TrialBalance]:
    """Read both reports from one snapshot, so that they agree while calls go on."""
    since, until = (at and at.date() for at in visit.dates())
    asked = validated(GetIncome, month=visit.query("month") or None, since=since, until=until)
    books = await read_books(visit.ledger.services, await asked.period(visit.ledger.services))
    return books.income(), books.trial_balance()


def _month_after(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)
