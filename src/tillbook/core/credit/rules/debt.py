"""Debt: what was charged beyond an account's grants.

Everything an account ever borrowed lies end to end on one line, and a charge remembers its stretch.
Credit repays the line from the oldest end, in one record however many charges that covers. A refund
looks up its stretch to learn which grants ended up paying for it.
"""

from tillbook.core.credit.records import DEBT, Draw, Repayment
from tillbook.core.journal.rules import move
from tillbook.engine.loaded import Book


def borrow(book: Book, amount: int) -> Draw:
    draw = Draw(DEBT, amount, start=book.account.borrowed)
    book.account.borrowed += amount
    _change_debt(book, amount)
    return draw


def repay(book: Book, grant: int, amount: int) -> None:
    account = book.account
    stop = account.repaid + amount
    owed = book.repayments_of(account.repaid, account.borrowed)
    refunded = (r for r in owed if r.grant == DEBT and r.start >= account.repaid)
    for gap in sorted(refunded, key=lambda gap: gap.start):
        if gap.start < stop:
            stop += gap.stop - gap.start
    book.put(Repayment(account.id, account.repaid, stop, grant))
    account.repaid = stop
    _change_debt(book, -amount)


def take_back(book: Book, start: int, stop: int) -> list[Draw]:
    """Cancel what is still owed on a stretch. Answers with the grants that paid the rest."""
    owed_from = max(start, book.account.repaid)
    if owed_from < stop:
        book.put(Repayment(book.account.id, owed_from, stop, DEBT))
        _change_debt(book, owed_from - stop)
    return paid_by(book, start, stop)


def paid_by(book: Book, start: int, stop: int) -> list[Draw]:
    """The grants that have repaid a stretch, latest first."""
    return [
        Draw(paid.grant, min(stop, paid.stop) - max(start, paid.start))
        for paid in sorted(book.repayments_of(start, stop), key=lambda paid: -paid.stop)
        if paid.grant != DEBT and paid.start < stop and start < paid.stop
    ]


def _change_debt(book: Book, amount: int) -> None:
    account = book.account
    account.debt += amount
    assert account.debt >= 0
    if not account.debt:
        account.repaid = account.borrowed
    move(book, DEBT, -amount)
