"""Starting a reconciliation with a provider, by request and on a schedule."""

from functools import partial

from msgspec.structs import replace

from tillbook.config.reconcile import ReportSource
from tillbook.core.jobs.runs import Runs
from tillbook.db.database import Progress
from tillbook.engine import price_books
from tillbook.engine.services import Services
from tillbook.reconcile.records import Reconciliation, Terms


async def reconcile(services: Services, terms: Terms, progress: Progress | None = None) -> Reconciliation:
    work = partial(_reconcile, services, terms, progress)
    return await (work() if terms.dry_run else services[Runs].at_once("reconciliation", terms.provider, work))


async def reconcile_hourly(services: Services, provider: str) -> None:
    work = partial(_reconcile, services, Terms(provider=provider), None)
    await services[Runs].when_due(1, "reconciliation", provider, work)


async def _reconcile(services: Services, terms: Terms, progress: Progress | None) -> Reconciliation:
    from tillbook.reconcile.jobs.run import Reconciler  # Most processes never read a report.

    prices = await price_books.read(services.database)
    terms = replace(terms, provider=prices.models.provider(terms.provider))
    sources = {prices.models.provider(name): source for name, source in services.config.reconcile.items()}
    source = sources.get(terms.provider, ReportSource())
    return await Reconciler(services, prices, source, terms).run(progress or (lambda done: None))
