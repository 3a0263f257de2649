"""Noticing that an account wants a refill. This follows every rule, since any of them may lower its credit."""

from datetime import datetime, timedelta

from tillbook.core.accounts.records import AccountState, AutoRefill, Card
from tillbook.core.accounts.rules import latest_rate
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.currencies import is_below

_WHILE_UNUSED = timedelta(hours=1)
"""The time that the next refill waits while most of the last one is left."""


def watch_credit(account: LoadedAccount, refill: AutoRefill) -> None:
    """Mark an account that wants a refill. A job then starts the refill, because only the job has the rail's terms."""
    if refill_is_wanted(account, refill):
        due_at = refill_due_at(account, refill)
        account.state.refill_due_at = min(due_at, account.state.refill_due_at or due_at)


def may_charge(account: AccountState, card: Card | None) -> bool:
    """Return whether the customer has agreed to refills from this card, and the account could spend the credit."""
    is_enabled = account.auto_refill is not None and account.auto_refill.enabled
    return is_enabled and card == account.card and not (account.paused or account.recovery_debt)


def refill_is_wanted(account: LoadedAccount, refill: AutoRefill) -> bool:
    state = account.state
    if state.available is None or refill.attempt:
        return False
    credit = state.available + state.leased
    if refill.currency and refill.local_threshold:
        is_low = is_below(credit, refill.local_threshold, refill.currency, latest_rate(account, refill.currency))
    else:
        is_low = credit < refill.threshold
    return is_low and may_charge(state, state.card)


def refill_due_at(account: LoadedAccount, refill: AutoRefill) -> datetime:
    now, credit = account.context.now, (account.state.available or 0) + account.state.leased
    unused_until = refill.paid_at + _WHILE_UNUSED if refill.paid_at and credit > refill.half_used_at else now
    return max(now, refill.paused_until or now, unused_until)
