"""Random commands. Amounts are small and keys are few, so that limits are reached and keys collide."""

from datetime import timedelta

from hypothesis import strategies as st

AMOUNT = st.integers(1, 12)
USED = st.integers(0, 16)
KEY = st.sampled_from([None, None, None, "a", "b"])
RECENT = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 5, 8])
"""Which of the account's calls, counting back from the newest."""

SPANS = [timedelta(minutes=10), timedelta(hours=1), timedelta(hours=26)]
"""Shared by holds, grants and the clock, so that things fall due at the same instant."""


SELDOM = st.sampled_from([False, False, False, True])
LABELS = {"user": st.sampled_from([None, "ann", "ann", "bob"]), "byok": SELDOM}
PRIORITY = st.sampled_from(["normal", "normal", "low"])


def command(operation, **arguments):
    return st.tuples(st.just(operation), st.fixed_dictionaries({"idempotency_key": KEY, **arguments}))


def grant(kind, **arguments):
    return command("grant", amount=AMOUNT, kind=st.just(kind), **arguments)


def budget(is_service_wide, **scope):
    terms = {
        "slot": st.integers(0, 1),
        "room": st.sampled_from([12, 5, 20, 60]),
        "window": st.sampled_from(["day", "lifetime"]),
        "include_byok": st.booleans(),
        "alert_only": SELDOM,
        "is_service_wide": st.just(is_service_wide),
    }
    return st.tuples(st.just("set_budget"), st.fixed_dictionaries(terms | scope))


TTL = st.sampled_from([int(span.total_seconds()) for span in SPANS[::-1]])

_WEIGHTS = {
    command("pause"): 1,
    command("resume"): 2,
    command("set_credit_limit", credit_limit=st.sampled_from([0, 15, "unlimited"])): 1,
    grant("promotional", expires_in=st.sampled_from([*SPANS, timedelta(days=45)]), draw_order=st.integers(0, 1)): 7,
    grant("purchased"): 1,
    grant("purchased", payment_id=st.sampled_from(["pay_1", "pay_2"])): 1,
    command("adjust", amount=st.integers(-9, 9).filter(bool)): 2,
    command("set_allowance", amount=AMOUNT, rollover_cap=st.sampled_from([5, 0, 30])): 3,
    command("end_allowance"): 1,
    command("reserve", amount=AMOUNT, ttl=TTL, priority=PRIORITY, **LABELS): 12,
    command("heartbeat", hold=RECENT, amount_so_far=st.none() | USED, grow_to=st.none() | AMOUNT): 5,
    command("settle", hold=RECENT, amount=USED): 6,
    command("settle", hold=RECENT, amount=USED, defer=st.just(True)): 4,
    command("release", hold=RECENT): 4,
    command("charge", amount=AMOUNT, priority=PRIORITY, **LABELS): 2,
    command("record", amount=USED, **LABELS): 2,
    command("refund", call=RECENT, amount=st.none() | st.integers(1, 4)): 5,
    command("correct", call=RECENT, amount=USED, estimated=st.booleans()): 4,
    command("repeat", recent=RECENT): 5,
    budget(False): 1,
    budget(False, user=st.just("ann")): 1,
    budget(False, per=st.just("user")): 1,
    budget(True): 1,
    st.tuples(st.just("delete_budget"), st.fixed_dictionaries({"recent": RECENT})): 2,
}

COMMAND = st.sampled_from([one for one, weight in _WEIGHTS.items() for _ in range(weight)]).flatmap(lambda one: one)

BUDGET = budget(False) | budget(False, user=st.just("ann")) | budget(False, per=st.just("user")) | budget(True)
RESERVE = command("reserve", amount=AMOUNT, ttl=TTL, priority=PRIORITY, **LABELS)
NEWEST = st.just(0)
ON_THE_NEWEST_HOLD = st.one_of(
    command("settle", hold=NEWEST, amount=st.sampled_from([3, 14]), defer=st.just(True)),
    command("heartbeat", hold=NEWEST, amount_so_far=USED, grow_to=USED.filter(bool)),
    command("settle", hold=NEWEST, amount=st.sampled_from([3, 14])),
    command("release", hold=NEWEST),
    command("correct", call=NEWEST, amount=USED, estimated=st.booleans()),
    command("repeat", recent=NEWEST),
)
