"""Auditing, and reading the record of past runs."""

from typing import Annotated

from msgspec import Meta

from tillbook.core.jobs.records import Run, RunKind
from tillbook.core.jobs.runs import Runs
from tillbook.db.database import Progress
from tillbook.engine import READERS, Page, Paged, Services, Spec, Task
from tillbook.statements.queries import JournalQueries
from tillbook.upkeep.audit import Audit, audit, checkpoint, daily


class RunAudit(Task[Audit], kw_only=True, tag="audit"):
    """Check every stored counter against the journal."""

    full: Annotated[bool, Meta(description="false for the daily audit: what is new, and a part of the past")] = True

    spec = Spec("GET /v1/audit", roles=READERS, is_slow=True, generates_method=False)

    async def perform(self, services: Services, progress: Progress | None = None) -> Audit:
        subject = "full" if self.full else "daily"
        return await services[Runs].at_once("audit", subject, lambda: self._audit(services, progress))

    async def _audit(self, services: Services, progress: Progress | None) -> Audit:
        if not self.full:
            return await daily.daily_audit(services.database, services.now(), progress)
        result = await audit(services.database, progress)
        if not result.ok:  # Or the next daily audit might pass.
            await checkpoint.forget(services.database)
        return result


class ListRuns(Paged[Page[Run]], kw_only=True, tag="runs"):
    """List the reconciliations, scheduled price updates or audits of the last 30 days, newest first."""

    kind: Annotated[RunKind, Meta(description='"reconciliation", "prices", "audit" or "rails"')]

    spec = Spec("GET /v1/runs", roles=READERS, positional=("kind",))

    async def perform(self, services: Services) -> Page[Run]:
        return self.page(await JournalQueries(services.database).runs(self.kind, self.cursor, self.limit))
