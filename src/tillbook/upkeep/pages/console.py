"""The console's page for audits."""

from functools import partial

from starlette.responses import Response

from tillbook.server.console import ROOT
from tillbook.upkeep.operations import RunAudit
from tillbook.web.kit import Pages, Visit, go_to, link
from tillbook.web.kit.slow_work import SlowWork

pages = Pages()


@pages.page("/audit")
async def _audits(visit: Visit) -> Response:
    return visit.page("audit.html", runs=await visit.queries.runs("audit", "", 10))


@pages.action("/audit/run")
async def _audit(visit: Visit) -> Response:
    has_ended = await visit.ledger.services[SlowWork].start("audit", partial(visit.ledger.call, RunAudit))
    return go_to(link(ROOT, "audit", done=not has_ended and "started"))
