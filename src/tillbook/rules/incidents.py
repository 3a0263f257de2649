"""Telling a person of calls that were sent and never settled. All the calls of one crash share one review item."""

from datetime import timedelta

from msgspec.structs import replace

from tillbook.rules.book import Book
from tillbook.rules.call_records import Hold
from tillbook.rules.need import Need
from tillbook.rules.review_records import Review, ReviewKind
from tillbook.rules.reviews import flag

_GATHERS_FOR = timedelta(hours=1)
_MESSAGE = (
    "Holds expired after their calls were sent, as happens when a process is killed. Each call was billed its last "
    "heartbeat or nothing, and the provider may bill more."
)


def was_sent(hold: Hold) -> bool:
    return hold.is_sent or hold.amount_so_far is not None or hold.provider_request_id is not None


def join_incident(book: Book, hold: Hold) -> Hold:
    """Incidents are numbered, so processes that begin the next one at the same time store one item."""
    latest = next(iter(book.world.incidents.after(Need.LATEST_INCIDENT, ReviewKind.EXPIRED_CALLS)), None)
    if latest and latest.resolution is None and hold.expires_at < latest.created_at + _GATHERS_FOR:
        return replace(hold, review_id=latest.id)
    number = int(latest.about.removeprefix("incident ")) + 1 if latest else 1
    return replace(hold, review_id=flag(book, ReviewKind.EXPIRED_CALLS, None, _MESSAGE, about=f"incident {number}").id)


def with_unsettled(review: Review, calls: int, accounts: int) -> Review:
    if not calls:
        return replace(review, marked_calls=0)
    owners = "1 account" if accounts == 1 else f"{accounts:,} accounts"
    count = f"1 call of {owners} is" if calls == 1 else f"{calls:,} calls of {owners} are"
    advice = f"{count} unsettled; `tillbook review holds {review.id}` lists them."
    return replace(review, marked_calls=calls, message=f"{review.message} {advice}")
