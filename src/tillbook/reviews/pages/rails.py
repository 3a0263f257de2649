"""Reading a rail's history again, or a report that was downloaded from Adyen."""

from datetime import datetime, time
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.datastructures import UploadFile
from starlette.responses import Response

from tillbook.payments.operations.reconciling import ReconcileRails
from tillbook.payments.reconciling.reconciler import RailReport
from tillbook.reviews.pages.answers import QUEUE
from tillbook.web.kit import Field, Form, Pages, Visit, uploads
from tillbook.web.kit.forms import typed_day

_REPORT = Field("file", "Adyen's report", "file", "As CSV. It is read in place of asking Adyen.", is_optional=True)

pages = Pages()


async def _form(visit: Visit) -> Form:
    rails = {name: name for name in visit.ledger.rails.names}
    fields = [
        Field("rail", "Rail", "choice", value=visit.query("rail"), choices={"": "Every rail"} | rails),
        Field("since", "From", "date", "By default, where the last reading ended.", is_optional=True),
        *[_REPORT] * ("adyen" in rails),
    ]
    about = "This books the payments, refunds, disputes and payouts that the rail has and the ledger lacks."
    return Form("Read the rail again", about, fields, "Read and book", QUEUE)


@pages.action("/rails/reconcile", _form, takes_file=True)
async def _reconcile(visit: Visit) -> Response:
    day = typed_day(visit.form.get("since"), "since", "since")
    if visit.upload:
        reports = [await _read_report(visit, visit.upload)]
    else:
        since = day and datetime.combine(day, time(), visit.zone)
        reports = (await visit.ledger.call(ReconcileRails, rail=visit.form.get("rail"), since=since)).data
    outcomes = (
        f"{report.rail}: read {report.read:,}, booked {report.booked:,}, left for review {report.unplaced:,}. "
        f"{report.error or report.gap or ''}"
        for report in reports
    )
    is_whole = not any(report.error or report.gap for report in reports)
    return visit.done(QUEUE, " ".join(outcomes).strip() or "No rail is set up.", is_good=is_whole)


async def _read_report(visit: Visit, upload: UploadFile) -> RailReport:
    from tillbook.payments.rails.adyen.reports import batches_in  # A rail is loaded only where it is used.

    [report] = (await visit.ledger.call(ReconcileRails, rail="adyen", rows=())).data
    with TemporaryDirectory(prefix="tillbook-") as folder:
        async for rows in batches_in(await uploads.save(upload, Path(folder))):
            report.add((await visit.ledger.call(ReconcileRails, rail="adyen", rows=rows)).data[0])
    return report
