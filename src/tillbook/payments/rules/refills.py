"""Auto-refill. An account's row names the attempt under way, so there is one at a time in any number of processes."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tillbook.core.accounts.records import Account, AccountState, Advice, AutoRefill, Card
from tillbook.core.accounts.rules import latest_rate
from tillbook.core.outbox.rules import announce
from tillbook.engine.loaded import LoadedAccount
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


def set_auto_refill(account: LoadedAccount, command: SetAutoRefill) -> AutoRefill:
    """The month's count, the declines and an attempt under way outlast a change, so that it gets round no limit."""
    state, offer = account.state, command.offer
    if state.card is None or offer is None:
        raise InvalidRequest(f"Account {state.id!r} has no saved card; save one first.")
    if state.available is None:
        raise InvalidRequest(f"Account {state.id!r} is unlimited, so its credit never runs low.")
    refill = agree(state.auto_refill, command, offer, *currency_and_rate(account, offer, command.currency))
    if why := declines.why_barred(refill, state.card):
        raise InvalidRequest(why, field="card")
    # Release 0.1.0 kept no list of declines, so its pause is all that is known of them.
    if refill.declined or not refill.declines:
        refill = replace(refill, paused_until=declines.rests_until(refill, state.card, account.context.now))
    return _store(state, replace(refill, enabled=True))


def end_auto_refill(account: LoadedAccount, command: EndAutoRefill) -> AutoRefill:
    if account.state.auto_refill is None:
        raise NotFound(f"Account {account.id!r} has no auto-refill.")
    return _store(account.state, replace(account.state.auto_refill, enabled=False))


def forget_card(account: LoadedAccount, command: ForgetCard) -> Account:
    account.state.card = None
    if account.state.auto_refill:
        _store(account.state, replace(account.state.auto_refill, enabled=False))
    return account.state.as_account()


def use_card(account: LoadedAccount, card: Card) -> None:
    state, is_another = account.state, not _is_saved(account.state, card)
    state.card = card
    if refill := state.auto_refill:
        _store(state, declines.with_another_card(refill, card, account.context.now) if is_another else refill)
        if why := declines.why_barred(refill, card):
            switch_off(account, why[0].lower() + why[1:-1])


def watch_credit(account: LoadedAccount, refill: AutoRefill) -> None:
    """After every change: mark the account for the job that has the rail's terms."""
    if _is_wanted(account, refill):
        due_at = _due_at(account, refill)
        account.state.refill_due_at = min(due_at, account.state.refill_due_at or due_at)


def start_refill(account: LoadedAccount, command: StartRefill) -> TopUp | None:
    """Decide again, under the lock: the balance may have risen, or another process may have come first."""
    state, refill, now = account.state, account.state.auto_refill, account.context.now
    state.refill_due_at = None
    if not (refill and state.card and _is_wanted(account, refill)) or now < _due_at(account, refill):
        return None
    if until := declines.rests_until(refill, state.card, now):
        _pause(account, refill, until, "Too many charges were declined.")
        return None
    if refill.paced_until and now < (paced := refill.paced_until - (_AT_ONCE - 1) * _PACE):
        _pause(account, refill, paced, "Its refills come too often; a larger amount would need fewer.")
        return None
    try:
        price = next_price(refill, command.offer, *currency_and_rate(account, command.offer, refill.currency))
    except InvalidRequest as problem:
        _pause(account, refill, now + _UNTIL_A_NEW_RATE, str(problem))
        return None
    with_it = counted(refill, max(f"{now:%Y-%m}", refill.month or ""), price)
    if cap := passed_cap(with_it, price):
        next_month = datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=UTC)
        _pause(account, refill, next_month, f"Another refill would pass its monthly cap of {cap}.")
        return None
    attempt = new_top_up(account, command.offer, "refill", price)
    state.auto_refill = replace(with_it, attempt=attempt.id, paused_until=None)
    return attempt


