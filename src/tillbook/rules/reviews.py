"""Raising an item for a person to look at."""

from typing import Any

from msgspec.structs import replace

from tillbook.rules.book import Book, digest
from tillbook.rules.call_records import Charge
from tillbook.rules.events import announce
from tillbook.rules.review_records import Review, ReviewKind


def flag(
    book: Book,
    kind: ReviewKind,
    charge_id: str | None,
    message: str,
    unbooked: Charge | None = None,
    message_id: str | None = None,
    about: str | None = None,
    cause: str | None = None,
    **approval: Any,
) -> Review:
    """The id follows from the content, so a repeated cause raises one item. Each death of a row is a new cause.

    An item that asks for approval has a `proposal`, and a `version` that tells it from others about the same thing.
    """
    cause = book.world.new_id("") if message_id else cause or charge_id or about
    id = review_id(kind, cause, unbooked.digest if unbooked else approval.get("version"))
    if not message_id:
        announce(book, "review.opened", message, once=id, review=id, kind=kind, charge=charge_id, about=about)
    return book.put_unless_stored(
        Review(
            id=id,
            account=book.account.id,
            kind=kind,
            message=message,
            charge_id=charge_id,
            about=about,
            message_id=message_id,
            unbooked=unbooked,
            proposal=approval.get("proposal"),
            created_at=book.world.now,
        )
    )


def review_id(kind: ReviewKind, cause: str | None, version: object) -> str:
    return f"rev_{digest((kind, cause, version)) % 2**64:016x}"


def close_review(book: Book, id: str | None, resolution: Any, actor: str | None) -> None:
    if id:
        book.put(replace(book.reviews[id], resolution=resolution, resolved_by=actor, resolved_at=book.world.now))
