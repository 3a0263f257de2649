"""Counting calls against their limits. Use drains evenly, so a limit of 60 a minute frees one every second."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from tillbook.core.budgets.records import scopes_of
from tillbook.core.calls.records.calls import HOLDS, LONGEST_TTL, Charge, Hold, HoldState
from tillbook.core.rate_limits.records import RATE_COUNTERS, SLOTLESS, RateCounter, Use, slots_of
from tillbook.core.rate_limits.rules.in_force import Limit, limits_on, may_be_limited
from tillbook.core.rate_limits.words import figure
from tillbook.db.records import EPOCH
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import RateLimited
from tillbook.money.amounts import divide_up

MINUTE = 60_000
LONGEST_DEBT = timedelta(hours=1)
"""However far a call overran its estimate, its tokens have drained after this long."""

_MILLISECOND = timedelta(milliseconds=1)
_MOST_OWED = LONGEST_DEBT // _MILLISECOND
_WAIT_FOR_A_SLOT = 1000
"""The milliseconds to suggest, since nobody knows when a call will end."""


def start_call(account: LoadedAccount, limits: Sequence[Limit], tokens: int, *, takes_slot: bool) -> None:
    """Count a new call, or refuse it with the longest wait that any limit asks for.

    An estimate above a limit counts as the whole limit, so such a call runs once that is unused.
    """
    refusals: list[RateLimited] = []
    for limit in limits:
        if limit.requests_per_minute or limit.tokens_per_minute:
            use = _use_now(account, limit)
            requests = use.requests + MINUTE * bool(use.requests_per_minute)
            held = use.tokens + MINUTE * min(tokens, use.tokens_per_minute)
            if requests > MINUTE * use.requests_per_minute or held > MINUTE * use.tokens_per_minute:
                refusals += _shortages(limit, use, requests, held, account.context.now)
            _keep(account, limit, use, requests, held)
        if takes_slot and limit.concurrent and _is_full(account, limit, limit.concurrent):
            refusals.append(_refusal(limit, "concurrent", _WAIT_FOR_A_SLOT, remaining=0))
    if refusals:
        raise max(refusals, key=lambda refusal: refusal.retry_after_ms)


def end_call(account: LoadedAccount, hold: Hold, call: Charge | None) -> None:
    """Put what a call used in place of its estimate. A release used nothing, and a bare amount leaves the estimate.

    The estimate counted for every model that the hold named, and the use counts for the one that served.
    """
    if not may_be_limited(account):
        return
    if hold.state is HoldState.RELEASED or (call.usage is None if call else hold.tokens is None):
        return
    served = (call.model, call.requested_model) if call else ()
    for limit in limits_on(account, hold, (*hold.models, *served)):
        if rate := limit.tokens_per_minute:
            use = _use_now(account, limit)
            used = tokens_of(call) if call and limit.covers(served) else 0
            more = used - (min(hold.tokens or 0, rate) if limit.covers(hold.models) else 0)
            # An estimate that has drained cannot be given back, because what is counted now is other calls'.
            if more > 0 or use.tokens_since <= _milliseconds(hold.placed_at):
                _keep(account, limit, use, use.requests, min(max(0, use.tokens + MINUTE * more), _MOST_OWED * rate))


def count_charge(account: LoadedAccount, call: Charge) -> None:
    """Count a call that has no hold, or refuse it."""
    if limits := limits_on(account, call, [call.model, call.requested_model]):
        start_call(account, limits, tokens := tokens_of(call), takes_slot=False)
        for limit in limits:
            if (rate := limit.tokens_per_minute) and tokens > rate:
                use = _use_now(account, limit)
                _keep(account, limit, use, use.requests, min(MINUTE * tokens, _MOST_OWED * rate))


def count_record(account: LoadedAccount, call: Charge) -> None:
    """Count usage of the last minute. It takes at most what a limit has left, so an import blocks no one for long."""
    if account.context.now - call.occurred_at >= MINUTE * _MILLISECOND:
        return
    for limit in limits_on(account, call, [call.model, call.requested_model]):
        if limit.requests_per_minute or limit.tokens_per_minute:
            use = _use_now(account, limit)
            requests = min(use.requests + MINUTE, MINUTE * use.requests_per_minute)
            tokens = min(use.tokens + MINUTE * tokens_of(call), MINUTE * use.tokens_per_minute)
            _keep(account, limit, use, requests, max(use.tokens, tokens))


def tokens_of(call: Charge) -> int:
    tokens = call.usage.input_tokens + call.usage.output_tokens if call.usage else 0
    for other in call.other_models or ():
        tokens += other.usage.input_tokens + other.usage.output_tokens
    return tokens


def _use_now(account: LoadedAccount, limit: Limit) -> Use:
    """Return a limit's use, less what has drained.

    A new figure applies from the last counted call, as a refusal stores nothing and its wait must still come true.
    """
    if limit.is_narrow:
        counter = account[RATE_COUNTERS].records.get(_counter_key(limit))  # `limits_on` checks that it is loaded.
        use = counter.recent if counter else None
    else:
        use = account.state.rate_use
    now = _milliseconds(account.context.now)
    request_rate, token_rate = limit.requests_per_minute or 0, limit.tokens_per_minute or 0
    if use is None or use.at > now + MINUTE:  # A clock that was far ahead must not block calls until its time comes.
        return Use(now, 0, request_rate, 0, token_rate, now)
    elapsed = max(0, now - use.at)
    requests = max(0, min(use.requests, MINUTE * request_rate) - elapsed * request_rate)
    tokens = use.tokens if token_rate == use.tokens_per_minute else min(use.tokens, MINUTE * token_rate)
    tokens = max(0, tokens - elapsed * token_rate)
    return Use(use.at + elapsed, requests, request_rate, tokens, token_rate, use.tokens_since if tokens else now)


def _keep(account: LoadedAccount, limit: Limit, use: Use, requests: int, tokens: int) -> None:
    use = Use(use.at, requests, use.requests_per_minute, tokens, use.tokens_per_minute, use.tokens_since)
    if limit.is_narrow:
        account.put(RateCounter(account.id, *_counter_key(limit), use, account.context.now))
    else:
        account.state.rate_use = use


def _counter_key(limit: Limit) -> tuple[str, str]:
    return scopes_of(limit.user, limit.key)[0], limit.model or ""


def _is_full(account: LoadedAccount, limit: Limit, most: int) -> bool:
    """Say whether all slots are taken. They are counted from the open holds, so none can leak."""
    if account.state.open_calls < most:
        return False
    need = lookup, key = slots_of(account.id, limit.user, limit.key, limit.model)
    if account.as_loaded.open_calls and key not in account.looked_up.keys[lookup]:
        raise account.load_more(lambda _: need)
    holds, deleted = account[HOLDS].records, account.looked_up.absent
    stored = [call for call in account.loaded(lookup.table) if call.id not in holds and call.id not in deleted]
    open_calls = [hold for hold in holds.values() if hold.state is HoldState.OPEN and not hold.admits_until]
    under_way = [hold for hold in open_calls if not hold.settling and hold.ttl <= LONGEST_TTL]
    if lookup is SLOTLESS:
        return most <= account.state.open_calls - len(stored) - (len(open_calls) - len(under_way))
    return most <= sum(
        limit.covers((call.model, *(call.alternatives or ())))
        for call in (*stored, *under_way)
        if limit.user in (None, call.user) and limit.key in (None, call.key_id)
    )


def _shortages(limit: Limit, use: Use, requests: int, tokens: int, now: datetime) -> Iterator[RateLimited]:
    lag = use.at - _milliseconds(now)  # Nothing drains while this clock is behind the one that counted last.
    for measure, before, after in (
        ("requests_per_minute", use.requests, requests),
        ("tokens_per_minute", use.tokens, tokens),
    ):
        rate = getattr(use, measure)
        if (lack := after - MINUTE * rate) > 0:
            remaining = max(0, rate - divide_up(before, MINUTE))
            wait, reset = lag + divide_up(lack, rate), lag + divide_up(before, rate)
            yield _refusal(limit, measure, wait, remaining, resets_in_ms=reset)


def _refusal(limit: Limit, measure: str, wait: int, remaining: int, **figures: int) -> RateLimited:
    most, seconds = getattr(limit, measure), divide_up(wait, 1000)
    who = f"User {limit.user!r}" if limit.user else "This key" if limit.key else "This account"
    what = figure(measure, most) + (f" on {limit.model}" if limit.model else "")
    return RateLimited(
        f"{who} is at its limit of {what}. Retry in {seconds} s.",
        measure=measure,
        limit=most,
        remaining=remaining,
        retry_after=seconds,
        retry_after_ms=wait,
        **figures,
        **{name: value for name in ("user", "key", "model") if (value := getattr(limit, name))},
    )


def _milliseconds(at: datetime) -> int:
    return (at - EPOCH) // _MILLISECOND
