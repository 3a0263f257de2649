"""The parts that the providers' report APIs share: an admin key, cursors, rate limits and amounts."""

from asyncio import sleep
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from tillbook.config.reconcile import ReportSource
from tillbook.errors import Outage, Refusal
from tillbook.outside import Answer, call

if TYPE_CHECKING:
    from aiohttp import ClientResponse

T = TypeVar("T")

ATTEMPTS = 5
MAX_WAIT = 60
MAX_PAGES = 1000

Tally = Annotated[int, Meta(ge=0)]
Query = Sequence[tuple[str, str | int]]


class Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool | None = None
    next_page: str | None = None
    data_refreshed_at: Annotated[datetime, Meta(tz=True)] | None = None


class _Throttled(Exception):
    def __init__(self, retry_after: str) -> None:
        self.seconds = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 10 else None


def admin_key(service: str, source: ReportSource) -> str:
    if not source.admin_key:
        raise Refusal(f"{service}'s reports need admin_key in [reconcile.{service.lower()}].")
    return source.admin_key


async def pages(
    service: str, url: str, headers: Mapping[str, str], query: Query, kind: type[Page[T]]
) -> AsyncIterator[Page[T]]:
    cursors: list[str] = []
    while len(cursors) < MAX_PAGES:
        answer = await _get(service, url, headers, [*query, *(("page", cursor) for cursor in cursors[-1:])])
        if answer.status in (401, 403):
            raise Refusal(f"{service} answered {answer.status}. admin_key must be an admin key that may read usage.")
        yield (page := answer.result(kind))
        if page.has_more is False or not (page.has_more or page.next_page):
            return
        if not page.next_page or page.next_page in cursors:
            raise Refusal(f"{service}'s report has more pages, but no way to the next.")
        cursors.append(page.next_page)
    raise Refusal(f"{service}'s report has over {MAX_PAGES:,} pages. Choose fewer days.")


def micro_dollars(service: str, amount: Decimal, currency: str, unit: int) -> Fraction:
    if currency.upper() != "USD":
        raise Refusal(f"{service} reports a cost in {currency[:3]!r}, and only dollars can be reconciled.")
    if not amount.is_finite() or (amount and not -400 < amount.adjusted() < 15):
        raise Refusal(f"{service} reports a cost that is out of range.")
    return Fraction(amount or 0) * unit


def given(*ids: str | None) -> tuple[str, ...]:
    return tuple(filter(None, ids))


async def _get(service: str, url: str, headers: Mapping[str, str], query: Query) -> Answer:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return await call(service, "GET", url, headers=headers, params=query, raise_for_status=_check_throttle)
        except _Throttled as throttled:
            wait = 2**attempt if throttled.seconds is None else throttled.seconds
        if attempt == ATTEMPTS or wait > MAX_WAIT:
            break
        await sleep(wait)
    raise Outage(f"{service} answered 429: too many requests. Try again later.")


async def _check_throttle(response: "ClientResponse") -> None:
    if response.status == 429:
        response.release()
        raise _Throttled(response.headers.get("retry-after", ""))
