"""Reconciling with a provider's reports on request."""

from datetime import date

from tillbook.db.records import UNNAMED
from tillbook.engine.operation import Spec
from tillbook.engine.reads import Task
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.reconcile.jobs.start import reconcile
from tillbook.reconcile.records import Reconciliation, Terms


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

    def terms(self) -> Terms:
        return Terms(**{name: getattr(self, name) for name in self.__struct_fields__})

    async def perform(self, services: Services) -> Reconciliation:
        return await reconcile(services, self.terms())
