"""The end of a grant. Its credit expires or rolls over, except what an earlier, open hold still needs."""

from msgspec.structs import replace

from tillbook.core.calls.records.calls import OPEN_HOLDS, Hold, HoldState
from tillbook.core.credit.records import GRANTS, Grant
from tillbook.core.credit.rules import plan_credit
from tillbook.core.credit.rules.grants import change, expiry, has_expired, live_grants, new_grant
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import LoadedAccount


def begin_lapse(account: LoadedAccount) -> None:
    """Note which holds each grant that has just expired is waiting for."""
    for grant in live_grants(account):
        if expiry(grant) <= account.moment:
            holds = (hold for hold in account.found(OPEN_HOLDS) if hold.state is HoldState.OPEN)
            account.put(replace(grant, awaited=sum(hold.amount for hold in holds if hold.placed_at < expiry(grant))))
            account.state.waiting = True


def track_hold(account: LoadedAccount, hold: Hold, amount: int) -> None:
    """Count a change in a hold's amount, in the account and in the expired grants that wait for the hold."""
    account.state.held += amount
    if hold.is_lease:
        account.state.leased += amount
    if account.state.waiting:
        for grant in live_grants(account):
            if grant.awaited and hold.placed_at < expiry(grant):
                account.put(replace(grant, awaited=max(0, grant.awaited + amount)))


def lapse(account: LoadedAccount) -> None:
    while account.state.waiting:
        expired = [
            grant for grant in live_grants(account) if grant.awaited or has_expired(account, grant, account.moment)
        ]
        spare = _not_needed(account, expired)
        grant = next((grant for grant in expired if spare[grant.number]), None)
        if grant is None:
            account.state.waiting = bool(expired)
            return
        roll_over = plan_credit.roll_over if grant.plan else _roll_over
        if lost := spare[grant.number] - roll_over(account, grant, spare[grant.number]):
            plan_credit.note_expiry(account, grant, lost)
            change(account, account[GRANTS][grant.number], -lost)
            post(account, EntryKind.EXPIRY, House.EXPIRED, grant.expires_at, reason="credit expired", actor=TILLBOOK)


def _not_needed(account: LoadedAccount, expired: list[Grant]) -> dict[int, int]:
    """Return what would remain of each grant if the holds that it waits for were settled in full, oldest first."""
    grants = live_grants(account)
    remaining = {grant.number: grant.remaining for grant in grants}
    covered = 0
    for waiting in sorted(expired, key=expiry):
        needed = max(0, waiting.awaited - covered)
        covered += needed
        for grant in grants:
            if expiry(grant) >= expiry(waiting):
                taken = min(needed, remaining[grant.number])
                remaining[grant.number] -= taken
                needed -= taken
    return remaining


def _roll_over(account: LoadedAccount, grant: Grant, spare: int) -> int:
    """Carry last month's allowance into this month as far as the cap has room, and return the amount carried."""
    allowance = account.state.allowance
    if not (allowance and grant.from_allowance and grant.expires_at == allowance.period_start):
        return 0
    carried = max(0, min(spare, allowance.rollover_cap - allowance.rolled_over))
    if carried:
        account.state.allowance = replace(allowance, rolled_over=allowance.rolled_over + carried)
        change(account, grant, -carried)
        new_grant(account, carried, expires_at=allowance.renews_at, from_allowance=True)
        post(account, EntryKind.ROLLOVER, House.PROMOTIONS, reason="allowance rolled over", actor=TILLBOOK)
    return carried
