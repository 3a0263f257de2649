"""Recognising, by an id in its headers, an answer that came through the ledger's own proxy.

The ids are Tillbook's own, so they name one call in any account, whether or not it is billed yet. Another ledger's
proxy is just a provider, since its ids name no call here.
"""

import re
from contextlib import suppress

from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, HoldState, hold_id_of
from tillbook.core.calls.rules.proxied import CLOCKS_DIFFER_BY
from tillbook.db.records import id_stem, time_of
from tillbook.engine import Services
from tillbook.errors import NotFound
from tillbook.pricing.price import Used

_OWN_ID = re.compile(r"chg_[0-9a-f]+|req_[0-9a-f]{27}")
# A caller's own request id takes the column, and the server's is then the first trace id.
_OPEN_HOLDS = "where state = 'open' and key_id is not null and $1 in (request_id, trace_ids ->> 0)"
_CHARGES = [f"where {column} = $1 and key_id is not null" for column in ("request_id", "trace_ids ->> 0")]


def is_tillbooks(id: str) -> bool:
    """Say whether an id is a charge's, or one that a server made for a request. Others need no look-up."""
    return _OWN_ID.fullmatch(id) is not None


async def names_another_call(services: Services, id: str, hold_id: str, used: Used) -> bool:
    """Say whether a charge's id or a request's names a call that is or will be billed, other than this hold's."""
    if id.startswith("chg_"):
        with suppress(NotFound):
            hold = await services.queries.hold(hold_id_of(id))
            return hold.id != hold_id and hold.state is not HoldState.RELEASED
        return False
    # The holds come first, so that a settle between the two reads hides nothing.
    calls: list[Hold | Charge] = [*await services.database.select(HOLDS, _OPEN_HOLDS, id)]
    for clause in _CHARGES:
        calls += await services.database.select(CHARGES, clause, id)
    return any(_gave_the_answer(call, hold_id, used) for call in calls)


def _gave_the_answer(call: Hold | Charge, hold_id: str, used: Used) -> bool:
    """A request id alone proves nothing, since an app may pass a customer's on to a provider that echoes it."""
    latest_hold = f"hold_{id_stem(time_of(call.id) + CLOCKS_DIFFER_BY)}"
    if hold_id_of(call.id) == hold_id or hold_id > latest_hold:
        return False
    if isinstance(call, Hold):
        return call.provider_request_id in (None, used.provider_request_id)
    if call.provider_request_id != used.provider_request_id:
        return False
    if call.estimated or used.estimated or not (call.usage and used.usage):
        return True
    # Other units may be counted from the request, which only the proxy has seen.
    return call.usage.input_tokens == used.usage.input_tokens
