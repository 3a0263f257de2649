"""Writing entries. An entry's amount is the sum of the moves made since the last, so the two always agree."""

from datetime import datetime
from typing import Any

from tillbook.core.accounts.rules import convert
from tillbook.core.journal.records import Entry, EntryKind, HouseEntry
from tillbook.engine.loaded import Book
from tillbook.payments.records.payments import Priced


def move(book: Book, grant: int, amount: int) -> None:
    book.moves[grant] = book.moves.get(grant, 0) + amount


def post(
    book: Book,
    kind: EntryKind,
    house: str,
    occurred_at: datetime | None = None,
    paid: tuple[Priced, int] | None = None,
    **details: Any,
) -> Entry:
    """`paid` is a payment and how much of it moves, which is then shown at that payment's rate."""
    account = book.account
    amount = sum(book.moves.values())
    account.sequence += 1
    account.balance += amount
    if display := account.display:
        is_its_own = paid and paid[0].currency == display.currency
        rate, local_amount = (paid[0].rate, paid[1]) if paid and is_its_own else convert(book, display, amount)
        details |= {"currency": display.currency, "rate": rate, "local_amount": local_amount}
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
        booked_at=_booking_time(book),
        **details,
    )
    book.moves.clear()
    return book.put(entry)


def transfer(book: Book, source: str, target: str, amount: int, about: str, at: datetime | None = None) -> None:
    """Between two house accounts."""
    if amount:
        book.put(
            HouseEntry(
                id=book.world.new_id("ent"),
                account=book.account.id,
                about=about,
                source=source,
                target=target,
                amount=amount,
                occurred_at=at or book.moment,
                booked_at=_booking_time(book),
            )
        )


def _booking_time(book: Book) -> datetime:
    """No entry is booked before the account's last one, unless that one's time was in doubt."""
    account, world = book.account, book.world
    account.booked_at = max(account.booked_at or world.sure_until, world.sure_until)
    return max(account.booked_at, world.now)
