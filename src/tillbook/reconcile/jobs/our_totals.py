"""Our own daily totals, split by model as a provider splits them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time

from msgspec.structs import replace

from tillbook.core.calls.records.calls import Charge
from tillbook.core.calls.records.rollups import TOKENS
from tillbook.core.calls.sums import ModelDay
from tillbook.db.records import SERVICE
from tillbook.pricing.models import provider_of
from tillbook.pricing.usage import Usage
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.provider_reports.totals import Key, Sum
from tillbook.reconcile.queries.calls import BillQueries
from tillbook.reconcile.records import HOUR_LONG_WRITES, Figures
from tillbook.reconcile.rules.counterparts import NO_CALLS


async def our_totals(
    queries: BillQueries, provider: str, names: ModelNames, accounts: Collection[str], since: date
) -> dict[date, dict[Key, Sum]]:
    days: dict[date, dict[Key, Sum]] = defaultdict(lambda: defaultdict(Sum))
    for account in accounts:
        for row in await queries.days(account, provider, since):
            # An earlier price book may have spelled the model otherwise, or lacked it.
            total = days[date.fromisoformat(row.day)][account, names.respelled(row.model)]
            total.add(row.calls, _tokens(row), row.cost)
    async for page in queries.with_other_models(datetime.combine(since, time(), UTC)):
        for call in (call for call in page if provider_of(call.model) == provider):
            for account in {SERVICE, call.account}.intersection(accounts):
                _split(days[call.occurred_at.date()], account, call, names)
    return days


async def with_hour_long_writes(
    queries: BillQueries, provider: str, names: ModelNames, day: date, ours: Mapping[Key, Figures]
) -> dict[Key, Figures]:
    """Add the cache writes that last an hour to a day's figures. They cost more than the other writes."""
    written: Counter[Key] = Counter()
    async for page in queries.with_hour_long_writes(day):
        for call in (call for call in page if provider_of(call.model) == provider):
            used = [(names.full_name(other.model), other.usage) for other in call.other_models or ()]
            for model, usage in [(names.respelled(call.model or ""), call.usage or Usage()), *used]:
                for account in (SERVICE, call.account):
                    written[account, model] += usage.cache_write_1h_tokens
    return {
        key: replace(own, counts=own.counts | {HOUR_LONG_WRITES: written[key]}) if written[key] else own
        for key, own in ours.items()
    }


async def near_midnight(
    queries: BillQueries, provider: str, names: ModelNames, day: date, accounts: Collection[str]
) -> dict[Key, tuple[Figures, Figures]]:
    """Sum the accounts' calls that the provider may leave out of this day, and those that it may add to it."""
    sums: dict[Key, tuple[Sum, Sum]] = defaultdict(lambda: (Sum(), Sum()))
    for account in accounts:
        for call in await queries.near_midnight(account, day):
            if provider_of(call.model) == provider:
                leaving, arriving = sums[account, names.respelled(call.model or "")]
                counts = NO_CALLS.counts | (call.usage or Usage()).counts()
                (leaving if call.occurred_at.date() == day else arriving).add(1, counts, call.cost)
    return {key: (leaving.figures(), arriving.figures()) for key, (leaving, arriving) in sums.items()}


def _split(day: dict[Key, Sum], account: str, call: Charge, names: ModelNames) -> None:
    """Move other models' work out of a call's total, since a provider lists an advisor's work under the advisor."""
    for other in call.other_models or ():
        day[account, names.full_name(other.model)].add(1, _tokens(other.usage), 0)
    for line in call.lines:
        if line.model:
            day[account, names.respelled(line.model)].add(0, NO_CALLS.counts, line.cost)
            day[account, names.respelled(call.model or "")].add(0, NO_CALLS.counts, -line.cost)


def _tokens(counted: ModelDay | Usage) -> dict[str, int]:
    return {unit: getattr(counted, unit) for unit in TOKENS}
