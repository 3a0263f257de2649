"""Storing exchange rates. Only each currency's latest rate is kept, since an entry records the rate that it used."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path

from tillbook.config.services import DataSource
from tillbook.core.budgets.records import limit_at
from tillbook.db.database import Database
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.money.currencies import NATIONAL, PAR, USD
from tillbook.payments.records.payments import RATES, ExchangeRate

_HIGHEST = 1_000_000 * PAR
_LOCAL_LIMITS = """
    select b.currency, r.rate, b.local_limit, min(b."limit"), max(b."limit")
    from budgets b join rates r on r.currency = b.currency where b.currency is not null group by 1, 2, 3
"""
_RESTATE = """
    update budgets set "limit" = $3
    where currency = $1 and local_limit = $2 and exists (select 1 from rates where currency = $1 and rate = $4)
"""


def rates_in(file: str | os.PathLike[str]) -> list[ExchangeRate]:
    from tillbook.payments.rails import ecb

    try:
        with Path(file).open("rb") as stream:
            return ecb.read_rates(stream.read(ecb.MAX_BYTES + 1))
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}.", field="file") from None


async def update(database: Database, source: DataSource, now: datetime) -> None:
    from tillbook.payments.rails import ecb

    try:
        reading = asyncio.to_thread(rates_in, source.file) if source.file else ecb.download(source.url or ecb.DAILY_URL)
        rates = await reading
    except (Outage, Refusal) as error:
        raise Unavailable(f"The rates were not updated: {error}") from None
    await store(database, rates, now)


async def store(database: Database, rates: Sequence[ExchangeRate], now: datetime) -> None:
    """Store the rates, or refuse them all if one is bad."""
    for rate in rates:
        if rate.currency == USD or rate.currency not in NATIONAL:
            raise InvalidRequest(f"{rate.currency:.20} is not a currency that can have a rate.", field="rates")
        if not 0 < rate.rate <= _HIGHEST:
            raise InvalidRequest(f"A dollar is above 0 and at most 1,000,000 {rate.currency}.", field="rates")
        if not _has_begun(rate.day, now):
            problem = f"The day of {rate.currency} must be written like {now:%Y-%m-%d}, and not lie in the future."
            raise InvalidRequest(problem, field="rates")
    for rate in rates:
        await database.insert(RATES, rate)
    await restate_budgets(database)


async def restate_budgets(database: Database) -> None:
    """Give each budget in a currency its limit at the latest rate, so that no call has to convert it.

    A job does this too, for a budget that was set while rates were being stored, and after a crash.
    """
    for currency, rate, local_limit, lowest, highest in await database.rows(_LOCAL_LIMITS):
        if not lowest == highest == (limit := limit_at(local_limit, currency, rate)):
            await database.execute(_RESTATE, currency, local_limit, limit, rate)


def _has_begun(day: str, now: datetime) -> bool:
    """Return whether the day is written correctly, and has begun somewhere on earth."""
    with suppress(ValueError):
        return date.fromisoformat(day).isoformat() == day <= f"{now + timedelta(hours=14):%Y-%m-%d}"
    return False
