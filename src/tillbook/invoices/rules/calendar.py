"""An account's months. Each begins where the last one ended, so a change of time zone leaves no gap."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tillbook.invoices.records import Invoice, Period


def next_period(last: Invoice | None, since: datetime, timezone: str) -> Period:
    """Return the month that is invoiced next. That follows the last one, unless invoicing has rested until `since`."""
    zone = ZoneInfo(timezone)
    number = _number(f"{since.astimezone(zone):%Y-%m}")
    start = _beginning(number, zone)
    if last and (since <= last.period_end or number <= _number(last.month) + 1):
        number, start = _number(last.month) + 1, last.period_end
    year, month = divmod(number, 12)
    return Period(f"{year}-{month + 1:02}", timezone, start, _beginning(number + 1, zone))


def _number(month: str) -> int:
    return int(month[:4]) * 12 + int(month[5:]) - 1


def _beginning(number: int, zone: ZoneInfo) -> datetime:
    year, month = divmod(number, 12)
    return datetime(year, month + 1, 1, tzinfo=zone).astimezone(UTC)
