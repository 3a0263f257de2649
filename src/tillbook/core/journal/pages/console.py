"""The lists of entries, for one account and for all."""

from collections.abc import AsyncIterator
from functools import partial

from starlette.responses import Response

from tillbook.core.calls.pages.lists import ACCOUNT, LABELS, asked_filter
from tillbook.core.journal.queries import Entries, Position, position_of
from tillbook.core.journal.records import Entry, EntryKind
from tillbook.money.amounts import plain_dollars
from tillbook.statements.exports.tables import inert
from tillbook.web.kit import DATES, Field, Pages, Visit, csv_download, every, paged

pages = Pages()

ADDED_AT_ONCE = 20_000
"""A page adds up this many entries by itself. More take too long, so it waits to be asked."""

_KINDS = {"": "Any"} | {kind.value: kind.replace("_", " ").capitalize() for kind in EntryKind}
_KIND = Field("kind", "Kind", "choice", choices=_KINDS)
_TEXTS = ("account", "kind", "charge_id", "payment_id", "corrects", "reason", "actor")
_HEADER = ("id", "booked_at", "occurred_at", "sequence", *_TEXTS, "amount", "balance_after")


@pages.page("/entries")
async def _of_all(visit: Visit) -> Response:
    return await _entries(visit, visit.query("account"), "entries.html", fields=[*DATES, ACCOUNT, *LABELS, _KIND])


@pages.page("/accounts/{id}/entries")
async def _of_account(visit: Visit) -> Response:
    account = await visit.named_account()
    return await _entries(visit, account.id, "account_entries.html", account=account, fields=[*DATES, *LABELS, _KIND])


async def _entries(visit: Visit, account_id: str, template: str, **context: object) -> Response:
    only, kind = await asked_filter(visit, account_id), visit.choice("kind", _KINDS)
    entries = await Entries.matching(visit.ledger.database, only, EntryKind(kind) if kind else None)
    if visit.query("format") == "csv":
        return csv_download("entries", _HEADER, _cells(visit, every(entries.page, position_of)))
    listed = await paged(visit, partial(entries.page, newest_first=True), position_of, Position)
    totals = await entries.totals(None if visit.query("totals") else ADDED_AT_ONCE)
    return visit.page(template, entries=listed, totals=totals, **context)


async def _cells(visit: Visit, entries: AsyncIterator[Entry]) -> AsyncIterator[list[object]]:
    async for entry in entries:
        times = (at.astimezone(visit.zone).isoformat() for at in (entry.booked_at, entry.occurred_at))
        texts = (inert(getattr(entry, name) or "") for name in _TEXTS)
        yield [entry.id, *times, entry.sequence, *texts, *map(plain_dollars, (entry.amount, entry.balance_after))]
