"""Writing entries. An entry's amount is the sum of the moves made since the last, so the two always agree."""

from datetime import datetime

from tillbook.rules.book import Book
from tillbook.rules.records import Entry, EntryKind, House


def move(book: Book, grant: int, amount: int) -> None:
    book.moves[grant] = book.moves.get(grant, 0) + amount


def post(
    book: Book, kind: EntryKind, house: House, occurred_at: datetime | None = None, **details: str | None
) -> Entry:
    account = book.account
    amount = sum(book.moves.values())
    account.sequence += 1
    account.balance += amount
    entry = Entry(
        id=book.world.new_id("ent"),
        account=account.id,
        sequence=account.sequence,
        kind=kind,
        amount=amount,
        balance_after=account.balance,
        house=house,
        moves=tuple(book.moves.items()),
        occurred_at=occurred_at or book.moment,
        booked_at=book.world.now,
        **details,  # type: ignore[arg-type]
    )
    book.moves.clear()
    return book.put(entry)
