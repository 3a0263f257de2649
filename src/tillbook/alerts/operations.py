"""The turns in an outbox row's life that move money or need a person."""

from msgspec.structs import replace

from tillbook.core.admin_commands import BookStoredSettle, GiveUp, ResolveMessage, RetryMessage
from tillbook.core.calls.records.calls import HOLDS, hold_id_of
from tillbook.core.calls.rules.holds import free
from tillbook.core.calls.rules.settling import book_stored, finish
from tillbook.core.outbox.records import OUTBOX, Message
from tillbook.core.outbox.rules import announce
from tillbook.core.review_items import close_review, flag
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.payments.rules import errands
from tillbook.payments.rules.abandoning import abandon
from tillbook.reviews.records import REVIEWS, Resolution, ReviewKind


def book_stored_settle(account: LoadedAccount, command: BookStoredSettle) -> Message:
    """The account's lock is the fence: of several workers, one finds the row pending."""
    if (stored := account[OUTBOX].find(command.id)).state == "pending":
        book_stored(account, stored)
    return account[OUTBOX][command.id]


def give_up(account: LoadedAccount, command: GiveUp) -> Message:
    """A dead row waits for a person, and a dead settle keeps its hold."""
    row = account[OUTBOX].find(command.id)
    if row.state != "pending" or row.lease != command.lease:
        return row
    what = f"The settle of {row.charge.id}" if row.charge else f"The delivery of {row.id}"
    message = f"{what} failed{f' {row.attempts + 1} times' if row.attempts else ''}: {command.error}"
    kind = ReviewKind.DEAD_SETTLE if row.charge else ReviewKind.DEAD_DELIVERY
    review = flag(account, kind, row.charge.id if row.charge else None, message, message_id=row.id)
    # An alert that cannot be delivered must not breed another.
    if row.body.get("type") != "outbox.dead":
        announce(account, "outbox.dead", message, once=review.id, id=row.id, review=review.id)
    return account.put(
        replace(row, state="dead", attempts=row.attempts + 1, error=command.error, lease=None, review_id=review.id)
    )


def retry_message(account: LoadedAccount, command: RetryMessage | ResolveMessage) -> Message:
    row = _unfinished(account, command.id)
    close_review(account, row.review_id, "dismissed", command.actor)
    return account.put(
        replace(row, state="pending", attempts=0, lease=None, review_id=None, due_at=account.context.now)
    )


def resolve_message(account: LoadedAccount, command: ResolveMessage) -> Message:
    row = _unfinished(account, command.id)
    if errands.rail_of(row) and command.action not in ("charge", "release"):
        return _end_errand(account, row, command)
    if command.action not in (("charge", "release") if row.charge else ("drop",)):
        choice = "is a settle: charge or release it" if row.charge else "is no settle: retry or drop it"
        raise InvalidRequest(f"{row.id} {choice}.", field="action")
    resolution: Resolution = "booked" if command.action == "charge" else "dismissed"
    close_review(account, row.review_id, resolution, command.actor)
    if command.action == "charge":
        book_stored(account, replace(row, body=row.body | {"actor": command.actor or row.body["actor"]}))
    elif row.charge:
        free(account, account[HOLDS].find(hold_id_of(row.charge.id)), command)
    return finish(account, row, resolution)


def _end_errand(account: LoadedAccount, row: Message, command: ResolveMessage) -> Message:
    """If the rail has what the errand is about, that has been booked, and the errand goes on following it."""
    if command.finding and command.finding.has_it:
        return retry_message(account, command)
    word = abandon(account, row, command)
    resolution: Resolution = "booked" if command.action == "made" else "dismissed"
    close_review(account, row.review_id, resolution, command.actor)
    return finish(account, replace(row, error=word or row.error), resolution)


def _unfinished(account: LoadedAccount, id: str) -> Message:
    if (row := account[OUTBOX].find(id)).state == "done":
        ending = f" {account[REVIEWS][row.review_id].how_it_ended()}" if row.review_id else ""
        raise InvalidRequest(f"{id} is done already.{ending}", field="id")
    return row
