"""Auto-refill. An account's row names the attempt under way, so there is one at a time in any number of processes."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tillbook.core.accounts.records import Account, AccountState, Advice, AutoRefill, Card
from tillbook.core.accounts.rules import latest_rate
from tillbook.core.outbox.rules import announce
from tillbook.engine.loaded import Book
from tillbook.errors import InvalidRequest, NotFound
from tillbook.money.currencies import is_below
from tillbook.payments.commands import EndAutoRefill, ForgetCard, SetAutoRefill, StartRefill
from tillbook.payments.records.payments import TopUp
from tillbook.payments.rules import declines
from tillbook.payments.rules.offers import currency_and_rate, new_top_up
from tillbook.payments.rules.refill_terms import agree, counted, month_of, next_price, passed_cap

_UNTIL_A_NEW_RATE = timedelta(hours=1)
_PACE, _AT_ONCE = timedelta(minutes=5), 3
"""A card is charged at most once in this time, although a few charges may come together."""
_WHILE_UNUSED = timedelta(hours=1)
"""How long the next refill waits while most of the last one is left."""


def set_auto_refill(book: Book, command: SetAutoRefill) -> AutoRefill:
    """The month's count, the declines and an attempt under way outlast a change, so that it gets round no limit."""
    account, offer = book.account, command.offer
    if account.card is None or offer is None:
        raise InvalidRequest(f"Account {account.id!r} has no saved card; save one first.")
    if account.available is None:
        raise InvalidRequest(f"Account {account.id!r} is unlimited, so its credit never runs low.")
    refill = agree(account.auto_refill, command, offer, *currency_and_rate(book, offer, command.currency))
    if why := declines.why_barred(refill, account.card):
        raise InvalidRequest(why, field="card")
    # Release 0.1.0 kept no list of declines, so its pause is all that is known of them.
    if refill.declined or not refill.declines:
        refill = replace(refill, paused_until=declines.rests_until(refill, account.card, book.world.now))
    return _store(account, replace(refill, enabled=True))


def end_auto_refill(book: Book, command: EndAutoRefill) -> AutoRefill:
    if book.account.auto_refill is None:
        raise NotFound(f"Account {book.account.id!r} has no auto-refill.")
    return _store(book.account, replace(book.account.auto_refill, enabled=False))


def forget_card(book: Book, command: ForgetCard) -> Account:
    book.account.card = None
    if book.account.auto_refill:
        _store(book.account, replace(book.account.auto_refill, enabled=False))
    return book.account.as_account()


def use_card(book: Book, card: Card) -> None:
    account, is_another = book.account, not _is_saved(book.account, card)
    account.card = card
    if refill := account.auto_refill:
        _store(account, declines.with_another_card(refill, card, book.world.now) if is_another else refill)
        if why := declines.why_barred(refill, card):
            switch_off(book, why[0].lower() + why[1:-1])


def watch_credit(book: Book, refill: AutoRefill) -> None:
    """After every change: mark the account for the job that has the rail's terms."""
    if _is_wanted(book, refill):
        due_at = _due_at(book, refill)
        book.account.refill_due_at = min(due_at, book.account.refill_due_at or due_at)


def start_refill(book: Book, command: StartRefill) -> TopUp | None:
    """Decide again, under the lock: the balance may have risen, or another process may have come first."""
    account, refill, now = book.account, book.account.auto_refill, book.world.now
    account.refill_due_at = None
    if not (refill and account.card and _is_wanted(book, refill)) or now < _due_at(book, refill):
        return None
    if until := declines.rests_until(refill, account.card, now):
        _pause(book, refill, until, "Too many charges were declined.")
        return None
    if refill.paced_until and now < (paced := refill.paced_until - (_AT_ONCE - 1) * _PACE):
        _pause(book, refill, paced, "Its refills come too often; a larger amount would need fewer.")
        return None
    try:
        price = next_price(refill, command.offer, *currency_and_rate(book, command.offer, refill.currency))
    except InvalidRequest as problem:
        _pause(book, refill, now + _UNTIL_A_NEW_RATE, str(problem))
        return None
    with_it = counted(refill, max(f"{now:%Y-%m}", refill.month or ""), price)
    if cap := passed_cap(with_it, price):
        next_month = datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=UTC)
        _pause(book, refill, next_month, f"Another refill would pass its monthly cap of {cap}.")
        return None
    attempt = new_top_up(book, command.offer, "refill", price)
    account.auto_refill = replace(with_it, attempt=attempt.id, paused_until=None)
    return attempt


