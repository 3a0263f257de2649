"""Reconciling with the rails on request."""

from datetime import datetime
from functools import partial
from typing import Annotated

from msgspec import Meta

from tillbook.engine.operation import Spec
from tillbook.engine.reads import Page, Task
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.payments.rails.adyen import Adyen
from tillbook.payments.rails.adyen.reports import BATCH, ReportRow
from tillbook.payments.rails.registry import Rails
from tillbook.payments.reconciling.reconciler import RailReconciler, RailReport


class ReconcileRails(Task[Page[RailReport]], kw_only=True, tag="reconcile_rails"):
    """Book the payments, refunds, disputes and payouts that a rail has and the ledger lacks. By default, every rail."""

    rail: Name | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    rows: Annotated[tuple[ReportRow, ...], Meta(max_length=BATCH)] | None = None
    """Of a report that was downloaded from Adyen. They are booked in place of asking the rail."""

    spec = Spec("POST /v1/rails/reconcile", is_slow=True, generates_method=False)

    async def perform(self, services: Services) -> Page[RailReport]:
        if self.rows is not None:
            if self.since or not isinstance(adyen := services[Rails].named(self.rail), Adyen):
                raise InvalidRequest("A report is read only for the rail adyen, and without since.", field="rows")
            return Page([await services[RailReconciler].run_given(adyen.name, partial(adyen.read_report, self.rows))])
        rails = [services[Rails].any_named(self.rail).name] if self.rail else services[Rails].names
        return Page(await services[RailReconciler].run_each(rails, self.since))
