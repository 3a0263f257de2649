"""The console's pages for reconciliations with providers and rails."""

from datetime import timedelta
from functools import partial

from starlette.responses import Response

from tillbook.core.jobs.records import Run
from tillbook.core.jobs.runs import Runs
from tillbook.errors import InvalidRequest
from tillbook.reconcile.operations.runs import Reconcile
from tillbook.reconcile.pages import differences, upload
from tillbook.reconcile.queries.differences import DifferenceQueries
from tillbook.reconcile.summaries import outcome_of, why_nothing_was_compared
from tillbook.server.console import ROOT
from tillbook.web.kit import Pages, Visit, link
from tillbook.web.kit.formats import money
from tillbook.web.kit.lists import paged
from tillbook.web.kit.slow_work import SlowWork

_LONGEST_RUN = timedelta(hours=1)

pages = Pages(upload.pages, differences.pages)


@pages.page("/reconciliation")
async def _reconciliations(visit: Visit) -> Response:
    queries, only_open = DifferenceQueries(visit.ledger.database), bool(visit.query("open"))
    return visit.page(
        "reconciliations.html",
        runs=await paged(visit, partial(queries.reconciliations, only_open), lambda run: run.id, str),
        rail_runs=await paged(visit, queries.rail_runs, lambda run: run.id, str, "rails_after"),
        still_open=await queries.still_open(),
        providers=[name for name, source in visit.ledger.config.reconcile.items() if source.has_reports],
        outcome_of=outcome_of,
    )


@pages.page("/reconciliation/{id}")
async def _reconciliation(visit: Visit) -> Response:
    run, queries = await differences.named_run(visit), DifferenceQueries(visit.ledger.database)
    shown = differences.selection(visit, run)
    listed = await paged(visit, partial(queries.differences, shown), lambda difference: difference.id, str)
    response = visit.page(
        "reconciliation.html",
        run=run,
        is_running=_is_running(visit, run),
        why_nothing=why_nothing_was_compared(run),
        sums=await queries.sums(shown),
        differences=listed,
        filters=differences.FILTERS,
        states=differences.STATES,
        wanted={field.name: visit.query(field.name) for field in differences.FILTERS},
    )
    if _is_running(visit, run):
        response.headers["refresh"] = "2"
    return response


def _is_running(visit: Visit, run: Run) -> bool:
    return run.ended_at is None and visit.now - run.started_at < _LONGEST_RUN


@pages.action("/reconciliation/{id}/run")
async def _reconcile(visit: Visit) -> Response:
    provider, services = visit.id(), visit.ledger.services
    if not (source := visit.ledger.config.reconcile.get(provider)) or not source.has_reports:
        raise InvalidRequest(f"No reports are configured for {provider}. Upload its bill instead.")
    about = (
        f"This reads {provider}'s configured reports and books what differs, as the hourly run does. "
        "A larger correction waits under Review."
    )
    facts = [("Booked at once, up to", money(source.approval_limit()))]
    visit.confirm(f"Reconcile {provider} now?", about, "Reconcile", facts, back=link(ROOT, "reconciliation"))
    run = await services[Runs].begin("reconciliation", provider)
    terms = Reconcile(provider=provider, actor=str(visit.actor))

    async def reconcile() -> None:
        await visit.ledger.log_change(terms, await terms.finish(services, run))

    await services[SlowWork].start(run.id, reconcile)
    return visit.done(link(ROOT, "reconciliation", run.id), f"Started to reconcile {provider}.")
