"""Auto-refill. An account's row names the attempt under way, so there is one at a time in any number of processes."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tillbook.errors import InvalidRequest, NotFound
from tillbook.money.amounts import format_usd
from tillbook.rules.account_records import Account, AccountState, AutoRefill, Card
from tillbook.rules.book import Book
from tillbook.rules.events import announce
from tillbook.rules.offers import new_top_up, quote
from tillbook.rules.payment_commands import EndAutoRefill, ForgetCard, SetAutoRefill, StartRefill
from tillbook.rules.payment_records import TopUp

PAUSE = timedelta(hours=6)
MAX_DECLINES = 3

_UNTIL_A_NEW_RATE = timedelta(hours=1)


def set_auto_refill(book: Book, command: SetAutoRefill) -> AutoRefill:
    """The month's count and an attempt under way outlast a change, so that no change gets round the cap."""
    account = book.account
    if account.card is None or command.offer is None:
        raise InvalidRequest(f"Account {account.id!r} has no saved card; save one first.")
    if account.available is None:
        raise InvalidRequest(f"Account {account.id!r} is unlimited, so its credit never runs low.")
    quote(book, command.offer, None, command.amount, None)
    terms = {"threshold": command.threshold, "amount": command.amount, "monthly_cap": command.monthly_cap}
    before = account.auto_refill or AutoRefill(account=account.id, **terms)  # type: ignore[arg-type]
    most = before.operators_cap if command.by_customer else command.monthly_cap
    if most is not None and command.monthly_cap > most:
        raise InvalidRequest(f"The limit for a month is at most {format_usd(most)}.", field="monthly_cap")
    return _restart(account, replace(before, enabled=True, operators_cap=most, **terms))


def end_auto_refill(book: Book, command: EndAutoRefill) -> AutoRefill:
    if book.account.auto_refill is None:
        raise NotFound(f"Account {book.account.id!r} has no auto-refill.")
    return _restart(book.account, replace(book.account.auto_refill, enabled=False))


def forget_card(book: Book, command: ForgetCard) -> Account:
    book.account.card = None
    if book.account.auto_refill:
        _restart(book.account, replace(book.account.auto_refill, enabled=False))
    return book.account.as_account()


def use_card(book: Book, card: Card) -> None:
    book.account.card = card
    if book.account.auto_refill:
        _restart(book.account, book.account.auto_refill)


def watch_credit(book: Book, refill: AutoRefill) -> None:
    """After every change: mark the account for the job that has the rail's terms."""
    if book.account.refill_due_at is None and _is_wanted(book.account, refill):
        book.account.refill_due_at = max(book.world.now, refill.paused_until or book.world.now)


def start_refill(book: Book, command: StartRefill) -> TopUp | None:
    """Decide again, under the lock: the balance may have risen, or another process may have come first."""
    account, refill, now = book.account, book.account.auto_refill, book.world.now
    account.refill_due_at = None
    if not (refill and _is_wanted(account, refill)) or (refill.paused_until and now < refill.paused_until):
        return None
    if refill.month != (month := f"{now:%Y-%m}"):
        refill = replace(refill, month=month, spent=0)
    if refill.spent + refill.amount > refill.monthly_cap:
        next_month = datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=UTC)
        _pause(book, refill, next_month, f"Its monthly cap of {format_usd(refill.monthly_cap)} is reached.")
        return None
    try:
        price = quote(book, command.offer, None, refill.amount, None)
    except InvalidRequest as problem:
        _pause(book, refill, now + _UNTIL_A_NEW_RATE, str(problem))
        return None
    attempt = new_top_up(book, command.offer, "refill", price)
    account.auto_refill = replace(refill, attempt=attempt.id, paused_until=None, spent=refill.spent + price.amount)
    return attempt


def attempt_ended(book: Book, top_up: TopUp) -> None:
    refill = book.account.auto_refill
    if refill is None or refill.attempt != top_up.id:
        return
    if top_up.state != "failed":
        book.account.auto_refill = replace(refill, attempt=None, declines=0)
        if top_up.state == "review":
            switch_off(book, f"refill {top_up.id} needs review")
        return
    refill = replace(refill, attempt=None, spent=refill.spent - top_up.amount)
    book.account.auto_refill = refill
    if not may_charge(book.account, top_up.card):
        return
    book.account.auto_refill = refill = replace(refill, declines=refill.declines + 1)
    if refill.declines < MAX_DECLINES:
        _pause(book, refill, book.world.now + PAUSE, f"The card was declined: {top_up.failure}")
    else:
        switch_off(book, f"the card was declined {refill.declines} times")


def paid_after_all(book: Book, top_up: TopUp) -> None:
    """Its failure had taken it out of the month's count."""
    refill = book.account.auto_refill
    if refill and refill.month == f"{top_up.created_at:%Y-%m}":
        book.account.auto_refill = replace(refill, spent=refill.spent + top_up.amount)


def switch_off(book: Book, why: str) -> None:
    account = book.account
    if account.auto_refill and account.auto_refill.enabled:
        account.auto_refill, account.refill_due_at = replace(account.auto_refill, enabled=False), None
        message = f"Auto-refill of {account.id!r} is switched off: {why}."
        announce(book, "refill.stopped", message, once=book.world.new_id(""))


def may_charge(account: AccountState, card: Card | None) -> bool:
    """Only with the customer's standing consent, and not for an account that could not spend the credit."""
    is_enabled = account.auto_refill is not None and account.auto_refill.enabled
    return is_enabled and card == account.card and not (account.paused or account.recovery_debt)


def _is_wanted(account: AccountState, refill: AutoRefill) -> bool:
    is_low = account.available is not None and account.available + account.leased < refill.threshold
    return is_low and not refill.attempt and may_charge(account, account.card)


def _restart(account: AccountState, refill: AutoRefill) -> AutoRefill:
    account.auto_refill, account.refill_due_at = replace(refill, declines=0, paused_until=None), None
    return account.auto_refill


def _pause(book: Book, refill: AutoRefill, until: datetime, why: str) -> None:
    book.account.auto_refill, now = replace(refill, paused_until=until), book.world.now
    message = f"Auto-refill of {refill.account!r} waits until {until:%Y-%m-%dT%H:%MZ}. {why}"
    announce(book, "refill.paused", message, once=(refill.account, now.date(), refill.declines, why), until=until)
