"""An errand is a row of the outbox that sees a top-up, a refund or a payout through at its rail."""

from datetime import timedelta

from tillbook.rules.book import Book
from tillbook.rules.outbox_records import Message

_PREFIX = "rail-"


def destination(rail: str) -> str:
    return _PREFIX + rail


def row_id(about: str) -> str:
    return f"msg_{about}"


def rail_of(row: Message) -> str | None:
    return row.destination.removeprefix(_PREFIX) if row.destination.startswith(_PREFIX) else None


def start(book: Book, rail: str, about: str, after: timedelta = timedelta(0), grant: int | None = None) -> None:
    """A refund's errand names its payment by `grant`."""
    now, body = book.world.now, {"about": about, "grant": grant}
    book.put(
        Message(
            id=row_id(about),
            account=book.account.id,
            destination=destination(rail),
            body=body,
            created_at=now,
            due_at=now + after,
        )
    )
