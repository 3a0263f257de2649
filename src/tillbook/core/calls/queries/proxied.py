"""Recognising, by an id in its headers, an answer that came through the ledger's own proxy.

The ids are Tillbook's own, so they name one call in any account, whether or not it is billed yet. Another ledger's
proxy is just a provider, since its ids name no call here.
"""

import re
from contextlib import suppress

from tillbook.core.calls.records.calls import HoldState, charge_id_of, hold_id_of
from tillbook.engine import Services
from tillbook.errors import NotFound

_OWN_ID = re.compile(r"chg_[0-9a-f]+|req_[0-9a-f]{27}")
# A caller's own request id takes the column, and the server's is then the first trace id.
_OPEN_HOLDS = """select id from holds where state = 'open' and key_id is not null
    and $1 in (request_id, trace_ids ->> 0)"""
_CHARGES = """select id from charges where request_id = $1 and key_id is not null
    union all select id from charges where trace_ids ->> 0 = $1 and key_id is not null"""


def is_tillbooks(id: str) -> bool:
    """Say whether an id is a charge's, or one that a server made for a request. Others need no look-up."""
    return _OWN_ID.fullmatch(id) is not None


async def names_another_call(services: Services, id: str, hold_id: str) -> bool:
    """Say whether a charge's id or a request's names a call that is or will be billed, other than this hold's."""
    if id.startswith("chg_"):
        with suppress(NotFound):
            hold = await services.queries.hold(hold_id_of(id))
            return hold.id != hold_id and hold.state is not HoldState.RELEASED
        return False
    # The holds come first, so that a settle between the two reads hides nothing.
    calls = await services.database.rows(_OPEN_HOLDS, id) + await services.database.rows(_CHARGES, id)
    return any(charge_id_of(call) != charge_id_of(hold_id) for (call,) in calls)
