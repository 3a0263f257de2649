"""Telling a person of calls that were sent and never settled. All the calls of one crash share one review item."""

from datetime import timedelta

from msgspec.structs import replace

from tillbook.core.calls.records.calls import Hold
from tillbook.core.reviews.rules import flag
from tillbook.engine.loaded import LoadedAccount
from tillbook.reviews.records import LATEST_INCIDENT, ReviewKind

_GATHERS_FOR = timedelta(hours=1)
_MESSAGE = (
    "Holds expired after their calls were sent, as happens when a process is killed. Each call was billed its last "
    "heartbeat or nothing, and the provider may bill more."
)


def was_sent(hold: Hold) -> bool:
    return hold.is_sent or hold.amount_so_far is not None or hold.provider_request_id is not None


def join_incident(account: LoadedAccount, hold: Hold) -> Hold:
    """Add a hold to the open incident or a new one. Incidents are numbered, so racing processes store one item."""
    latest = next(iter(account.context.found(LATEST_INCIDENT, ReviewKind.EXPIRED_CALLS)), None)
    if latest and latest.resolution is None and hold.expires_at < latest.created_at + _GATHERS_FOR:
        return replace(hold, review_id=latest.id)
    number = int(latest.about.removeprefix("incident ")) + 1 if latest else 1
    review = flag(account, ReviewKind.EXPIRED_CALLS, None, _MESSAGE, about=f"incident {number}")
    return replace(hold, review_id=review.id)
