"""What the background work has been doing: reconciliations, payouts, deliveries and audits."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from starlette.responses import Response

from tillbook.engine.queries import PAGE
from tillbook.errors import NotFound, TillbookError
from tillbook.reconcile.operations.runs import Reconcile
from tillbook.reconcile.records import Run
from tillbook.server.console import ROOT
from tillbook.upkeep.operations import RunAudit
from tillbook.web.kit.formats import link
from tillbook.web.kit.rendering import go_to
from tillbook.web.kit.site import Site
from tillbook.web.kit.visit import Visit
from tillbook.web.queries import ROWS

_ANSWER_WITHIN = 0.2

Running = dict[str, asyncio.Task[None]]


def add_to(site: Site) -> None:
    running: Running = {}
    site.page("/reconciliation", _reconciliations)
    site.page("/reconciliation/{id}", _reconciliation)
    site.action("/reconciliation/{id}/run", partial(_reconcile, running))
    site.page("/payouts", _payouts)
    site.page("/deliveries", _deliveries)
    site.page("/audit", _audits)
    site.action("/audit/run", partial(_audit, running))


async def _reconciliations(visit: Visit) -> Response:
    runs = await visit.queries.runs("reconciliation", visit.query("before"), ROWS)
    providers = [name for name, source in visit.ledger.config.reconcile.items() if source.has_reports]
    rail_runs = _without_repeated_failures(await visit.queries.runs("rails", "", PAGE))[:ROWS]
    return visit.page("reconciliations.html", runs=runs, providers=providers, rail_runs=rail_runs)


def _without_repeated_failures(runs: list[Run]) -> list[Run]:
    """A rail that fails is tried each hour, which would crowd out the others."""
    kept: list[Run] = []
    later_error: dict[str | None, str | None] = {}
    for run in runs:
        if not (run.error and run.error == later_error.get(run.subject)):
            kept.append(run)
        later_error[run.subject] = run.error
    return kept


async def _reconciliation(visit: Visit) -> Response:
    if (run := await visit.queries.run(visit.id())).kind != "reconciliation":
        raise NotFound("There is no such reconciliation.")
    return visit.page("reconciliation.html", run=run)


async def _reconcile(running: Running, visit: Visit) -> Response:
    work = partial(visit.ledger.call, Reconcile, provider=visit.id(), actor=visit.token and visit.token.name)
    has_ended = await _start(running, f"reconcile {visit.id()}", work)
    return go_to(link(ROOT, "reconciliation", done=not has_ended and "started"))


async def _payouts(visit: Visit) -> Response:
    payouts = await visit.queries.latest_payouts(None, visit.query("before"))
    listings = await visit.queries.listings(visit.query("after"), ROWS)
    return visit.page("payouts.html", payouts=payouts, listings=listings)


async def _deliveries(visit: Visit) -> Response:
    config = visit.ledger.config
    return visit.page(
        "deliveries.html", rows=await visit.queries.deliveries(), is_set_up=config.webhooks or config.mail
    )


async def _audits(visit: Visit) -> Response:
    return visit.page("audit.html", runs=await visit.queries.runs("audit", "", 10))


async def _audit(running: Running, visit: Visit) -> Response:
    has_ended = await _start(running, "audit", partial(visit.ledger.call, RunAudit))
    return go_to(link(ROOT, "audit", done=not has_ended and "started"))


async def _start(running: Running, name: str, work: Callable[[], Awaitable[object]]) -> bool:
    """Unless it is running already. Whether it ended at once; its run keeps the result or the error."""

    async def run() -> None:
        try:
            with suppress(TillbookError):
                await work()
        finally:
            del running[name]

    task = running[name] = running.get(name) or asyncio.create_task(run())
    return bool((await asyncio.wait([task], timeout=_ANSWER_WITHIN))[0])