def attempt_ended(book: Book, top_up: TopUp, advice: Advice | None = None, *, is_withdrawn: bool = False) -> None:
    """`advice` comes with a failure if the charge was tried, and declined."""
    account, refill, now = book.account, book.account.auto_refill, book.world.now
    if refill is None or refill.attempt != top_up.id:
        return
    assert top_up.card
    is_saved = _is_saved(account, top_up.card)
    if top_up.state != "failed":
        account.auto_refill = _paid(book, declines.forgive(refill, top_up.card, now, is_saved=is_saved), top_up)
        if top_up.state == "review":
            switch_off(book, f"refill {top_up.id} needs review")
        return
    is_decline = advice is not None or (not is_withdrawn and may_charge_now(account, top_up, now))
    account.auto_refill = refill = replace(counted(refill, month_of(top_up), top_up, -1), attempt=None)
    if is_decline:
        account.auto_refill = refill = declines.note(refill, top_up.card, advice or Advice(), now, is_saved=is_saved)
        if is_saved:
            _rest_the_card(book, refill, top_up)


def paid_after_all(book: Book, top_up: TopUp) -> None:
    """Count a refill that is in no month's count: it had failed, or a restore had lost it and maybe its settings."""
    account = book.account
    terms = {"threshold": 0, "amount": top_up.amount, "monthly_cap": top_up.amount + top_up.fee}
    refill = account.auto_refill or AutoRefill(account=account.id, enabled=False, **terms)  # type: ignore[arg-type]
    if refill.attempt != top_up.id:
        account.auto_refill = counted(refill, month_of(top_up), top_up)


def switch_off(book: Book, why: str) -> None:
    account = book.account
    if account.auto_refill and account.auto_refill.enabled:
        _store(account, replace(account.auto_refill, enabled=False))
        message = f"Auto-refill of {account.id!r} is switched off: {why}."
        announce(book, "refill.stopped", message, once=book.world.new_id(""))


def may_charge(account: AccountState, card: Card | None) -> bool:
    """Only with the customer's standing consent, and not for an account that could not spend the credit."""
    is_enabled = account.auto_refill is not None and account.auto_refill.enabled
    return is_enabled and card == account.card and not (account.paused or account.recovery_debt)


def may_charge_now(account: AccountState, attempt: TopUp, now: datetime) -> bool:
    """The last check before the card is charged. Consent, the cap or the month may have changed since it began."""
    refill = account.auto_refill
    if refill is None or refill.attempt != attempt.id or not may_charge(account, attempt.card):
        return False
    return month_of(attempt) == f"{now:%Y-%m}" and not passed_cap(refill, attempt)


def _is_wanted(book: Book, refill: AutoRefill) -> bool:
    account = book.account
    if account.available is None or refill.attempt:
        return False
    credit = account.available + account.leased
    if refill.currency and refill.local_threshold:
        is_low = is_below(credit, refill.local_threshold, refill.currency, latest_rate(book, refill.currency))
    else:
        is_low = credit < refill.threshold
    return is_low and may_charge(account, account.card)


def _due_at(book: Book, refill: AutoRefill) -> datetime:
    now, credit = book.world.now, (book.account.available or 0) + book.account.leased
    unused_until = refill.paid_at + _WHILE_UNUSED if refill.paid_at and credit > refill.half_used_at else now
    return max(now, refill.paused_until or now, unused_until)


def _paid(book: Book, refill: AutoRefill, top_up: TopUp) -> AutoRefill:
    now, credit = book.world.now, (book.account.available or 0) + book.account.leased
    if (month := f"{now:%Y-%m}") > month_of(top_up):
        refill = counted(refill, month, top_up)  # The card's statement may show it in either month.
    return replace(
        refill,
        attempt=None,
        paid_at=now,
        half_used_at=max(credit, top_up.amount) - top_up.amount // 2,
        paced_until=max(now, refill.paced_until or now) + _PACE,
    )


def _rest_the_card(book: Book, refill: AutoRefill, top_up: TopUp) -> None:
    assert book.account.card
    until = declines.rests_until(refill, book.account.card, book.world.now)
    book.account.auto_refill = replace(refill, paused_until=until)
    if declines.why_barred(refill, book.account.card):
        switch_off(book, f"the card may not be tried again ({top_up.failure})")
    elif refill.declines >= declines.MOST_IN_A_ROW:
        switch_off(book, f"the card was declined {refill.declines} times")
    elif refill.enabled and until:
        _pause(book, refill, until, f"The card was declined: {top_up.failure}")


def _is_saved(account: AccountState, card: Card) -> bool:
    return account.card is not None and account.card.is_the_same_as(card)


def _store(account: AccountState, refill: AutoRefill) -> AutoRefill:
    account.auto_refill, account.refill_due_at = refill, None
    return refill


def _pause(book: Book, refill: AutoRefill, until: datetime, why: str) -> None:
    book.account.auto_refill, now = replace(refill, paused_until=until), book.world.now
    message = f"Auto-refill of {refill.account!r} waits until {until:%Y-%m-%dT%H:%MZ}. {why}"
    announce(book, "refill.paused", message, once=(refill.account, now.date(), refill.declines, why), until=until)
