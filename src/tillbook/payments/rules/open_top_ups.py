"""Bounding the checkouts and save-card pages of one account. Each costs requests to its rail while it is open."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.db.records import id_stem
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import TooManyTopUps
from tillbook.payments.records.payments import UNPAID_TOP_UPS

MOST_OPEN = 10
MOST_IN_AN_HOUR = 20
"""An account may open this many in an hour without paying them."""

_ABANDONED_AFTER = timedelta(minutes=30)
"""A checkout may be retired at this age. A Lightning invoice must expire first, since only asking shows its payment."""
_HOUR, _LONGEST_OPEN = timedelta(hours=1), timedelta(days=1)


def first_id_that_counts(now: datetime) -> str:
    return f"top_{id_stem(now - _LONGEST_OPEN)}"


def make_room(account: LoadedAccount) -> None:
    """Refuse another checkout, or retire the oldest if it is abandoned. A retired one still credits if it is paid."""
    now = account.context.now
    recent = account.found(UNPAID_TOP_UPS, first_id_that_counts(now))
    unpaid = sorted((one for one in recent if one.kind != "refill" and one.state != "paid"), key=lambda one: one.id)
    if len(unpaid) >= MOST_IN_AN_HOUR and now < (free_at := unpaid[-MOST_IN_AN_HOUR].created_at + _HOUR):
        raise _refusal(f"has opened {MOST_IN_AN_HOUR} checkouts in an hour without paying them", free_at - now)
    still_open = [one for one in unpaid if one.state in ("new", "open") and now < one.expires_at]
    if len(still_open) >= MOST_OPEN:
        oldest = still_open[0]
        if now < (free_at := min(oldest.created_at + _ABANDONED_AFTER, oldest.expires_at)):
            raise _refusal(f"has {MOST_OPEN} checkouts open", free_at - now)
        account.put(replace(oldest, state="failed", failure="Newer checkouts have taken its place."))


def _refusal(why: str, wait: timedelta) -> TooManyTopUps:
    minutes = -(-wait // timedelta(minutes=1))
    message = f"This account {why}. Finish one of them, or try again in {minutes} minute{'s' * (minutes > 1)}."
    return TooManyTopUps(message, retry_after=-(-wait // timedelta(seconds=1)))
