"""The console's search. A single match opens at once."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from starlette.responses import Response

from tillbook.access.keyring import hash_of
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.accounts.pages.queries import AccountQueries
from tillbook.core.calls.queries.ids import calls_with_id
from tillbook.core.calls.queries.lists import CallFilter, list_calls
from tillbook.core.calls.records.summaries import CallStatus, CallSummary
from tillbook.core.journal.queries import entry_by_id
from tillbook.db.database import PartlyDown
from tillbook.db.records import time_of
from tillbook.errors import NotFound
from tillbook.search.queries import Found, records_with_id
from tillbook.server.console import ACCOUNTS, ROOT
from tillbook.web.kit import Pages, Visit, go_to, link, paged
from tillbook.web.request_ids import time_of_request

pages = Pages()

_SECRET = re.compile(r"tb[kts]_[\w-]{16,}", re.ASCII)
_TIMED_ID = re.compile(r"(chg|hold|ent)_[0-9a-f]{14,}")
_MOMENT = timedelta(seconds=1)
_NEARBY = 10


@pages.page("/search", "POST")
async def _typed(visit: Visit) -> Response:
    """Take the search box's text by POST, so that a pasted secret reaches no address, history or access log."""
    text = visit.form.get("q", "")
    return await _by_secret(visit, text) or go_to(link(ROOT, "search", q=text))


@pages.page("/search")
async def _search(visit: Visit) -> Response:
    if answer := await _by_secret(visit, visit.request.query_params.get("q", "").strip()):
        return answer
    if not (text := visit.query("q").strip("\"'`\u201c\u201d ")):
        return visit.page("search.html", text="")
    try:
        return await _matches(visit, text)
    except PartlyDown:  # A search needs every worker, but an account's own page does not.
        with suppress(NotFound):
            return go_to(link(ACCOUNTS, (await current_account(visit.ledger.services, text)).id))
        raise


async def _matches(visit: Visit, text: str) -> Response:
    database, timed = visit.ledger.database, _TIMED_ID.fullmatch(text)
    if timed and timed[1] != "ent":
        with suppress(NotFound):
            await visit.queries.call(text, "id")
            return go_to(link(ROOT, "charges", text))

    entry = await entry_by_id(database, text) if timed and timed[1] == "ent" else None
    calls = await paged(visit, partial(calls_with_id, database, text), lambda call: call.id, str, "calls")
    accounts = await paged(visit, partial(AccountQueries(database).matching, text), lambda account: account.id, str)
    records = [(found, _page_of(found)) for found in await records_with_id(database, text)]
    places = {path for _, path in records} | {link(ACCOUNTS, account.id) for account in accounts}
    places |= {link(ROOT, "charges", call.id) for call in calls}
    if len(places) == 1 and not (entry or calls.first or accounts.first):
        return go_to(places.pop())
    found = {"calls": calls, "accounts": accounts, "records": records, "entry": entry}
    if places or entry:
        return visit.page("search.html", text=text, found=found)
    held_at = time_of(text) if timed and timed[1] != "ent" else None
    arrived_at = time_of_request(text)
    nearby = await _calls_near(visit, arrived_at) if arrived_at else []
    return visit.page("search.html", text=text, found=None, held_at=held_at, arrived_at=arrived_at, nearby=nearby)


async def _by_secret(visit: Visit, text: str) -> Response | None:
    """Answer a pasted secret with a redirect, so that it is in no page and leaves the address bar."""
    secret = _SECRET.search(text)
    key = await visit.queries.key_by_hash(hash_of(secret[0] if secret else text))
    if key and key.account:
        state = (
            "It still works, so revoke it if others have seen it." if key.is_valid(visit.now) else "It works no more."
        )
        said = f"That was the secret of the key {key.id}. {state}"
        return visit.done(link(ACCOUNTS, key.account, "access"), said, is_good=False)
    if key or secret:
        said = (
            f"That was the secret of the token {key.name}." if key else "That looks like a secret, but no key has it."
        )
        return visit.done(link(ROOT, "search"), said, is_good=False)
    return None


def _page_of(found: Found) -> str:
    if found.kind == "invoice":
        return link(ACCOUNTS, found.account, "invoice", month=found.detail)
    if found.kind == "transfer" and found.detail.startswith("chg_"):
        return link(ROOT, "charges", found.detail)
    return link(ACCOUNTS, found.account, "access" if found.kind == "key" else "payments")


async def _calls_near(visit: Visit, at: datetime) -> list[CallSummary]:
    """Return the first calls that began as a request arrived. The API's requests leave no id on their calls."""
    statuses: tuple[CallStatus, ...] = ("billed", "under_way", "failed")
    only = CallFilter(since=at, until=at + _MOMENT)
    lists = [await list_calls(visit.ledger.database, only._replace(status=one), None, _NEARBY) for one in statuses]
    return sorted((call for calls in lists for call in calls), key=lambda call: call.occurred_at)[:_NEARBY]
