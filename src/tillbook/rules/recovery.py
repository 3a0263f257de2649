"""Recovery debt: the part of a clawback that found no purchased credit to take. Each payment keeps its own part."""

from msgspec.structs import replace

from tillbook.rules.book import Book
from tillbook.rules.credit_records import RECOVERY, Draw
from tillbook.rules.journal import move
from tillbook.rules.payment_records import Payment


def owe(book: Book, payment: Payment, amount: int) -> Payment:
    if amount:
        book.account.recovery_debt += amount
        move(book, RECOVERY, -amount)
    assert payment.owed + amount >= 0
    return book.put(replace(payment, owed=payment.owed + amount))


def taking(payment: Payment, grant: int, amount: int) -> Payment:
    """The payment, with this much more of its clawback paid by a grant."""
    taken = {draw.grant: draw.amount for draw in payment.taken}
    taken[grant] = taken.get(grant, 0) + amount
    return replace(payment, taken=tuple(Draw(number, part) for number, part in taken.items() if part))


def repay(book: Book, grant: int, amount: int) -> int:
    """From a purchased grant, oldest payment first. Answers with how much of the amount that took."""
    left = amount
    for payment in book.owing_payments():
        if part := min(left, payment.owed):
            owe(book, taking(payment, grant, part), -part)
            left -= part
    assert not (left and book.account.recovery_debt)
    return amount - left
