"""What a batch must load for rate limits. A limit on a whole account needs nothing until its slots run short."""

from collections.abc import Sequence
from typing import Any

from tillbook.core.budgets.records import patterns_of, scopes_of
from tillbook.core.calls.likely_models import calls_with_models
from tillbook.core.rate_limits.records import (
    COUNTERS_ON_MODEL,
    DEFAULT_LIMITS,
    LIMITS_IN_SCOPE,
    LIMITS_ON_MODEL,
    RATE_LIMITS,
    SLOTLESS,
    slots_of,
)
from tillbook.core.rate_limits.rules.in_force import subject_of, whole_limit
from tillbook.db.records import SERVICE
from tillbook.engine import Command, LoadedAccount, Needs
from tillbook.pricing.models import is_among


def default_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the defaults, if they have changed."""
    yield DEFAULT_LIMITS(SERVICE)


def narrow_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the limits and counters of users, keys and models. This needs the calls and the price books first."""
    is_being_set = (account.id, "") in account.looked_up.keys[LIMITS_IN_SCOPE]
    has_any = account.state.narrow_limits or account.context.rate_defaults.narrow or is_being_set
    if has_any and account.context.has_locks:
        calls = calls_with_models(account, batch)
        for user, key, model in {(call.user, call.key_id, model) for call, _, models in calls for model in models}:
            for scope in scopes_of(user, key):
                yield LIMITS_ON_MODEL(account.id, scope, *patterns_of(model))
                yield COUNTERS_ON_MODEL(account.id, scope, *patterns_of(model))


def slot_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the calls under way that count in a limit which the batch could reach.

    This needs the limits to be loaded first.
    """
    if not (new_calls := [command for command in batch if command.asks_for_room]):
        return
    defaults, most_open = account.context.rate_defaults, account.state.open_calls + len(new_calls)
    if (whole := whole_limit(account.state, defaults)) and whole.concurrent and whole.concurrent < most_open:
        yield SLOTLESS(account.id)
    limits = (*account.loaded(RATE_LIMITS), *defaults.narrow)
    if near := [limit for limit in limits if limit.concurrent and limit.concurrent < most_open and limit.is_narrow]:
        for call, _, models in calls_with_models(account, new_calls, loaded=False):
            for limit in near:
                if (subject := subject_of(limit, call)) and (not limit.model or is_among(limit.model, models)):
                    yield slots_of(account.id, *subject)
