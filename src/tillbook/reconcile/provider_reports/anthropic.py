"""Anthropic's organization usage and costs, from its analytics API: the older reports cannot split cost by API key.

Usage rows and cost rows are apart, and both are split by API key and workspace: `keys` is (`apikey_…`, `wrkspc_…`),
less what Anthropic leaves out, as it does the key of use in its own apps. Cost is after discounts and before credits.
"""

from collections.abc import AsyncIterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from tillbook.config.reconcile import ReportSource
from tillbook.errors import Outage, Refusal
from tillbook.money.amounts import cents
from tillbook.reconcile.provider_reports.paging import Page, Query, Tally, admin_key, given, micro_dollars, pages
from tillbook.reconcile.provider_reports.reported import ReportedTotal

T = TypeVar("T")

BASE_URL = "https://api.anthropic.com"
FIRST_DAY = date(2026, 1, 1)

_SERVICE = "Anthropic"
_VERSIONS = {"anthropic-version": "2023-06-01", "anthropic-beta": "analytics-usage-cost-2026-08-24"}
_LONGEST_RANGE = timedelta(days=31)
_QUERY: Query = [
    ("time_bucket_width", "1d"),
    ("limit", 1000),
    *(("group_by[]", group) for group in ("model", "api_key_id", "workspace_id")),
]


class _Group(Struct):
    model: str | None = None
    api_key_id: str | None = None
    workspace_id: str | None = None


class _Item(Struct):
    starting_at: Annotated[datetime, Meta(tz=True)]
    group: _Group


class _CacheWrites(Struct):
    ephemeral_5m_input_tokens: Tally
    ephemeral_1h_input_tokens: Tally


class _Tools(Struct):
    web_search_requests: Tally


class _Usage(Struct):
    uncached_input_tokens: Tally
    cache_read_input_tokens: Tally
    cache_creation: _CacheWrites
    output_tokens: Tally
    server_tool_use: _Tools
    requests: Tally | None = None


class _UsageItem(_Item):
    usage: _Usage


class _Cost(Struct):
    amount: Decimal
    currency: str


class _CostItem(_Item):
    cost: _Cost


async def fetch(source: ReportSource, since: date, until: date) -> list[ReportedTotal]:
    """Fetch the whole report for the UTC days from `since` to before `until`, or raise `Outage` or `Refusal`."""
    if since < FIRST_DAY:
        raise Refusal(f"Anthropic has no reports from before {FIRST_DAY}. Choose fewer days.")
    totals = [_usage(item) async for item in _items(source, "usage", Page[_UsageItem], since, until)]
    return totals + [_cost(item) async for item in _items(source, "cost", Page[_CostItem], since, until)]


async def _items(source: ReportSource, report: str, kind: type[Page[T]], since: date, until: date) -> AsyncIterator[T]:
    url = f"{(source.base_url or BASE_URL).rstrip('/')}/v1/organizations/analytics/{report}"
    headers = {"x-api-key": admin_key(_SERVICE, source), **_VERSIONS}
    while since < until:
        end = min(until, since + _LONGEST_RANGE)
        query = [("starting_at", f"{since}T00:00:00Z"), ("ending_at", f"{end}T00:00:00Z"), *_QUERY]
        async for page in pages(_SERVICE, url, headers, query, kind):
            if (refreshed := page.data_refreshed_at) and refreshed < datetime.combine(end, time(), UTC):
                raise Outage(f"Anthropic's report goes only to {refreshed.astimezone(UTC):%Y-%m-%d %H:%M} UTC so far.")
            for item in page.data:
                yield item
        since = end


def _usage(item: _UsageItem) -> ReportedTotal:
    usage = item.usage
    short, long = usage.cache_creation.ephemeral_5m_input_tokens, usage.cache_creation.ephemeral_1h_input_tokens
    return ReportedTotal(
        day=item.starting_at.astimezone(UTC).date(),
        model=item.group.model,
        keys=given(item.group.api_key_id, item.group.workspace_id),
        # A row without a model counts runs of code, and not calls.
        calls=(usage.requests or 0) if item.group.model else 0,
        counts={
            "input_tokens": usage.uncached_input_tokens + usage.cache_read_input_tokens + short + long,
            "cache_read_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": short + long,
            "cache_write_5m_tokens": short,
            "cache_write_1h_tokens": long,
            "output_tokens": usage.output_tokens,
            "web_searches": usage.server_tool_use.web_search_requests,
        },
    )


def _cost(item: _CostItem) -> ReportedTotal:
    return ReportedTotal(
        day=item.starting_at.astimezone(UTC).date(),
        model=item.group.model,
        keys=given(item.group.api_key_id, item.group.workspace_id),
        cost=micro_dollars(_SERVICE, item.cost.amount, item.cost.currency, cents(1)),
    )
