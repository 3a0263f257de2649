"""Reconciling with a provider's reports on request, and on a schedule."""

from datetime import date
from functools import partial
from pathlib import Path

from tillbook.core.jobs.records import Run
from tillbook.core.jobs.runs import Runs
from tillbook.db.database import Progress
from tillbook.db.records import TILLBOOK, UNNAMED
from tillbook.engine import Services, Spec, Task, price_books
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.reconcile.records import Reconciliation


class Reconcile(Task[Reconciliation], kw_only=True, tag="reconcile"):
    """Compare a provider's configured reports with the ledger, and correct it. Days are those of UTC."""

    provider: Name
    since: date | None = None
    until: date | None = None
    complete: bool = False
    dry_run: bool = False
    ask_first: bool = False
    """Book nothing, and leave each difference open for `resolve_differences`."""
    actor: Name = UNNAMED

    spec = Spec("POST /v1/reconciliations", is_slow=True, generates_method=False)

    def __post_init__(self) -> None:
        if self.since and self.until and self.until <= self.since:
            raise InvalidRequest("until must be after since; it is not included.", field="until")

    async def perform(
        self, services: Services, file: Path | None = None, progress: Progress | None = None
    ) -> Reconciliation:
        if self.dry_run:
            return await _run(services, self, file, progress, None)
        return await self.finish(services, await services[Runs].begin("reconciliation", self.provider), file, progress)

    async def finish(
        self, services: Services, run: Run, file: Path | None = None, progress: Progress | None = None
    ) -> Reconciliation:
        """Do the work of a run that has been begun."""
        return await services[Runs].record(run, partial(_run, services, self, file, progress, run.id))


async def reconcile_hourly(services: Services, provider: str) -> None:
    if run := await services[Runs].claim(1, "reconciliation", provider):
        terms = Reconcile(provider=provider, actor=TILLBOOK)
        await services[Runs].record_scheduled(
            run, partial(_run, services, terms, None, None, run.id, is_scheduled=True)
        )


async def _run(
    services: Services,
    terms: Reconcile,
    file: Path | None,
    progress: Progress | None,
    run_id: str | None,
    *,
    is_scheduled: bool = False,
) -> Reconciliation:
    from tillbook.reconcile.jobs.run import Reconciler  # Most processes never read a report.

    prices = await price_books.read(services.database)
    reconciler = Reconciler(services, prices, terms, file, run_id, is_scheduled=is_scheduled)
    return await reconciler.run(progress or (lambda done: None))
