"""Credit that came from earnings stands only while those earnings do.

A rule holds one account's lock, so a customer's rule that lowers an owner's earnings only stores a `Setback`. The
owner's next batch books it before anything else, which may leave setbacks for further owners.
"""

from msgspec.structs import replace

from tillbook.core.credit.rules import grants as credit
from tillbook.core.earnings.rules.earnings import add_accrual, charge_back
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.creators.records import AT_REST, EarnedCredit, GenerationEarnings, Setback
from tillbook.db.need import Need
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import Book
from tillbook.errors import Unavailable


def grant(book: Book, amount: int, actor: str | None, idempotency_key: str | None) -> None:
    """Add the credit of a payout."""
    sums = _sums(book)
    generations = [part.generation for part in sums] + [earned.generation for earned in _oldest_first(book)]
    cash_in_batch = -sum(a.amount for a in book.accruals.values() if a.kind == "payout" and a.house != House.EARNINGS)
    credit.new_grant(book, amount, "purchased")
    entry = post(book, EntryKind.GRANT, House.EARNINGS, reason="earnings", actor=actor, idempotency_key=idempotency_key)
    book.account.has_earned_credit = True
    book.put(
        EarnedCredit(
            id=entry.id,
            account=entry.account,
            grant=entry.sequence,
            amount=amount,
            generation=max(generations, default=0) + 1,
            cash_before=sum(part.cash for part in sums) + cash_in_batch,
        )
    )


def unbooked_setbacks(book: Book) -> list[Setback]:
    """The account's own that were loaded. Those that this batch makes are for the next one."""
    asked = book.world.asked
    return [row for row in book.setbacks.loaded() if not (row.is_booked or asked.rules_out(row.id))]


def book_setbacks(book: Book) -> None:
    """Take back or restore earned credit, so that it agrees with the owner's earnings as they are stored."""
    setbacks = unbooked_setbacks(book)
    for setback in setbacks:
        book.put(replace(setback, is_booked=True))
    if book.account.has_earned_credit:
        for earned in _oldest_first(book) if [setback.id for setback in setbacks] == [AT_REST] else ():
            if earned.was_reversed and not earned.clawed_back:
                book.put(replace(earned, was_reversed=False))
        # What is restored comes first, so that what is taken finds it.
        for number, total in sorted(changes(book).items(), key=lambda change: _is_taken(book, *change)):
            _claw_back(book, book.earned_credits.records[number], total)
        for source in book.reversed_sources():
            if source.shortfall:
                charge_back(book, source)


def refuse_cash_until_booked(book: Book) -> None:
    """A setback of any owner may yet reach this account, through the credit that they spent."""
    if book.world.backlog.after(Need.SETBACK_BACKLOG, book.account.id):
        raise Unavailable("A reversal is still being passed on to creators, so no money can be sent. Retry shortly.")


def changes(book: Book) -> dict[int, int]:
    """By grant: how much of it must be clawed back, where that is not what has been."""
    sums, standing, totals = _sums(book), 0, {}
    for earned in _oldest_first(book):
        lacking = standing + earned.amount - _backing(earned, sums)
        total = max(0, min(earned.amount, lacking))
        standing += earned.amount - total
        if total != earned.clawed_back:
            totals[earned.grant] = total
    return totals


def _backing(earned: EarnedCredit, sums: list[GenerationEarnings]) -> int:
    """The earnings that stand behind this credit and the owner's earlier credit, and were not paid in cash.

    Later generations may have been earned from this very credit, so they never back it. They only pay for the cash
    that was sent since. Their chargebacks may likewise follow from its own, so the earlier generations' count in their
    place. No credit then depends on itself, and a circle of owners comes to rest in a few steps.
    """
    earlier = [part for part in sums if part.generation < earned.generation]
    later = [part for part in sums if part.generation >= earned.generation]
    charged_back = sum(part.charged_back for part in earlier)
    is_in_doubt = any(part.ever_charged_back for part in later)
    for_cash = sum(part.earned for part in later) + (charged_back if is_in_doubt else 0)
    cash = sum(part.cash for part in sums)
    paid_by_later = max(0, min(cash - earned.cash_before, for_cash))
    return sum(part.earned for part in earlier) + charged_back - (cash - paid_by_later)


def _claw_back(book: Book, earned: EarnedCredit, total: int) -> None:
    """The owner's earnings get what their credit loses, so that nothing is lost twice."""
    difference = total - earned.clawed_back
    earned = book.put(replace(earned, clawed_back=total, was_reversed=True))
    if difference > 0:
        credit.take(book, earned, difference)
        kind, reason = EntryKind.CLAWBACK, "earnings reversed"
    else:
        credit.restore(book, earned, -difference)
        kind, reason = EntryKind.RESTORATION, "earnings restored"
    credit.reissue_expired(book, post(book, kind, House.EARNINGS, corrects=earned.id, reason=reason, actor=TILLBOOK))
    add_accrual(book, earned.account, "payout", difference, House.EARNINGS, earned.id)
    charge_back(book, book.source(earned.grant))


def _is_taken(book: Book, grant: int, total: int) -> bool:
    return total > book.earned_credits.records[grant].clawed_back


def _sums(book: Book) -> list[GenerationEarnings]:
    return list(book.generation_earnings.after(Need.GENERATION_EARNINGS))


def _oldest_first(book: Book) -> list[EarnedCredit]:
    return sorted(book.earned_credits.after(Need.EARNED_CREDITS), key=lambda earned: earned.grant)
