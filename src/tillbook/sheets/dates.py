"""Dates and times: ISO 8601, 25 December 2026, Dec 25, 2026 3:30 PM, 25.12.2026, 12/25/26, Unix time."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal

from tillbook.sheets.columns import Column
from tillbook.sheets.table import Row, Table

_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = _ORDERS = ("the day first", "the month first", "the year first")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[-+:.\dZ]*)?|\d{8}(?:T\d{4}[-+.\dZ]*)?", re.ASCII)
_UNIX = re.compile(r"[1-9]\d{9}(?:\.\d+|(?P<thousandths>(?:\d{3}){1,3}))?", re.ASCII)
_SPELLED = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<first>\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/.,\ ]+
    (?P<second>\d{1,2}|[a-z]+)(?:st|nd|rd|th)?[-/.,\ ]+
    (?P<third>\d{1,4})\.?
    (?:(?:t|,?\ (?:at\ )?)(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\ ?(?P<half>[ap]m)?
       \ ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?""",
    re.ASCII | re.VERBOSE,
)


class Dates(Column[date]):
    """A column of dates, without any time of day. The date is the one written or, for Unix time, the one in UTC."""

    conventions = _ORDERS
    expected = "a date, such as 2026-12-25"
    remedy = "Write it like 2026-12-25"

    def readings(self, text: str) -> dict[str, date]:
        return {order: moment.date() for order, moment in _readings(text).items()}

    def read(self, row: Row, name: str | None = None) -> date:
        moment = _iso(row.cell(name or self._names[0]))
        return moment.date() if moment else super().read(row, name)


class Times(Column[datetime]):
    """A column of moments, which are read into UTC. A date alone is its midnight."""

    conventions = _ORDERS
    expected = "a time, such as 2026-12-25T15:30:00Z"
    remedy = "Write it like 2026-12-25T15:30:00Z"

    def __init__(self, table: Table, *names: str, zone: tzinfo) -> None:
        """Read the times that name no zone as times in `zone`."""
        super().__init__(table, *names)
        self._zone = zone

    def readings(self, text: str) -> dict[str, datetime]:
        return _readings(text)

    def read(self, row: Row, name: str | None = None) -> datetime:
        name = name or self._names[0]
        moment = _iso(row.cell(name)) or super().read(row, name)
        if moment.tzinfo is None:
            moment = datetime.combine(moment, moment.time(), self._zone)
            if self._zone is not UTC and moment.utcoffset() != moment.replace(fold=1).utcoffset():
                problem = f"{row.cell(name)!r} comes twice or never in {self._zone}, as the clocks change"
                raise row.invalid(name, f"{problem}. {self.remedy}")
        try:
            return moment.astimezone(UTC)
        except OverflowError:
            raise row.invalid(name, f"{row.cell(name)!r} is out of range") from None


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
    except ValueError:
        return None


def _readings(text: str) -> dict[str, datetime]:
    if moment := _iso(text):
        return dict.fromkeys(_ORDERS, moment)
    with suppress(ValueError):
        if unix := _UNIX.fullmatch(text):
            microseconds = int(Decimal(text).scaleb(6 - len(unix["thousandths"] or "")))
            return dict.fromkeys(_ORDERS, _EPOCH + timedelta(microseconds=microseconds))
        if found := _SPELLED.fullmatch(" ".join(text.lower().split())):
            clock = _clock(found)
            days = _days(found["first"], found["second"], found["third"])
            return {order: datetime.combine(day, clock) for order, day in days.items()}
    return {}


def _days(first: str, second: str, third: str) -> dict[str, date]:
    if first.isalpha():
        days = dict.fromkeys(_ORDERS, _day(third, first, second))
    elif len(first) == 4:
        days = dict.fromkeys(_ORDERS, _day(first, second, third))
    elif second.isalpha():
        days = dict.fromkeys(_ORDERS, _day(third, second, first))
    else:
        days = {
            _DAY_FIRST: _day(third, second, first),
            _MONTH_FIRST: _day(third, first, second),
            _YEAR_FIRST: _day(first, second, third),
        }
    return {order: day for order, day in days.items() if day}


def _day(year: str, month: str, day: str) -> date | None:
    if len(year) in (2, 4):
        with suppress(ValueError):
            return date(int(year if len(year) == 4 else f"20{year}"), _MONTHS.get(month) or int(month), int(day))
    return None


def _clock(found: re.Match[str]) -> time:
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("not an hour of a half day")
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    return time.fromisoformat(f"{hour:02}{found['rest'] or ''}{found['offset'] or ('Z' if found['utc'] else '')}")
