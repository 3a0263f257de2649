"""Raising an item for a person to look at."""

from typing import Any

from msgspec.structs import replace

from tillbook.rules.book import Book, digest
from tillbook.rules.events import announce
from tillbook.rules.records import Charge, Review, ReviewKind


def flag(
    book: Book,
    kind: ReviewKind,
    charge_id: str | None,
    message: str,
    unbooked: Charge | None = None,
    message_id: str | None = None,
    about: str | None = None,
) -> Review:
    """The id follows from the content, so a repeated cause raises one item. Each death of a row is a new cause."""
    cause = book.world.new_id("") if message_id else charge_id or about
    content = digest((kind, cause, unbooked and unbooked.digest))
    id = f"rev_{content % 2**64:016x}"
    if id in book.reviews:
        return book.reviews[id]
    if not message_id:
        announce(book, "review.opened", message, once=id, review=id, kind=kind, charge=charge_id, about=about)
    return book.put(
        Review(
            id=id,
            account=book.account.id,
            kind=kind,
            message=message,
            charge_id=charge_id,
            about=about,
            message_id=message_id,
            unbooked=unbooked,
            created_at=book.world.now,
        )
    )


def close_review(book: Book, id: str | None, resolution: Any, actor: str | None) -> None:
    if id:
        book.put(replace(book.reviews[id], resolution=resolution, resolved_by=actor, resolved_at=book.world.now))
