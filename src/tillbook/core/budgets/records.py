"""A budget, its windows, and the tallies that count its use."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Literal, Protocol
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from tillbook.db.records import EPOCH
from tillbook.db.table import Kept, Table
from tillbook.errors import NotFound
from tillbook.money.amounts import MAX_AMOUNT
from tillbook.money.currencies import nearest_usd
from tillbook.pricing.models import is_among

Window = Literal["day", "week", "month", "lifetime"]
Per = Literal["user", "key", "run"]
Percent = Annotated[int, Meta(ge=1, le=1000, description="a percentage from 1 to 1000")]
Percentages = Annotated[tuple[Percent, ...], Meta(max_length=20, description="up to 20 percentages from 1 to 1000")]

CUSTOMERS_OWN = "portal:"
"""The prefix of the ids of budgets that customers set themselves."""
FROM_PLAN = "from-plan:"
"""The prefix of the ids of budgets that an account has from its plan."""

QUARTER = timedelta(minutes=15)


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
    """The percentages of the limit at which an event is sent."""
    throttle_at: int
    currency: str | None = None
    """The currency of `local_limit`, if there is one. `limit` is then its worth at the latest rate."""
    local_limit: int | None = None

    @property
    def is_customers(self) -> bool:
        return self.id.startswith(CUSTOMERS_OWN)

    @property
    def is_plans(self) -> bool:
        return self.id.startswith(FROM_PLAN)


class Budget(BudgetTerms, frozen=True, kw_only=True):
    account: str | None
    """The account is `None` on a budget for the whole service."""
    spent: int
    held: int
    remaining: int | None
    """The limit less what is spent and held. It is `None` if `per` is set and the figures are those of all together."""
    resets_at: datetime | None
    replayed: bool = False


class StoredBudget(BudgetTerms, frozen=True, kw_only=True):
    account: str
    scope: str
    """The key for finding the budget, so that an account may have one for each of many users, keys or runs."""
    series: str
    """The name of the budget's tallies, which changes when the budget starts to count other calls."""
    counts_from: datetime
    draft: Literal["counting", "counted"] | None = None
    """A draft only counts calls, for a budget that is about to be set. `drafts.py` says why."""

    def covers(self, labels: Mapping[str, str | None]) -> bool:
        """Return whether the budget counts calls with this user, key and run."""
        return (
            (self.per is None or labels[self.per] is not None)
            and self.user in (None, labels["user"])
            and self.key in (None, labels["key"])
            and self.run in (None, labels["run"])
        )

    def covers_any(self, models: Iterable[str | None]) -> bool:
        """Return whether the budget counts a call that has these models."""
        return self.model is None or is_among(self.model, models)

    def window_at(self, at: datetime) -> tuple[datetime, datetime | None]:
        return window_of(self.window, self.timezone, quarter_of(at))


class Tally(Struct, frozen=True):
    """A budget's use in one window, by one subject if the budget has `per`.

    Batches add to rows, which are read as a sum.
    """

    series: str
    period: int
    """The start of the window, in seconds since 1970."""
    subject: str
    account: str
    """The budget's account."""
    shard: int = 0
    spent: int = 0
    held: int = 0
    notified: int = 0
    """The highest threshold that was announced, as an amount."""
    refused_at: int = 0
    """The limit under which a refusal was announced, plus one. Zero means that none was."""
    leased: int = 0
    """The part of `held` that leases have."""

    @property
    def used_by_calls(self) -> int:
        """Return what is spent or held without the leases, which are given back when a call needs them."""
        return self.spent + self.held - self.leased


TallyKey = tuple[str, int, str, str]
"""A series, a period, a subject and an account."""


class Labels(Protocol):
    """The labels that a budget sees on a command, a hold or a charge."""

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


def no_budget(account: str, id: str) -> NotFound:
    return NotFound(f"Account {account!r} has no budget {id!r}." if account else f"There is no budget {id!r}.")


