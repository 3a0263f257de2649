"""Reconciling with a provider's reports on request, and on a schedule."""

from datetime import date
from functools import partial
from pathlib import Path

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
    actor: Name = UNNAMED

    spec = Spec("POST /v1/reconciliations", is_slow=True, generates_method=False)

    def __post_init__(self) -> None:
        if self.since and self.until and self.until <= self.since:
            raise InvalidRequest("until must be after since; it is not included.", field="until")

    async def perform(
        self, services: Services, file: Path | None = None, progress: Progress | None = None
    ) -> Reconciliation:
        work = partial(_run, services, self, file, progress)
        return await (work() if self.dry_run else services[Runs].at_once("reconciliation", self.provider, work))


async def reconcile_hourly(services: Services, provider: str) -> None:
    work = partial(_run, services, Reconcile(provider=provider, actor=TILLBOOK), None, None)
    await services[Runs].when_due(1, "reconciliation", provider, work)


async def _run(services: Services, terms: Reconcile, file: Path | None, progress: Progress | None) -> Reconciliation:
    from tillbook.reconcile.jobs.run import Reconciler  # Most processes never read a report.

    prices = await price_books.read(services.database)
    return await Reconciler(services, prices, terms, file).run(progress or (lambda done: None))
