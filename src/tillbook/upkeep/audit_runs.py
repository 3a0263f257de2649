"""Running the audit, by request and on a schedule."""

from tillbook.core.jobs.runs import Runs
from tillbook.core.outbox.operations import Alert
from tillbook.db.database import Progress
from tillbook.engine.services import Services
from tillbook.upkeep.audit import Audit, audit


async def run_audit(services: Services, progress: Progress | None = None) -> Audit:
    return await services[Runs].at_once("audit", None, lambda: audit(services.database, progress))


async def audit_when_due(services: Services, hours: int) -> None:
    async def alerting_audit() -> Audit:
        result = await audit(services.database)
        if not result.ok:
            message = f"The audit found {len(result.problems)} problem(s). The first: {result.problems[0]}"
            await services.engine.submit(Alert(type="audit.failed", message=message, once=services.now().isoformat()))
        return result

    await services[Runs].when_due(hours, "audit", None, alerting_audit)
