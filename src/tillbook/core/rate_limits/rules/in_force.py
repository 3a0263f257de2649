"""Which limits apply to a call. For each measure, the figure that was set closest to the call wins."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.records import Labels
from tillbook.core.rate_limits.records import (
    LIMITS_IN_SCOPE,
    Defaults,
    StoredRateLimit,
    lowest,
    scopes_of,
)
from tillbook.engine.loaded import LoadedAccount
from tillbook.pricing.models import is_among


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
    return [limit for limit in account.found(LIMITS_IN_SCOPE, scope) if limit.scope == scope and not limit.is_deleted]


def _narrow_limits(account: LoadedAccount, call: Labels, models: Sequence[str | None]) -> list[Limit]:
    """A limit on one user or key wins over the account's for each of them, and that wins over a default."""
    own = [limit for scope in scopes_of(call.user, call.key_id) for limit in own_limits(account, scope)]
    ranks = [limit for limit in own if limit.scope], own, account.context.rate_defaults.narrow
    rivals: dict[tuple[str | None, ...], list[list[StoredRateLimit]]] = defaultdict(lambda: [[] for _ in ranks])
    for rank, limits in enumerate(ranks):
        for limit in limits:
            user = call.user if limit.per == "user" else limit.user
            key = call.key_id if limit.per == "key" else limit.key
            counts_it = (user or key) if limit.per else limit.is_narrow
            if counts_it and (limit.model is None or is_among(limit.model, models)):
                rivals[user, key, limit.model][rank].append(limit)
    return [Limit._make([*_closest(ranked), *subject]) for subject, ranked in rivals.items()]


def _closest(ranked: list[list[StoredRateLimit]]) -> list[int | None]:
    return [next(filter(None, figures), None) for figures in zip(*map(lowest, ranked), strict=True)]
