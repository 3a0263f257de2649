"""A budget, its windows, and the tallies that count its use."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, Protocol
from zoneinfo import ZoneInfo

from msgspec import Struct

from tillbook.db.records import EPOCH
from tillbook.db.table import Table
from tillbook.money.amounts import MAX_AMOUNT
from tillbook.money.currencies import nearest_usd
from tillbook.pricing.models import is_among

Window = Literal["day", "week", "month", "lifetime"]
Per = Literal["user", "key", "run"]

CUSTOMERS_OWN = "portal:"
"""Begins the ids of the budgets that customers set themselves."""

_QUARTER_HOUR = timedelta(minutes=15)


class BudgetTerms(Struct, frozen=True, kw_only=True):
    id: str
    limit: int
    window: Window
    timezone: str
    user: str | None
    key: str | None
    run: str | None
    feature: str | None
    model: str | None
    per: Per | None
    include_byok: bool
    alert_only: bool
    notify_at: tuple[int, ...]
    """Percentages of the limit."""
    throttle_at: int
    currency: str | None = None
    """If set, the budget is `local_limit` minor units of it, and `limit` is their worth at the latest rate."""
    local_limit: int | None = None

    @property
    def is_customers(self) -> bool:
        return self.id.startswith(CUSTOMERS_OWN)


class Budget(BudgetTerms, frozen=True, kw_only=True):
    account: str | None
    """`None` is the whole service."""
    spent: int
    held: int
    remaining: int | None
    """The limit less what is spent and held. `None` where `per` is set and the figures are those of all together."""
    resets_at: datetime | None
    replayed: bool = False


class StoredBudget(BudgetTerms, frozen=True, kw_only=True):
    account: str
    scope: str
    """What it is looked up by, so that an account may have a budget for each of many users, keys or runs."""
    series: str
    """Names its tallies. It changes when the budget starts to count other calls."""
    counts_from: datetime
    draft: Literal["counting", "counted"] | None = None
    """Set on a budget that only counts, for one that is about to be set. `ledger/budget_drafts.py` says why."""

    def covers(self, labels: Mapping[str, str | None]) -> bool:
        """Whether it counts calls with this user, key and run."""
        is_named = self.per is None or labels[self.per] is not None
        return is_named and all(getattr(self, name) in (None, value) for name, value in labels.items())

    def covers_any(self, models: Iterable[str | None]) -> bool:
        """Whether it counts a call that has these models."""
        return self.model is None or is_among(self.model, models)

    def window_at(self, at: datetime) -> tuple[datetime, datetime | None]:
        return window_of(self.window, self.timezone, quarter_of(at))


class Tally(Struct, frozen=True):
    """A budget's use in one window, by one subject if it has `per`. Rows are added to, and read as a sum."""

    series: str
    period: int
    """When the window starts, in seconds."""
    subject: str
    shard: int = 0
    spent: int = 0
    held: int = 0
    notified: int = 0
    """The highest threshold that was announced, as an amount."""
    refused_at: int = 0
    """One more than the limit under which a refusal was announced."""
    leased: int = 0
    """The part of `held` that leases have."""

    @property
    def used(self) -> int:
        """Open holds count as spent."""
        return self.spent + self.held

    @property
    def used_by_calls(self) -> int:
        """What is used, without the leases, which are given back when a call needs them."""
        return self.used - self.leased


TallyKey = tuple[str, int, str]


class Labels(Protocol):
    """What a budget sees of a command, a hold or a charge."""

    @property
    def user(self) -> str | None: ...
    @property
    def key_id(self) -> str | None: ...
    @property
    def run(self) -> str | None: ...
    @property
    def feature(self) -> str | None: ...
    @property
    def byok(self) -> bool: ...


def limit_at(local_limit: int, currency: str, rate: int) -> int:
    return min(nearest_usd(local_limit, currency, rate), MAX_AMOUNT)


def scopes_of(user: str | None, key: str | None, run: str | None) -> list[str]:
    """Narrowest first."""
    return [f"{name}:{value}" for name, value in (("run", run), ("key", key), ("user", user)) if value] + [""]


def quarter_of(at: datetime) -> int:
    """In every time zone a day begins on a quarter of an hour, so this decides a moment's windows."""
    return (at - EPOCH) // _QUARTER_HOUR


def period_of(start: datetime) -> int:
    return int(start.timestamp())


@lru_cache(maxsize=1024)
def window_of(window: Window, timezone: str, quarter: int) -> tuple[datetime, datetime | None]:
    """Its start and its end, at local midnights."""
    zone = ZoneInfo(timezone)
    today = (EPOCH + quarter * _QUARTER_HOUR).astimezone(zone).date()
    match window:
        case "lifetime":
            return EPOCH, None
        case "day":
            first, next_first = today, today + timedelta(days=1)
        case "week":
            first = today - timedelta(days=today.weekday())
            next_first = first + timedelta(days=7)
        case "month":
            first = today.replace(day=1)
            next_first = (first + timedelta(days=31)).replace(day=1)
    return _midnight(first, zone), _midnight(next_first, zone)


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


BUDGETS = Table(
    "budgets",
    StoredBudget,
    key="id",
    changing=" ".join(name for name in StoredBudget.__struct_fields__ if name != "id"),
    is_shared=True,
    missing="There is no budget {!r}.",
)
BUDGETS_IN_SCOPE = BUDGETS.where("t.account = k0 and t.scope = k1", "text", "text")
"""Its key: account, scope."""

_ADD_UP = """
    on conflict (series, period, subject, shard) do update
    set spent = tallies.spent + excluded.spent, held = tallies.held + excluded.held,
        leased = tallies.leased + excluded.leased, notified = excluded.notified, refused_at = excluded.refused_at
"""
TALLIES = Table(
    "tallies",
    Tally,
    key="series period subject shard",
    on_conflict=_ADD_UP,
    loaded_by="series period subject",
    is_shared=True,
    find="t.series = k0 and t.period = k1 and t.subject = k2 group by t.series, t.period, t.subject",
    sums=(
        "series, period, subject, 0, cast(sum(spent) as bigint), cast(sum(held) as bigint), "
        "max(notified), max(refused_at), cast(sum(leased) as bigint)"
    ),
)

TALLY_TOTALS = Table("tally_totals", Tally, key="series period")
