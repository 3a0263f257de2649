"""A promotional grant for each calendar month."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from tillbook.core.accounts.records import Allowance
from tillbook.core.credit.rules.grants import new_grant
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.engine.loaded import LoadedAccount


def turn_month(account: LoadedAccount) -> Allowance | None:
    """Move the allowance on to its next month, if that has begun."""
    allowance = account.state.allowance
    if allowance is None or allowance.renews_at > account.moment:
        return None
    # After a change of time zone the new zone's month may not have begun yet; it must not begin again.
    well_into_the_month = allowance.renews_at + timedelta(days=2)
    allowance = account.state.allowance = replace(
        allowance,
        period_start=allowance.renews_at,
        renews_at=next_month(well_into_the_month, allowance.timezone),
        rolled_over=0,
    )
    return allowance


def grant_month(account: LoadedAccount, allowance: Allowance, actor: str | None) -> None:
    new_grant(account, allowance.amount, expires_at=allowance.renews_at, from_allowance=True)
    post(account, EntryKind.GRANT, House.PROMOTIONS, reason="monthly allowance", actor=actor)


def next_month(after: datetime, timezone: str) -> datetime:
    local = after.astimezone(ZoneInfo(timezone))
    year, month = divmod(local.year * 12 + local.month, 12)
    return datetime(year, month + 1, 1, tzinfo=local.tzinfo).astimezone(UTC)
