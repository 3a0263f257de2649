"""What a batch must load for rate limits. A limit on a whole account needs nothing until its slots run short."""

from collections.abc import Sequence
from typing import Any

from tillbook.core.calls.needs import loaded_calls
from tillbook.core.rate_limits.records import (
    COUNTERS_IN_SCOPE,
    DEFAULT_LIMITS,
    LIMITS_IN_SCOPE,
    RATE_LIMITS,
    SLOTS_OF_KEY,
    SLOTS_OF_USER,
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
    """Load the calls under way that count in a limit which the batch could reach.

    This needs the limits to be loaded first.
    """
    if not (new_calls := [command for command in batch if command.asks_for_room]):
        return
    defaults, most_open = account.context.rate_defaults, account.state.open_calls + len(new_calls)
    whole = whole_limit(account.state, defaults)
    kinds = {
        "user" if limit.user else "key" if limit.key else limit.per
        for limit in (*account.loaded(RATE_LIMITS), *defaults.narrow)
        if limit.concurrent and limit.concurrent < most_open
    }
    if None in kinds or (whole and whole.concurrent and whole.concurrent < most_open):
        yield TAKEN_SLOTS(account.id)
    elif kinds:
        for call, _ in (call for command in new_calls for call in command.calls(account)):
            if call.user and "user" in kinds:
                yield SLOTS_OF_USER(account.id, call.user)
            if call.key_id and "key" in kinds:
                yield SLOTS_OF_KEY(account.id, call.key_id)
