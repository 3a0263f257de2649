"""Which limits apply to a call. For each measure, the figure that was set closest to the call wins."""

from collections.abc import Sequence
from typing import NamedTuple

from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.records import Labels, patterns_of, scopes_of
from tillbook.core.rate_limits.records import (
    COUNTERS_ON_MODEL,
    LIMITS_IN_SCOPE,
    LIMITS_ON_MODEL,
    RATE_LIMITS,
    Defaults,
    StoredRateLimit,
    lowest,
)
from tillbook.db.table import Key
from tillbook.engine.loaded import LoadedAccount
from tillbook.pricing.models import is_among

Subject = tuple[str | None, str | None, str | None]
"""The user, the key and the models whose calls a limit counts together."""


class Limit(NamedTuple):
    """The figures in force for some of an account's calls, which are counted together."""

    requests_per_minute: int | None
    tokens_per_minute: int | None
    concurrent: int | None
    user: str | None = None
    key: str | None = None
    model: str | None = None

    @property
    def is_narrow(self) -> bool:
        return bool(self.user or self.key or self.model)

    def covers(self, models: Sequence[str | None]) -> bool:
        return self.model is None or is_among(self.model, models)


def may_be_limited(account: LoadedAccount) -> bool:
    """Say whether any limit could apply, which spares other accounts' calls the search."""
    state = account.state
    has_own = state.requests_per_minute or state.tokens_per_minute or state.concurrent or state.narrow_limits
    return bool(has_own or state.plan or account.context.rate_defaults.stamp)


def limits_on(account: LoadedAccount, call: Labels, models: Sequence[str | None]) -> list[Limit]:
    state, defaults = account.state, account.context.rate_defaults
    whole = whole_limit(state, defaults)
    limits = [whole] if whole else []
    return limits + _narrow_limits(account, call, models) if state.narrow_limits or defaults.narrow else limits


def whole_limit(state: AccountState, defaults: Defaults) -> Limit | None:
    """Return the limit on all of an account's calls together: its own, or else its plan's, or else the default."""
    plan = state.on_plan or defaults
    requests = state.requests_per_minute or plan.requests_per_minute or defaults.requests_per_minute
    tokens = state.tokens_per_minute or plan.tokens_per_minute or defaults.tokens_per_minute
    concurrent = state.concurrent or plan.concurrent or defaults.concurrent
    return Limit(requests, tokens, concurrent) if requests or tokens or concurrent else None


def own_limits(account: LoadedAccount, scope: str) -> list[StoredRateLimit]:
    return [limit for limit in account.found(LIMITS_IN_SCOPE, scope) if limit.scope == scope]


def subject_of(limit: StoredRateLimit, call: Labels) -> Subject | None:
    """Return what a narrow limit counts together with this call, or `None` if it is not for the call's user or key."""
    if limit.per:
        user, key = (call.user, None) if limit.per == "user" else (None, call.key_id)
        return (user, key, limit.model) if user or key else None
    is_for_it = limit.user in (None, call.user) and limit.key in (None, call.key_id)
    return (limit.user, limit.key, limit.model) if is_for_it and limit.is_narrow else None


def _narrow_limits(account: LoadedAccount, call: Labels, models: Sequence[str | None]) -> list[Limit]:
    """Return the limits on the call's user, key and models.

    A limit on one user or key wins over the account's limit with `per`, and that wins over a default.
    """
    scopes = scopes_of(call.user, call.key_id)
    patterns: list[str | None] = [None]
    for model in set(filter(None, models)) or (None,):
        patterns += (pair := patterns_of(model))
        for scope in scopes:
            _require(account, (account.id, scope, *pair))
    own = [limit for limit in account.loaded(RATE_LIMITS) if limit.scope in scopes]
    if len(own) > 1:
        own.sort(key=lambda limit: (scopes.index(limit.scope), limit.id))
    rivals: dict[Subject, list[StoredRateLimit]] = {}
    for limit in (*own, *account.context.rate_defaults.narrow):
        if limit.model in patterns and (subject := subject_of(limit, call)):
            rivals.setdefault(subject, []).append(limit)
    return [Limit(*_closest(limits), *subject) for subject, limits in rivals.items()]


def _require(account: LoadedAccount, key: Key) -> None:
    """Check that limits and their counters are loaded. A model that nobody expected may have served the call."""
    asked = account.looked_up.keys
    if key not in asked[LIMITS_ON_MODEL] or key not in asked[COUNTERS_ON_MODEL]:
        account.load_more(lambda _: COUNTERS_ON_MODEL(*key))
        raise account.load_more(lambda _: LIMITS_ON_MODEL(*key))


def _closest(limits: list[StoredRateLimit]) -> tuple[int | None, int | None, int | None]:
    if len(limits) == 1:
        return limits[0].requests_per_minute, limits[0].tokens_per_minute, limits[0].concurrent
    ranks = [limit for limit in limits if limit.scope], [limit for limit in limits if limit.account], limits
    requests, tokens, concurrent = (next(filter(None, each), None) for each in zip(*map(lowest, ranks), strict=True))
    return requests, tokens, concurrent