def limit_at(local_limit: int, currency: str, rate: int) -> int:
    return min(nearest_usd(local_limit, currency, rate), MAX_AMOUNT)


def scopes_of(user: str | None, key: str | None, run: str | None = None) -> list[str]:
    """Return the scopes of a call's budgets and rate limits, narrowest first. The account's is the empty string."""
    if not (user or key or run):
        return [""]
    return [f"{name}:{value}" for name, value in (("run", run), ("key", key), ("user", user)) if value] + [""]


def patterns_of(model: str | None) -> tuple[str, str]:
    """Return the two ways in which a budget or a rate limit can name a model."""
    if not model:
        return "", ""
    provider, slash, _ = model.partition("/")
    return model, f"{provider}/*" if slash else model


def quarter_of(at: datetime) -> int:
    """Return the number of a moment's quarter of an hour. This decides its windows, since every day begins on one."""
    return (at - EPOCH) // QUARTER


def period_of(start: datetime) -> int:
    return int(start.timestamp())


@lru_cache(maxsize=1024)
def period_at(window: Window, timezone: str, quarter: int) -> int:
    return period_of(window_of(window, timezone, quarter)[0])


@lru_cache(maxsize=1024)
def window_of(window: Window, timezone: str, quarter: int) -> tuple[datetime, datetime | None]:
    """Return a window's start and end, which are local midnights."""
    zone = ZoneInfo(timezone)
    today = (EPOCH + quarter * QUARTER).astimezone(zone).date()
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
    key="account id",
    changing=" ".join(name for name in StoredBudget.__struct_fields__ if name not in ("account", "id")),
    loaded_by="account id",
    is_shared=True,
    cache=Kept(lambda budget: not (budget.draft or budget.currency)),  # Jobs change those.
)
BUDGETS_IN_SCOPE = BUDGETS.where("t.account = k0 and t.scope = k1", "text", "text")
"""Find budgets by account and scope."""
CROWD = 6
FIRST_BUDGETS = BUDGETS.where(BUDGETS_IN_SCOPE.condition, "text", "text", top=f"limit {CROWD}")
"""Find a few of them. If that gives `CROWD` budgets, the scope is *crowded*, and may have more."""
_OF_FEATURE = f"{BUDGETS_IN_SCOPE.condition} and coalesce(t.feature, '') = k2"
BUDGETS_FOR_CALL = BUDGETS.where(f"{_OF_FEATURE} and coalesce(t.model, '') = k3", "text", "text", "text", "text")
"""Find budgets by account, scope, feature and model. An empty feature or model finds those that name none."""
BUDGET_OF_FEATURE = BUDGETS.where(_OF_FEATURE, "text", "text", "text", top="limit 1")
BUDGETS_OF_KEY = BUDGETS.where("t.account = k0 and t.key = k1", "text", "text")
FIRST_BUDGET_NAMED = BUDGETS.where("t.id = k0 and t.account = (select min(account) from budgets where id = k0)", "text")
"""Find one budget with this id, whoever has it."""

_ADD_UP = """
    on conflict (series, period, subject, account, shard) do update
    set spent = tallies.spent + excluded.spent, held = tallies.held + excluded.held,
        leased = tallies.leased + excluded.leased, notified = excluded.notified, refused_at = excluded.refused_at
"""
TALLIES = Table(
    "tallies",
    Tally,
    key="series period subject account shard",
    on_conflict=_ADD_UP,
    loaded_by="series period subject account",
    is_shared=True,
    cache=Kept(),
    find="t.series = k0 and t.period = k1 and t.subject = k2 and t.account = k3 "
    "group by t.series, t.period, t.subject, t.account",
    sums=(
        "series, period, subject, account, 0, cast(sum(spent) as bigint), cast(sum(held) as bigint), "
        "max(notified), max(refused_at), cast(sum(leased) as bigint)"
    ),
)

TALLY_TOTALS = Table("tally_totals", Tally, key="series period")
