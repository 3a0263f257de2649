"""What a batch writes so that calls can be summed. `core/calls/rollups/` does the summing, after the commit."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from msgspec import Struct

from tillbook.core.calls.records.calls import BEFORE_A_COMMON_LOCK, Charge
from tillbook.db.records import EPOCH
from tillbook.db.table import Table
from tillbook.pricing.usage import Usage

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
FIGURES = ("calls", *TOKENS, "cost", "amount")

_NO_USAGE = Usage()
_NOTHING = (0,) * len(FIGURES)
_SECOND = timedelta(seconds=1)


class Unsummed(Struct, frozen=True, gc=False):
    """What a batch changed of the calls with these labels in one second. The view `call_figures` has these columns."""

    id: str
    occurred_at: datetime
    """The start of the second. No span of a rollup and no scope's coverage begins within one."""
    second: int
    month_start: int
    """This and `second` are `occurred_at` and the start of its month of UTC, in seconds since 1970."""
    account: str
    model: str | None
    key_id: str | None
    user: str | None
    feature: str | None
    byok: bool
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: int
    amount: int
    """The amount that was billed, less refunds."""


class MonthCost(Struct, frozen=True, gc=False):
    """What a model cost the operator in a month of UTC. Volume discounts read it, so it changes with the call."""

    month: str
    model: str
    shard: int
    """These rows have no lock, so batches spread over several."""
    calls: int
    """These include the calls on customers' own keys, which cost the operator nothing."""
    cost: int


class ProviderSpend(Struct, frozen=True):
    month: str
    provider: str
    cost: int


def unsummed(changes: Iterable[tuple[Charge | None, Charge]], new_id: Callable[[str], str]) -> list[Unsummed]:
    """Return what the rollups must add, given calls before and after."""
    sums: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for before, after in changes:
        for call, sign in ((before, -1), (after, 1)) if before else ((after, 1),):
            usage = call.usage or _NO_USAGE
            second = (call.occurred_at - EPOCH) // _SECOND
            key = second, call.account, call.model, call.key_id, call.user, call.feature, call.byok
            calls, input, output, cache_read, cache_write, cost, amount = sums.get(key, _NOTHING)
            sums[key] = (
                calls + sign,
                input + sign * usage.input_tokens,
                output + sign * usage.output_tokens,
                cache_read + sign * usage.cache_read_tokens,
                cache_write + sign * usage.cache_write_tokens,
                cost + sign * call.cost,
                amount + sign * (call.amount - call.refunded),
            )
    return [
        Unsummed(new_id("sum"), *_times_of(key[0]), *key[1:], *figures)
        for key, figures in sums.items()
        if figures != _NOTHING
    ]


def month_costs(changes: Iterable[Unsummed], shard: int) -> list[MonthCost]:
    """Return what to add to which months. The rows are sorted, so writers cannot deadlock."""
    sums: dict[tuple[int, int, str], tuple[int, int]] = {}
    for change in changes:
        key = change.occurred_at.year, change.occurred_at.month, change.model or ""
        calls, cost = sums.get(key, (0, 0))
        sums[key] = calls + change.calls, cost + (0 if change.byok else change.cost)
    return [
        MonthCost(f"{year:04}-{month:02}", model, shard, *figures)
        for (year, month, model), figures in sorted(sums.items())
        if any(figures)
    ]


@lru_cache(maxsize=64)
def _times_of(second: int) -> tuple[datetime, int, int]:
    at = EPOCH + second * _SECOND
    return at, second, (datetime(at.year, at.month, 1, tzinfo=UTC) - EPOCH) // _SECOND


UNSUMMED = Table("unsummed", Unsummed, key="id")
MONTH_COSTS = Table(
    "month_costs",
    MonthCost,
    key="month model shard",
    on_conflict="on conflict (month, model, shard, home) do update set "
    "calls = month_costs.calls + excluded.calls, cost = month_costs.cost + excluded.cost",
)


def rows_of_provider(month: str, provider: str) -> str:
    """Return the SQL condition for the rows that add up to a month's spend with a provider. The arguments are SQL."""
    return f"month = {month} and model > {provider} || '/' and model < {provider} || '0'"


PROVIDER_SPEND = Table(
    "month_costs",
    ProviderSpend,
    key="month provider",
    is_shared=True,
    find=f"{rows_of_provider('k0', 'k1')} group by k0, k1",
    sums="k0, k1, cast(sum(cost) as bigint)",
    # Batches take turns, so that each sees the costs of all before it, and no volume discount starts late.
    first=f"{BEFORE_A_COMMON_LOCK} select pg_advisory_xact_lock(cast(cast('month_costs' as regclass) as bigint))",
)
