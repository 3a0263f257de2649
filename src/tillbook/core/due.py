"""Catching up with the clock. It precedes every command, so nothing depends on a background job."""

from datetime import datetime

from tillbook.core.calls.records.calls import OPEN_HOLDS
from tillbook.core.calls.rules.holds import expire
from tillbook.core.credit.rules.allowances import renew
from tillbook.core.credit.rules.grants import NEVER, expiry, live_grants
from tillbook.core.credit.rules.lapse import begin_lapse, lapse
from tillbook.engine.loaded import LoadedAccount


def catch_up(account: LoadedAccount) -> None:
    """Expire holds and grants and renew the allowance, in the order in which they fell due."""
    holds = [hold for hold in account.found(OPEN_HOLDS) if hold.can_expire]
    holds.sort(key=lambda hold: (hold.expires_at, hold.id), reverse=True)
    while True:
        hold_due, credit_due = holds[-1].expires_at if holds else NEVER, _credit_due(account)
        account.moment = min(hold_due, credit_due)
        if account.moment > account.context.sure_until:
            break
        if hold_due < credit_due:
            expire(account, holds.pop())
        else:
            begin_lapse(account)
            if (allowance := account.state.allowance) and allowance.renews_at <= account.moment:
                renew(account, allowance)
        lapse(account)
    account.state.due_at = None if account.moment == NEVER else account.moment
    account.moment = account.context.now


def _credit_due(account: LoadedAccount) -> datetime:
    allowance = account.state.allowance
    expiries = (expiry(grant) for grant in live_grants(account) if not grant.awaited)
    return min([allowance.renews_at if allowance else NEVER, *expiries])
