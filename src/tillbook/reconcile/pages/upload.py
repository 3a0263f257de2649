"""Uploading a provider's bill. It is compared in the background, and nothing is booked."""

import os
from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.responses import Response

from tillbook.core.jobs.runs import Runs
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest
from tillbook.reconcile.operations.runs import Reconcile
from tillbook.server.console import ROOT
from tillbook.web.kit import Field, Form, Pages, Visit, link, uploads
from tillbook.web.kit.forms import typed_day
from tillbook.web.kit.slow_work import SlowWork

_FILE = Field(
    "file", "Bill", "file", f"CSV or JSON Lines, of calls or of daily totals, up to {uploads.LIMIT_IN_WORDS}."
)
_EXPORTED = Field(
    "exported_on",
    "Exported on",
    "date",
    "By default, today. An older bill must not overrule a newer one, or count a day that had not ended.",
    is_optional=True,
)
_SINCE = Field(
    "since", "First day", "date", "By default, every day in the file. Providers' days are UTC.", is_optional=True
)
_LAST = Field("last_day", "Last day", "date", is_optional=True)
_COMPLETE = Field(
    "complete", "It has all the usage of its days", "flag", "Our calls that it lacks are then listed too."
)

pages = Pages()


async def _form(visit: Visit) -> Form:
    prices = await visit.ledger.prices()
    own = (name.partition("/")[0].lower() for name in (*prices.settings.models, *prices.settings.aliases))
    choices = {"": "Choose one"} | {name: name for name in sorted({*prices.providers, *own})}
    fields = [Field("provider", "Provider", "choice", choices=choices), _FILE, _EXPORTED, _SINCE, _LAST, _COMPLETE]
    about = "Tillbook compares it with the ledger and lists the differences. Nothing is booked until you say so."
    return Form("Upload a bill", about, fields, "Compare", link(ROOT, "reconciliation"))


@pages.action("/upload-bill", _form, takes_file=True)
async def _upload(visit: Visit) -> Response:
    services, made_at = visit.ledger.services, _made_at(visit)
    since, last = _day(visit, _SINCE), _day(visit, _LAST)
    if since and last and since > last:
        raise InvalidRequest("The first day is after the last.", field="since")
    terms = validated(
        Reconcile,
        provider=visit.form.get("provider"),
        since=since,
        until=last and last + timedelta(days=1),
        complete="complete" in visit.form,
        ask_first=True,
        actor=visit.actor,
    )
    provider = (await visit.ledger.prices()).models.provider(terms.provider)
    if visit.upload is None or not visit.upload.size:
        raise InvalidRequest("The file is empty." if visit.upload else "Choose a file.", field="file")
    with ExitStack() as on_failure:
        file = await uploads.save(visit.upload, Path(on_failure.enter_context(TemporaryDirectory(prefix="tillbook-"))))
        os.utime(file, (made_at.timestamp(),) * 2)  # A report is as old as its file.
        run = await services[Runs].begin("reconciliation", provider)
        folder = on_failure.pop_all()

    async def compare() -> None:
        with folder:
            await visit.ledger.log_change(terms, await terms.finish(services, run, file))

    await services[SlowWork].start(run.id, compare, wait=2)
    return visit.done(link(ROOT, "reconciliation", run.id), f"Uploaded {file.name}. The upload booked nothing.")


def _made_at(visit: Visit) -> datetime:
    day, today = _day(visit, _EXPORTED), visit.now.astimezone(visit.zone).date()
    if day and day > today:
        raise InvalidRequest("A bill cannot have been exported after today.", field=_EXPORTED.name)
    return datetime.combine(day, time(), visit.zone).astimezone(UTC) if day and day < today else visit.now


def _day(visit: Visit, field: Field) -> date | None:
    return typed_day(visit.form.get(field.name), field.name, field.name)
