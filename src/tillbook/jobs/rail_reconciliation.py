"""Reconciling with the rails: what each says that it has done is taken in as its webhooks would have been."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct

from tillbook.jobs.cashier import Cashier
from tillbook.jobs.runs import Runs
from tillbook.rails.rail import Window
from tillbook.rules import facts
from tillbook.store.database import Database
from tillbook.store.rail_queries import RailQueries

OVERLAP = timedelta(days=1)
"""Each run reads this far back into the last, since a rail's lists lag and its clock is not ours."""


class RailReport(Struct, kw_only=True):
    """What one reconciliation with a rail found."""

    rail: str
    since: datetime
    until: datetime
    read: int = 0
    """Payments, refunds, disputes and payouts that the rail listed."""


class RailReconciler:
    def __init__(self, database: Database, cashier: Cashier, runs: Runs) -> None:
        self._queries, self._cashier, self._runs = RailQueries(database), cashier, runs

    async def run(self, rail: str, since: datetime | None = None) -> RailReport:
        return await self._runs.at_once("rails", rail, partial(self._reconcile, rail, since))

    async def run_daily(self, rail: str) -> None:
        await self._runs.when_due(24, "rails", rail, partial(self._reconcile, rail, None))

    async def _reconcile(self, rail: str, since: datetime | None) -> RailReport:
        unread_since = await self._queries.read_until(rail) - OVERLAP
        report = RailReport(rail=rail, since=since or unread_since, until=self._cashier.clock())
        async for fact in self._history(rail, report.since, report.until):
            report.read += 1
            await self._cashier.observe(rail, fact)
        if report.since <= unread_since:
            await self._queries.mark_read(rail, report.until)
        return report

    def _history(self, rail: str, since: datetime, until: datetime) -> AsyncIterator[facts.Fact]:
        payments, top_ups = partial(self._queries.payments_since, rail), partial(self._queries.top_ups_since, rail)
        return self._cashier.rails.any_named(rail).history(Window(since, until, payments, top_ups))
