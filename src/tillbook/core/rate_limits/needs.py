"""What a batch must load for rate limits. A limit on a whole account needs nothing until its slots run short."""

from collections.abc import Sequence
from typing import Any

from tillbook.core.calls.needs import loaded_calls
from tillbook.core.rate_limits.records import (
    COUNTERS_IN_SCOPE,
    DEFAULT_LIMITS,
    LIMITS_IN_SCOPE,
    RATE_LIMITS,
    TAKEN_SLOTS,
    scopes_of,
)
from tillbook.core.rate_limits.rules.in_force import whole_limit
from tillbook.db.records import SERVICE
from tillbook.engine import Command, LoadedAccount, Needs


def default_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the defaults, if they have changed."""
    yield DEFAULT_LIMITS(SERVICE)


def narrow_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the limits and counters of users, keys and models. This needs the batch's calls to be loaded first."""
    is_being_set = (account.id, "") in account.looked_up.keys[LIMITS_IN_SCOPE]
    has_any = account.state.narrow_limits or account.context.rate_defaults.narrow or is_being_set
    if has_any and account.context.has_locks:
        calls = loaded_calls(account) + [call for command in batch for call in command.calls(account)]
        for scope in {scope for call, _ in calls for scope in scopes_of(call.user, call.key_id)}:
            yield LIMITS_IN_SCOPE(account.id, scope)
            yield COUNTERS_IN_SCOPE(account.id, scope)


def slot_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the calls under way, if the batch could reach a limit on them. This needs the limits to be loaded first."""
    defaults = account.context.rate_defaults
    whole = whole_limit(account.state, defaults)
    limits: list[Any] = [*([whole] if whole else ()), *account.loaded(RATE_LIMITS), *defaults.narrow]
    if figures := [limit.concurrent for limit in limits if limit.concurrent]:
        new_calls = sum(command.asks_for_room for command in batch)
        if new_calls and account.state.open_calls + new_calls > min(figures):
            yield TAKEN_SLOTS(account.id)
