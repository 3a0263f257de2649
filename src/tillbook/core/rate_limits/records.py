"""A rate limit, what has been used of it lately, and the calls that count as concurrent."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.core.calls.records.calls import LONGEST_TTL
from tillbook.db.table import Kept, Need, Table

Rate = Annotated[int, Meta(ge=1, le=10**12, description="a whole number from 1 to 1,000,000,000,000")]
Per = Literal["user", "key"]

MEASURES = ("requests_per_minute", "tokens_per_minute", "concurrent")


class RateLimit(Struct, frozen=True, kw_only=True):
    id: str
    account: str | None
    """The account's id, or `None` on a default, which every account has for itself."""
    per: Per | None = None
    """Each user or each key has this limit for itself."""
    user: str | None = None
    key: str | None = None
    model: str | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent: int | None = None
    replayed: bool = False

    @property
    def is_narrow(self) -> bool:
        """Say whether the limit is for a part of an account's calls, and not for all of them together."""
        return bool(self.per or self.user or self.key or self.model)


class StoredRateLimit(RateLimit, frozen=True, kw_only=True):
    account: str
    scope: str
    """The key for finding the limit, so that an account may have one for each of many users or keys."""
    stamp: int
    """A short digest of the limit. The sum of the defaults' stamps tells a process whether they have changed."""

    def public(self) -> RateLimit:
        fields = {name: getattr(self, name) for name in RateLimit.__struct_fields__}
        return replace(RateLimit(**fields), account=self.account or None)


class DefaultRateLimit(StoredRateLimit, frozen=True, kw_only=True):
    """A limit without an account, as all the accounts of a batch share it."""


class Defaults:
    """The limits without an account. Those on all of an account's calls are reduced to the lowest of each measure."""

    def __init__(self, limits: Iterable[StoredRateLimit] = ()) -> None:
        limits = list(limits)
        self.stamp = sum(limit.stamp for limit in limits)
        self.narrow = [limit for limit in limits if limit.is_narrow]
        self.requests_per_minute, self.tokens_per_minute, self.concurrent = lowest(
            [limit for limit in limits if not limit.is_narrow]
        )


class Use(Struct, frozen=True, array_like=True):
    """What calls have used lately, which drains evenly at the limit's rate.

    Times are milliseconds since 1970. Amounts are in 60,000ths, so a limit of n drains exactly n in a millisecond.
    """

    at: int
    requests: int
    requests_per_minute: int
    tokens: int
    tokens_per_minute: int
    tokens_since: int
    """The last time at which all tokens had drained. Nothing is left of what earlier calls took."""


class RateCounter(Struct, frozen=True):
    """The use by one user, key or model. The use by a whole account is in the account's row."""

    account: str
    scope: str
    model: str
    recent: Use
    used_at: datetime


class Slot(Struct, frozen=True):
    """A call that is under way, as its open hold shows it."""

    account: str
    id: str
    user: str | None
    key_id: str | None
    model: str | None
    alternatives: tuple[str, ...] | None


class SlotlessCall(Struct, frozen=True):
    account: str
    id: str


def lowest(limits: list[StoredRateLimit]) -> list[int | None]:
    """Return the lowest figure that these limits give for each measure."""
    return [min(filter(None, (getattr(limit, name) for limit in limits)), default=None) for name in MEASURES]


# Rows are locked when they are loaded, because the defaults have no account whose lock would order changes to them.
RATE_LIMITS = Table(
    "rate_limits",
    StoredRateLimit,
    key="account id",
    changing=f"per user key model {' '.join(MEASURES)} scope stamp",
    is_locked=True,
    cache=Kept(),
)
LIMITS_IN_SCOPE = RATE_LIMITS.where("t.account = k0 and t.scope = k1", "text", "text")
"""Find limits by account and scope."""
LIMITS_ON_MODEL = RATE_LIMITS.where(
    f"{LIMITS_IN_SCOPE.condition} and coalesce(t.model, '') in ('', k2, k3)", "text", "text", "text", "text"
)
"""Find those of them that are for every model, or for either of a model's patterns."""

DEFAULT_LIMITS = Table("rate_limits", DefaultRateLimit, key="id", is_shared=True).where("t.account = k0", "text")
"""Find the defaults. The key is empty."""

RATE_COUNTERS = Table(
    "rate_counters",
    RateCounter,
    key="account scope model",
    changing_often="recent used_at",
    cache=Kept(only_while="true"),  # The purge has not deleted it.
)
COUNTERS_ON_MODEL = RATE_COUNTERS.where(
    "t.account = k0 and t.scope = k1 and t.model in ('', k2, k3)", "text", "text", "text", "text", is_locked=True
)
"""Find the counters of those limits. They are locked, so that the purge cannot delete one that is being updated."""

SLOTS = Table("holds", Slot, key="id")
_UNDER_WAY = (
    f"t.account = k0 and t.state = 'open' and t.settling is null and t.admits_until is null and t.ttl <= {LONGEST_TTL}"
)
"""A call whose settle waits in the outbox has ended. A batch at a provider would keep a slot for a day."""
SLOTS_OF_USER = SLOTS.where(f'{_UNDER_WAY} and t."user" = k1', "text", "text")
SLOTS_OF_KEY = SLOTS.where(f"{_UNDER_WAY} and t.key_id = k1", "text", "text")
SLOTS_OF_MODELS = SLOTS.where(
    f"{_UNDER_WAY} and (substr(t.model, 1, length(k1)) = k1 or t.alternatives is not null)", "text", "text"
)
"""Find the calls under way that may be to a model whose name begins like this."""

SLOTLESS = Table("holds", SlotlessCall, key="id").where(
    f"t.account = k0 and t.state = 'open' and (t.settling is not null or t.ttl > {LONGEST_TTL}) "
    "and t.admits_until is null",
    "text",
    is_seldom_found=True,
)
"""Find an account's open calls that take no slot. Its row counts all open calls, so the rest need not be read."""


def slots_of(account: str, user: str | None, key: str | None, model: str | None) -> Need:
    """Return what is needed to count the calls under way of one user, one key, some models or the whole account."""
    if user or key:
        return SLOTS_OF_USER(account, user) if user else SLOTS_OF_KEY(account, key)
    return SLOTS_OF_MODELS(account, model.removesuffix("*")) if model else SLOTLESS(account)
