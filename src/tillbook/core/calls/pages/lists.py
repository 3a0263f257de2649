"""The lists of calls, for one account and for all, and an account's usage."""

from collections.abc import AsyncIterator
from functools import partial
from typing import cast

from starlette.responses import Response

from tillbook.core.calls.operations.lists import model_as_stored
from tillbook.core.calls.queries.lists import CallFilter, Position, Totals, list_calls, position_of, total_calls
from tillbook.core.calls.records.summaries import CallStatus, CallSummary
from tillbook.core.calls.sums import Dimension, UsageRow, sum_calls
from tillbook.money.amounts import plain_dollars
from tillbook.statements.exports.tables import inert
from tillbook.web.kit import DATES, Field, Pages, Visit, csv_download, every, paged

pages = Pages()

ACCOUNT = Field("account", "Account")
LABELS = (Field("model", "Model"), Field("user", "User"), Field("key", "Key's id"), Field("feature", "Feature"))
_STATUSES = {
    "billed": "Billed",
    "estimated": "Estimated",
    "refunded": "Refunded",
    "under_way": "Under way",
    "failed": "Failed",
}
_STATUS = Field("status", "Status", "choice", choices=_STATUSES)
_TEXTS = ("account", "model", "user", "feature", "key_id", "request_id", "provider_request_id", "description")
_USAGE = ("input_tokens", "output_tokens", "other_units")
_HEADER = ("id", "occurred_at", "status", *_TEXTS, *_USAGE, "held", "cost", "billed")


async def asked_filter(visit: Visit, account: str) -> CallFilter:
    """Read the period and the labels from the address."""
    since, until = visit.dates()
    model = await model_as_stored(visit.ledger.services, visit.query("model"))
    user, key, feature = (visit.query(name) or None for name in ("user", "key", "feature"))
    return CallFilter(account or None, model, user, key, feature, since=since, until=until)


@pages.page("/calls")
async def _of_all(visit: Visit) -> Response:
    return await _calls(visit, visit.query("account"), "calls.html", fields=[*DATES, ACCOUNT, *LABELS, _STATUS])


@pages.page("/accounts/{id}/calls")
async def _of_account(visit: Visit) -> Response:
    account = await visit.named_account()
    return await _calls(visit, account.id, "account_calls.html", account=account, fields=[*DATES, *LABELS, _STATUS])


async def _calls(visit: Visit, account_id: str, template: str, **context: object) -> Response:
    database, status = visit.ledger.database, cast(CallStatus, visit.choice("status", _STATUSES))
    only = (await asked_filter(visit, account_id))._replace(status=status)
    if visit.query("format") == "csv":
        return csv_download("calls", _HEADER, _cells(visit, every(partial(list_calls, database, only), position_of)))
    calls = await paged(visit, partial(list_calls, database, only, newest_first=True), position_of, Position)
    totals = await total_calls(database, only, visit.zone) if calls.first or calls.next else Totals.of(calls)
    return visit.page(template, calls=calls, only=only, totals=totals, **context)


async def _cells(visit: Visit, calls: AsyncIterator[CallSummary]) -> AsyncIterator[list[object]]:
    async for call in calls:
        yield [
            *(call.id, call.occurred_at.astimezone(visit.zone).isoformat(), call.status),
            *(inert(getattr(call, name) or "") for name in _TEXTS),
            *(call.input_tokens, call.output_tokens, " ".join(f"{unit}={n}" for unit, n in call.other_units.items())),
            *map(plain_dollars, (call.held, call.cost, call.billed)),
        ]


@pages.page("/accounts/{id}/usage")
async def _usage(visit: Visit) -> Response:
    account, (since, until) = await visit.named_account(), visit.dates()
    if not (since or until):
        since = visit.since
    summed = partial(sum_calls, visit.ledger.database, only={"account": account.id}, since=since, until=until)

    async def ranked(label: Dimension, after: int | None, limit: int) -> list[tuple[int, UsageRow]]:
        skipped = max(0, after or 0)
        rows = await summed([label], zone=visit.zone, limit=skipped + limit, largest_first=True)
        return list(enumerate(rows, 1))[skipped:]

    return visit.page(
        "account_usage.html",
        account=account,
        period={"from": since and since.date().isoformat(), "to": visit.query("to")},
        by_model=await paged(visit, partial(ranked, "model"), lambda row: row[0], int, "models"),
        by_user=await paged(visit, partial(ranked, "user"), lambda row: row[0], int, "users"),
    )
