"""Recognising, by the provider's id for it, an answer that came through the ledger's own proxy.

This is for an answer whose headers are gone, such as a stream's chunks. `queries/proxied.py` deals with headers.
"""

from datetime import timedelta

from tillbook.core.calls.records.calls import CHARGES, HOLDS, LONGEST_TTL, Charge, Hold, HoldState
from tillbook.core.calls.records.response_ids import has_response_id
from tillbook.core.calls.rules.billing import usage_digest
from tillbook.db.table import Lookup, Needs
from tillbook.engine.loaded import LoadedAccount
from tillbook.pricing.price import Used

NOTHING_MORE = Used(amount=0)
"""What the call around the proxy's is billed for."""

_SHORTEST_UNIQUE_ID = 16
"""Servers that reuse their ids have short ones."""
CLOCKS_DIFFER_BY = timedelta(minutes=1)


def _open_holds(condition: str) -> Lookup[Hold]:
    clause = f"t.account = k0 and t.state = 'open' and {condition} and t.provider_request_id = k1"
    return HOLDS.where(clause, "text", "text", is_seldom_found=True)


_BILLED = CHARGES.where(
    f"t.account || '' = k0 and t.id = (select id from charges where {has_response_id('k1')} limit 1)",
    *("text", "text"),
    is_seldom_found=True,
    only_if=f"t.account || '' = k0 and {has_response_id('k1')}",
)
# Each of these conditions is that of an index.
_STREAMING = _open_holds("t.key_id is not null")
_SETTLING = _open_holds(f"(t.settling is not null or t.ttl > {LONGEST_TTL})")


def needs(account: LoadedAccount, used: Used) -> Needs:
    """The proxy ends a stream only once it has settled it, so only a caller who left early can be ahead of it."""
    if not (id := used.provider_request_id) or len(id) < _SHORTEST_UNIQUE_ID:
        return ()
    return [_BILLED(account.id, id), (_STREAMING if used.estimated else _SETTLING)(account.id, id)]


def is_billed_by_the_proxy(account: LoadedAccount, hold: Hold, used: Used) -> bool:
    """Say whether the proxy has this answer's call, in the same account and since the hold was placed."""
    # A hold that looks like the proxy's cannot be told from it, and two of those are two calls.
    if _may_be_the_proxys(hold) or not (lookups := list(needs(account, used))):
        return False
    for lookup, key in lookups:
        account.looked_up.require(lookup, *key)
    id, since = used.provider_request_id, hold.placed_at - CLOCKS_DIFFER_BY
    return any(
        other.provider_request_id == id and other.state is HoldState.OPEN and (used.estimated or other.settling)
        for other in filter(_may_be_the_proxys, account.loaded(HOLDS))
    ) or any(
        call.provider_request_id == id
        and (used.estimated or call.estimated or call.digest == usage_digest(used))
        and call.held is not None
        and call.occurred_at >= since
        for call in filter(_may_be_the_proxys, account.loaded(CHARGES))
    )


def _may_be_the_proxys(call: Hold | Charge) -> bool:
    return bool(call.key_id and call.request_id)
