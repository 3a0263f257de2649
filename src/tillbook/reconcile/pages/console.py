"""The console's pages for reconciliations with providers and rails."""

from functools import partial

from starlette.responses import Response

from tillbook.engine import PAGE
from tillbook.errors import NotFound
from tillbook.reconcile.operations.runs import Reconcile
from tillbook.reconcile.records import Run
from tillbook.server.console import ROOT
from tillbook.web.kit import Pages, Visit, go_to, link
from tillbook.web.kit.slow_work import SlowWork
from tillbook.web.queries import ROWS

pages = Pages()


@pages.page("/reconciliation")
async def _reconciliations(visit: Visit) -> Response:
    runs = await visit.queries.runs("reconciliation", visit.query("before"), ROWS)
    providers = [name for name, source in visit.ledger.config.reconcile.items() if source.has_reports]
    rail_runs = _without_repeated_failures(await visit.queries.runs("rails", "", PAGE))[:ROWS]
    return visit.page("reconciliations.html", runs=runs, providers=providers, rail_runs=rail_runs)


def _without_repeated_failures(runs: list[Run]) -> list[Run]:
    """Leave out runs that repeat a rail's later error. A failing rail is tried each hour, and would fill the list."""
    kept: list[Run] = []
    later_error: dict[str | None, str | None] = {}
    for run in runs:
        if not (run.error and run.error == later_error.get(run.subject)):
            kept.append(run)
        later_error[run.subject] = run.error
    return kept


@pages.page("/reconciliation/{id}")
async def _reconciliation(visit: Visit) -> Response:
    if (run := await visit.queries.run(visit.id())).kind != "reconciliation":
        raise NotFound("There is no such reconciliation.")
    return visit.page("reconciliation.html", run=run)


@pages.action("/reconciliation/{id}/run")
async def _reconcile(visit: Visit) -> Response:
    work = partial(visit.ledger.call, Reconcile, provider=visit.id(), actor=visit.token and visit.token.name)
    has_ended = await visit.ledger.services[SlowWork].start(f"reconcile {visit.id()}", work)
    return go_to(link(ROOT, "reconciliation", done=not has_ended and "started"))
