"""The console's pages for deliveries, and for the other rows of the outbox that need a person."""

from starlette.responses import Response

from tillbook.alerts.operations import ResolveMessage, RetryMessage
from tillbook.errors import InvalidRequest
from tillbook.reviews.pages.console import ERRAND_SUBJECTS, back_to_queue
from tillbook.server.console import ROOT
from tillbook.web.kit import Field, Form, Pages, Visit, link

pages = Pages()


@pages.page("/deliveries")
async def _deliveries(visit: Visit) -> Response:
    config = visit.ledger.config
    return visit.page(
        "deliveries.html", rows=await visit.queries.deliveries(), is_set_up=config.webhooks or config.mail
    )


@pages.action("/outbox/{id}/retry")
async def _retry(visit: Visit) -> Response:
    await visit.run(RetryMessage, id=visit.id())
    return back_to_queue(visit, "retried")


async def _outcome_form(visit: Visit) -> Form:
    row = await visit.queries.message(visit.id())
    subject = ERRAND_SUBJECTS.get(row.id[:8], "errand")
    choices = {"": "Choose…", "not_made": f"The {subject} was not made", "made": f"The {subject} was made"}
    about = (
        f"This is about the {subject} {row.id.removeprefix('msg_')}. "
        "Use this only if the rail cannot be asked, and you have seen its dashboard or your bank statement. "
        "Your name is recorded. If the rail says otherwise, now or later, the rail is believed."
    )
    fields = [Field("answer", "What happened", "choice", choices=choices)]
    return Form("Say what happened", about, fields, "Record it", link(ROOT, "review"))


@pages.action("/outbox/{id}/resolve")
@pages.action("/outbox/{id}/outcome", _outcome_form)
async def _end_row(visit: Visit) -> Response:
    if not visit.form.get("answer"):
        raise InvalidRequest("Choose what happened.")
    row = await visit.run(ResolveMessage, id=visit.id(), action=visit.form.get("answer"))
    return back_to_queue(visit, "found" if row.state == "pending" else "resolved")