def attempt_ended(
    account: LoadedAccount, top_up: TopUp, advice: Advice | None = None, *, is_withdrawn: bool = False
) -> None:
    """`advice` comes with a failure if the charge was tried, and declined."""
    state, refill, now = account.state, account.state.auto_refill, account.context.now
    if refill is None or refill.attempt != top_up.id:
        return
    assert top_up.card
    is_saved = _is_saved(state, top_up.card)
    if top_up.state != "failed":
        state.auto_refill = _paid(account, declines.forgive(refill, top_up.card, now, is_saved=is_saved), top_up)
        if top_up.state == "review":
            switch_off(account, f"refill {top_up.id} needs review")
        return
    is_decline = advice is not None or (not is_withdrawn and may_charge_now(state, top_up, now))
    state.auto_refill = refill = replace(counted(refill, month_of(top_up), top_up, -1), attempt=None)
    if is_decline:
        state.auto_refill = refill = declines.note(refill, top_up.card, advice or Advice(), now, is_saved=is_saved)
        if is_saved:
            _rest_the_card(account, refill, top_up)


def paid_after_all(account: LoadedAccount, top_up: TopUp) -> None:
    """Count a refill that is in no month's count: it had failed, or a restore had lost it and maybe its settings."""
    state = account.state
    terms = {"threshold": 0, "amount": top_up.amount, "monthly_cap": top_up.amount + top_up.fee}
    refill = state.auto_refill or AutoRefill(account=state.id, enabled=False, **terms)  # type: ignore[arg-type]
    if refill.attempt != top_up.id:
        state.auto_refill = counted(refill, month_of(top_up), top_up)


def switch_off(account: LoadedAccount, why: str) -> None:
    state = account.state
    if state.auto_refill and state.auto_refill.enabled:
        _store(state, replace(state.auto_refill, enabled=False))
        message = f"Auto-refill of {state.id!r} is switched off: {why}."
        announce(account, "refill.stopped", message, once=account.context.new_id(""))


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


def _is_wanted(account: LoadedAccount, refill: AutoRefill) -> bool:
    state = account.state
    if state.available is None or refill.attempt:
        return False
    credit = state.available + state.leased
    if refill.currency and refill.local_threshold:
        is_low = is_below(credit, refill.local_threshold, refill.currency, latest_rate(account, refill.currency))
    else:
        is_low = credit < refill.threshold
    return is_low and may_charge(state, state.card)


def _due_at(account: LoadedAccount, refill: AutoRefill) -> datetime:
    now, credit = account.context.now, (account.state.available or 0) + account.state.leased
    unused_until = refill.paid_at + _WHILE_UNUSED if refill.paid_at and credit > refill.half_used_at else now
    return max(now, refill.paused_until or now, unused_until)


def _paid(account: LoadedAccount, refill: AutoRefill, top_up: TopUp) -> AutoRefill:
    now, credit = account.context.now, (account.state.available or 0) + account.state.leased
    if (month := f"{now:%Y-%m}") > month_of(top_up):
        refill = counted(refill, month, top_up)  # The card's statement may show it in either month.
    return replace(
        refill,
        attempt=None,
        paid_at=now,
        half_used_at=max(credit, top_up.amount) - top_up.amount // 2,
        paced_until=max(now, refill.paced_until or now) + _PACE,
    )


def _rest_the_card(account: LoadedAccount, refill: AutoRefill, top_up: TopUp) -> None:
    assert account.state.card
    until = declines.rests_until(refill, account.state.card, account.context.now)
    account.state.auto_refill = replace(refill, paused_until=until)
    if declines.why_barred(refill, account.state.card):
        switch_off(account, f"the card may not be tried again ({top_up.failure})")
    elif refill.declines >= declines.MOST_IN_A_ROW:
        switch_off(account, f"the card was declined {refill.declines} times")
    elif refill.enabled and until:
        _pause(account, refill, until, f"The card was declined: {top_up.failure}")


def _is_saved(account: AccountState, card: Card) -> bool:
    return account.card is not None and account.card.is_the_same_as(card)


def _store(account: AccountState, refill: AutoRefill) -> AutoRefill:
    account.auto_refill, account.refill_due_at = refill, None
    return refill


def _pause(account: LoadedAccount, refill: AutoRefill, until: datetime, why: str) -> None:
    account.state.auto_refill, now = replace(refill, paused_until=until), account.context.now
    message = f"Auto-refill of {refill.account!r} waits until {until:%Y-%m-%dT%H:%MZ}. {why}"
    announce(account, "refill.paused", message, once=(refill.account, now.date(), refill.declines, why), until=until)
