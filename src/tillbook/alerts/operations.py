"""The turns in an outbox row's life that move money or need a person."""

from msgspec.structs import replace

from tillbook.core.admin_commands import BookStoredSettle, GiveUp, ResolveMessage, RetryMessage
from tillbook.core.calls.records.calls import hold_id_of
from tillbook.core.calls.rules.holds import free
from tillbook.core.calls.rules.settling import book_stored, finish
from tillbook.core.outbox.records import Message
from tillbook.core.outbox.rules import announce
from tillbook.core.review_items import close_review, flag
from tillbook.engine.loaded import Book
from tillbook.errors import InvalidRequest, NotFound
from tillbook.payments.rules import errands
from tillbook.payments.rules.abandoning import abandon
from tillbook.reviews.records import Resolution, ReviewKind


def book_stored_settle(book: Book, command: BookStoredSettle) -> Message:
    """The account's lock is the fence: of several workers, one finds the row pending."""
    if (stored := _message(book, command.id)).state == "pending":
        book_stored(book, stored)
    return book.messages[command.id]


def give_up(book: Book, command: GiveUp) -> Message:
    """A dead row waits for a person, and a dead settle keeps its hold."""
    row = _message(book, command.id)
    if row.state != "pending" or row.lease != command.lease:
        return row
    what = f"The settle of {row.charge.id}" if row.charge else f"The delivery of {row.id}"
    message = f"{what} failed{f' {row.attempts + 1} times' if row.attempts else ''}: {command.error}"
    kind = ReviewKind.DEAD_SETTLE if row.charge else ReviewKind.DEAD_DELIVERY
    review = flag(book, kind, row.charge.id if row.charge else None, message, message_id=row.id)
    # An alert that cannot be delivered must not breed another.
    if row.body.get("type") != "outbox.dead":
        announce(book, "outbox.dead", message, once=review.id, id=row.id, review=review.id)
    return book.put(
        replace(row, state="dead", attempts=row.attempts + 1, error=command.error, lease=None, review_id=review.id)
    )


def retry_message(book: Book, command: RetryMessage | ResolveMessage) -> Message:
    row = _unfinished(book, command.id)
    close_review(book, row.review_id, "dismissed", command.actor)
    return book.put(replace(row, state="pending", attempts=0, lease=None, review_id=None, due_at=book.world.now))


def resolve_message(book: Book, command: ResolveMessage) -> Message:
    row = _unfinished(book, command.id)
    if errands.rail_of(row) and command.action not in ("charge", "release"):
        return _end_errand(book, row, command)
    if command.action not in (("charge", "release") if row.charge else ("drop",)):
        choice = "is a settle: charge or release it" if row.charge else "is no settle: retry or drop it"
        raise InvalidRequest(f"{row.id} {choice}.", field="action")
    resolution: Resolution = "booked" if command.action == "charge" else "dismissed"
    close_review(book, row.review_id, resolution, command.actor)
    if command.action == "charge":
        book_stored(book, replace(row, body=row.body | {"actor": command.actor or row.body["actor"]}))
    elif row.charge:
        free(book, book.hold(hold_id_of(row.charge.id)), command)
    return finish(book, row, resolution)


def no_message(id: str) -> NotFound:
    return NotFound(f"The outbox has no row {id!r}.")


def _end_errand(book: Book, row: Message, command: ResolveMessage) -> Message:
    """If the rail has what the errand is about, that has been booked, and the errand goes on following it."""
    if command.finding and command.finding.has_it:
        return retry_message(book, command)
    word = abandon(book, row, command)
    resolution: Resolution = "booked" if command.action == "made" else "dismissed"
    close_review(book, row.review_id, resolution, command.actor)
    return finish(book, replace(row, error=word or row.error), resolution)


def _message(book: Book, id: str) -> Message:
    if id not in book.messages:
        raise no_message(id)
    return book.messages[id]


def _unfinished(book: Book, id: str) -> Message:
    if (row := _message(book, id)).state == "done":
        ending = f" {book.reviews[row.review_id].how_it_ended()}" if row.review_id else ""
        raise InvalidRequest(f"{id} is done already.{ending}", field="id")
    return row
