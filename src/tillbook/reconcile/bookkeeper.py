"""Keeping the books in line with providers: by command, and on a schedule."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from tillbook.config import Config
from tillbook.config.reconcile import ReportSource
from tillbook.config.services import DataSource
from tillbook.core.runs import Runs
from tillbook.db.database import Database, Progress
from tillbook.db.records import TILLBOOK
from tillbook.engine import price_books
from tillbook.engine.commands import ResolveReview
from tillbook.engine.queue import Engine
from tillbook.prices.jobs import sources as price_sources
from tillbook.prices.jobs.decisions import PriceDecisions
from tillbook.prices.jobs.updates import PriceUpdate, PriceUpdates
from tillbook.reconcile.findings import Findings
from tillbook.reconcile.jobs.terms import Reconciliation, Terms
from tillbook.reviews.operations import proposed_correction
from tillbook.reviews.records import Review, ReviewKind


class Bookkeeper:
    def __init__(self, database: Database, engine: Engine, clock: Callable[[], datetime], config: Config) -> None:
        self._database, self.engine, self._clock, self._config = database, engine, clock, config
        self.runs = Runs(database, engine, clock)
        self.prices = PriceUpdates(database, engine, clock)
        self.decisions = PriceDecisions(database, self.prices, clock)

    async def reconcile(self, terms: Terms, progress: Progress | None = None) -> Reconciliation:
        work = partial(self._reconcile, terms, progress)
        return await (work() if terms.dry_run else self.runs.at_once("reconciliation", terms.provider, work))

    async def reconcile_hourly(self, provider: str) -> None:
        await self.runs.when_due(
            1, "reconciliation", provider, partial(self._reconcile, Terms(provider=provider), None)
        )

    async def update_prices_hourly(self, source: DataSource) -> None:
        async def update() -> PriceUpdate:
            return await self.prices.update(await price_sources.fetch(source))

        await self.runs.when_due(1, "prices", None, update)

    async def audit_when_due(self, hours: int) -> None:
        await self.runs.when_due(hours, "audit", None, self.runs.alerting_audit)

    async def approve(self, review: Review, command: ResolveReview) -> Review:
        if review.kind is ReviewKind.PRICE_CHANGE:
            return await self.prices.approve(review, command)
        if (correction := proposed_correction(review)) is None:
            return await self.engine.submit(command)
        from tillbook.reconcile.jobs import totals

        findings = Findings(self.engine, dry_run=False, actor=TILLBOOK, approval_above=correction.approval_above)
        compare_again = partial(totals.compare, self._database, findings, correction.provider, {}, ())
        await compare_again()  # Calls may have explained a variance since it was raised.
        resolved = await self.engine.submit(command)
        await compare_again()  # A variance may have stood in for this call.
        return resolved

    async def _reconcile(self, terms: Terms, progress: Progress | None) -> Reconciliation:
        from tillbook.reconcile.jobs.run import Reconciler  # Most processes never read a report.

        prices = await price_books.read(self._database)
        terms = replace(terms, provider=prices.models.provider(terms.provider))
        sources = {prices.models.provider(name): source for name, source in self._config.reconcile.items()}
        source = sources.get(terms.provider, ReportSource())
        return await Reconciler(self._database, self.engine, self._clock(), prices, source, terms).run(
            progress or (lambda done: None)
        )
