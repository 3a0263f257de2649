"""A promotional grant for each calendar month."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from tillbook.core.accounts.records import Allowance
from tillbook.core.credit.rules.grants import new_grant
from tillbook.core.credit.rules.lapse import lapse
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.db.records import TILLBOOK
from tillbook.engine.commands import EndAllowance, SetAllowance
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import NotFound


def set_allowance(account: LoadedAccount, command: SetAllowance) -> Allowance:
    """The first month is granted at once. A changed amount applies from the next renewal."""
    if current := account.state.allowance:
        allowance = account.state.allowance = replace(
            current, amount=command.amount, rollover_cap=command.rollover_cap, timezone=command.timezone
        )
        return allowance
    allowance = account.state.allowance = Allowance(
        account=command.account,
        amount=command.amount,
        rollover_cap=command.rollover_cap,
        timezone=command.timezone,
        period_start=account.moment,
        renews_at=_next_month(account.moment, command.timezone),
    )
    _grant_month(account, allowance, command.actor)
    return allowance


def end_allowance(account: LoadedAccount, command: EndAllowance) -> Allowance:
    """This month's credit lasts until the month ends, and does not roll over."""
    allowance, account.state.allowance = account.state.allowance, None
    if allowance is None:
        raise NotFound(f"Account {command.account!r} has no allowance.")
    return allowance


def renew(account: LoadedAccount, allowance: Allowance) -> None:
    # After a change of time zone the new zone's month may not have begun yet; it must not begin again.
    well_into_the_month = allowance.renews_at + timedelta(days=2)
    allowance = account.state.allowance = replace(
        allowance,
        period_start=allowance.renews_at,
        renews_at=_next_month(well_into_the_month, allowance.timezone),
        rolled_over=0,
    )
    lapse(account)
    _grant_month(account, allowance, TILLBOOK)


def _grant_month(account: LoadedAccount, allowance: Allowance, actor: str | None) -> None:
    new_grant(account, allowance.amount, expires_at=allowance.renews_at, from_allowance=True)
    post(account, EntryKind.GRANT, House.PROMOTIONS, reason="monthly allowance", actor=actor)


def _next_month(after: datetime, timezone: str) -> datetime:
    local = after.astimezone(ZoneInfo(timezone))
    year, month = divmod(local.year * 12 + local.month, 12)
    return datetime(year, month + 1, 1, tzinfo=local.tzinfo).astimezone(UTC)
