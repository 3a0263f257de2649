"""What background work has to tell the operator."""

from typing import Any

from tillbook.rules.bill_commands import Alert, ProposePrice
from tillbook.rules.book import Book
from tillbook.rules.events import announce
from tillbook.rules.review_records import Review, ReviewKind
from tillbook.rules.reviews import flag, review_id


def alert(book: Book, command: Alert) -> None:
    announce(book, command.type, command.message, once=command.once)


def propose_price(book: Book, command: ProposePrice) -> Review:
    terms: dict[str, Any] = {"about": command.model, "proposal": command.change, "version": command.change_id}
    return flag(book, ReviewKind.PRICE_CHANGE, None, command.message, **terms)


def price_review_id(model: str, change_id: str) -> str:
    return review_id(ReviewKind.PRICE_CHANGE, model, change_id)
