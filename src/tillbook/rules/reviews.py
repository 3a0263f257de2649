"""Raising an item for a person to look at."""

from tillbook.rules.book import Book, digest
from tillbook.rules.records import Charge, Review, ReviewKind


def flag(book: Book, kind: ReviewKind, charge_id: str, message: str, unbooked: Charge | None = None) -> Review:
    """The id follows from the content, so a repeated cause raises one item."""
    content = digest((kind, charge_id, unbooked and unbooked.digest))
    review = Review(
        id=f"rev_{content % 2**64:016x}",
        account=book.account.id,
        kind=kind,
        message=message,
        charge_id=charge_id,
        unbooked=unbooked,
        created_at=book.world.now,
    )
    return book.reviews.get(review.id) or book.put(review)
