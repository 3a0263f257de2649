"""Catching up with the clock. It precedes every command, so nothing depends on a background job."""

from datetime import datetime

from tillbook.core.calls.rules.holds import expire
from tillbook.core.credit.rules.allowances import renew
from tillbook.core.credit.rules.grants import NEVER, expiry, live_grants
from tillbook.core.credit.rules.lapse import begin_lapse, lapse
from tillbook.db.need import Need
from tillbook.engine.loaded import Book


def catch_up(book: Book) -> None:
    """Expire holds and grants and renew the allowance, in the order in which they fell due."""
    holds = [hold for hold in book.holds.after(Need.OPEN_HOLDS) if hold.can_expire]
    holds.sort(key=lambda hold: (hold.expires_at, hold.id), reverse=True)
    while True:
        hold_due, credit_due = holds[-1].expires_at if holds else NEVER, _credit_due(book)
        book.moment = min(hold_due, credit_due)
        if book.moment > book.world.sure_until:
            break
        if hold_due < credit_due:
            expire(book, holds.pop())
        else:
            begin_lapse(book)
            if (allowance := book.account.allowance) and allowance.renews_at <= book.moment:
                renew(book, allowance)
        lapse(book)
    book.account.due_at = None if book.moment == NEVER else book.moment
    book.moment = book.world.now


def _credit_due(book: Book) -> datetime:
    allowance = book.account.allowance
    expiries = (expiry(grant) for grant in live_grants(book) if not grant.awaited)
    return min([allowance.renews_at if allowance else NEVER, *expiries])
