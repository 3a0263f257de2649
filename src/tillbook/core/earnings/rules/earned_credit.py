"""Credit that came from earnings stands only while those earnings do.

A rule holds one account's lock, so a customer's rule that lowers an owner's earnings only stores a `Setback`. The
owner's next batch books it before anything else, which may leave setbacks for further owners.
"""

from collections.abc import Collection

from msgspec.structs import replace

from tillbook.core.credit.rules import grants
from tillbook.core.credit.rules.sources import reversed_sources, source_of
from tillbook.core.earnings.records import (
    ACCRUALS,
    ALL_EARNED_CREDITS,
    ANY_SETBACK,
    AT_REST,
    EARNED_CREDITS,
    EARNINGS_BY_GENERATION,
    SETBACKS,
    EarnedCredit,
    GenerationEarnings,
    Setback,
)
from tillbook.core.earnings.rules.earnings import add_accrual, charge_back
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import Unavailable


def grant(account: LoadedAccount, amount: int, actor: str | None, idempotency_key: str | None) -> None:
    """Add the credit of a payout."""
    sums = account.found(EARNINGS_BY_GENERATION)
    generations = [part.generation for part in sums] + [earned.generation for earned in _oldest_first(account)]
    cash_in_batch = -sum(a.amount for a in account.loaded(ACCRUALS) if a.kind == "payout" and a.house != House.EARNINGS)
    grants.new_grant(account, amount, "purchased")
    entry = post(
        account, EntryKind.GRANT, House.EARNINGS, reason="earnings", actor=actor, idempotency_key=idempotency_key
    )
    account.state.has_earned_credit = True
    account.put(
        EarnedCredit(
            id=entry.id,
            account=entry.account,
            grant=entry.sequence,
            amount=amount,
            generation=max(generations, default=0) + 1,
            cash_before=sum(part.cash for part in sums) + cash_in_batch,
        )
    )


def unbooked_setbacks(account: LoadedAccount) -> list[Setback]:
    """Return the account's loaded setbacks that wait to be booked. Setbacks that this batch makes are for the next."""
    looked_up = account.looked_up
    return [row for row in account.loaded(SETBACKS) if not (row.is_booked or looked_up.rules_out(row.id))]


def book_setbacks(account: LoadedAccount) -> None:
    """Take back or restore earned credit, so that it agrees with the owner's earnings as they are stored."""
    setbacks = unbooked_setbacks(account)
    for setback in setbacks:
        account.put(replace(setback, is_booked=True))
    if account.state.has_earned_credit:
        for earned in _oldest_first(account) if [setback.id for setback in setbacks] == [AT_REST] else ():
            if earned.was_reversed and not earned.clawed_back:
                account.put(replace(earned, was_reversed=False))
        # What is restored comes first, so that what is taken finds it.
        for number, total in sorted(changes(account).items(), key=lambda change: _is_taken(account, *change)):
            _claw_back(account, account[EARNED_CREDITS].records[number], total)
        for source in reversed_sources(account):
            if source.shortfall:
                charge_back(account, source)


def refuse_cash_until_booked(account: LoadedAccount) -> None:
    """Refuse to send money while any owner has a setback. It may yet reach this account, through credit they spent."""
    if account.context.found(ANY_SETBACK, account.id):
        raise Unavailable("A reversal is still being passed on to creators, so no money can be sent. Retry shortly.")


def changes(account: LoadedAccount) -> dict[int, int]:
    """Return the total that must be clawed back of each grant, where that differs from what has been."""
    sums, standing, totals = account.found(EARNINGS_BY_GENERATION), 0, {}
    for earned in _oldest_first(account):
        lacking = standing + earned.amount - _backing(earned, sums)
        total = max(0, min(earned.amount, lacking))
        standing += earned.amount - total
        if total != earned.clawed_back:
            totals[earned.grant] = total
    return totals


def _backing(earned: EarnedCredit, sums: Collection[GenerationEarnings]) -> int:
    """Return the earnings that stand behind this credit and the owner's earlier credit, and were not paid in cash.

    Later generations may have been earned from this very credit, so they never back it. They only pay for the cash that
    was sent since. Their chargebacks may likewise follow from its own, so the earlier generations' count in their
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


def _claw_back(account: LoadedAccount, earned: EarnedCredit, total: int) -> None:
    """Bring a credit's clawback to this total.

    The owner's earnings gain what the credit loses, so nothing is lost twice.
    """
    difference = total - earned.clawed_back
    earned = account.put(replace(earned, clawed_back=total, was_reversed=True))
    if difference > 0:
        grants.take(account, earned, difference)
        kind, reason = EntryKind.CLAWBACK, "earnings reversed"
    else:
        grants.restore(account, earned, -difference)
        kind, reason = EntryKind.RESTORATION, "earnings restored"
    entry = post(account, kind, House.EARNINGS, corrects=earned.id, reason=reason, actor=TILLBOOK)
    assert entry.amount == -difference
    grants.reissue_expired(account, entry)
    add_accrual(account, earned.account, "payout", difference, House.EARNINGS, earned.id)
    charge_back(account, source_of(account, earned.grant))


def _is_taken(account: LoadedAccount, grant: int, total: int) -> bool:
    return total > account[EARNED_CREDITS].records[grant].clawed_back


def _oldest_first(account: LoadedAccount) -> list[EarnedCredit]:
    return sorted(account.found(ALL_EARNED_CREDITS), key=lambda earned: earned.grant)
