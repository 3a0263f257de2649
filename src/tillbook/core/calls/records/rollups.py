"""Sums of calls by day and month of UTC. They change in the commit that changes a call, so they are never behind."""

from collections.abc import Iterable, Iterator
from operator import add
from typing import Literal

from msgspec import Struct

from tillbook.core.calls.records.calls import Charge
from tillbook.db.records import SERVICE
from tillbook.db.table import Table
from tillbook.pricing.usage import Usage

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
FIGURES = ("calls", *TOKENS, "cost", "amount")

_NO_USAGE = Usage()


class Rollup(Struct, frozen=True, gc=False):
    """A sum of calls.

    An account has a row for each day, model and key, and one for each month. The service's are by model.
    """

    account: str
    grain: Literal["day", "month"]
    period: str
    model: str
    key_id: str
    byok: bool
    shard: int
    """The service's rows have no lock, so batches spread over several."""
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: int
    amount: int
    """The amount that was billed, less refunds."""


class ProviderSpend(Struct, frozen=True):
    month: str
    provider: str
    cost: int


def additions(changes: Iterable[tuple[Charge | None, Charge]], shard: int) -> list[Rollup]:
    """Return what to add to which rows, given calls before and after.

    The rows are sorted, so writers cannot deadlock.
    """
    sums: dict[tuple[str, str, str, str, bool], tuple[int, ...]] = {}
    for before, after in changes:
        for call, figures in _both(before, after):
            key = call.account, call.occurred_at.date().isoformat(), call.model or "", call.key_id or "", call.byok
            sums[key] = tuple(map(add, sums[key], figures)) if key in sums else figures
    rows: dict[tuple[str, Literal["day", "month"], str, str, str, bool, int], tuple[int, ...]] = {}
    for (account, day, model, key_id, byok), figures in sums.items():
        if any(figures):
            rows[account, "day", day, model, key_id, byok, 0] = figures
            for row in (
                (account, "month", day[:7], "", "", byok, 0),
                (SERVICE, "day", day, model, "", byok, shard),
                (SERVICE, "month", day[:7], model, "", byok, shard),
            ):
                rows[row] = tuple(map(add, rows[row], figures)) if row in rows else figures
    return [Rollup(*row, *figures) for row, figures in sorted(rows.items())]


def _both(before: Charge | None, after: Charge) -> Iterator[tuple[Charge, tuple[int, ...]]]:
    yield after, _figures(after)
    if before:
        yield before, tuple(-figure for figure in _figures(before))


def _figures(call: Charge) -> tuple[int, ...]:
    usage = call.usage or _NO_USAGE
    tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    return 1, *tokens, call.cost, call.amount - call.refunded


_ROLL_UP = "on conflict (account, grain, period, model, key_id, byok, shard) do update set " + ", ".join(
    f"{figure} = rollups.{figure} + excluded.{figure}" for figure in FIGURES
)
ROLLUPS = Table("rollups", Rollup, key="account grain period model key_id byok shard", on_conflict=_ROLL_UP)


def rows_of_provider(month: str, provider: str) -> str:
    """Return the SQL condition for the rows that add up to a month's spend with a provider. The arguments are SQL."""
    models = f"model > {provider} || '/' and model < {provider} || '0'"
    return f"account = '' and grain = 'month' and period = {month} and {models} and not byok"


PROVIDER_SPEND = Table(
    "rollups",
    ProviderSpend,
    key="month provider",
    is_shared=True,
    find=f"{rows_of_provider('k0', 'k1')} group by k0, k1",
    sums="k0, k1, cast(sum(cost) as bigint)",
)
