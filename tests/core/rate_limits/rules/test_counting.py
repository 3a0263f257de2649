"""What a call counts, and when it may go."""

from datetime import timedelta

import pytest

from tests.in_memory.rate_limits import admitted, limit
from tests.in_memory.till import DAY, HOUR, LARGE, MINUTE, SMALL, command, has, tokens
from tests.wording import naming
from tillbook import RateLimited, Usage
from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import BookStoredSettle, Settle
from tillbook.core.outbox.records import Message
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import OtherModel, Used

MS, SECOND = timedelta(milliseconds=1), timedelta(seconds=1)

in_the_row_and_in_a_counter = pytest.mark.parametrize("model", [None, SMALL])


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(10**9)


def refusal_of_all(till):
    return till.refusal(Reserve, model=(SMALL,), demand=Demand(input_tokens=10**6, max_output_tokens=0))


def left(till):
    """The tokens that are left of a limit that is partly used."""
    return refusal_of_all(till)["remaining"]


@in_the_row_and_in_a_counter
def test_n_a_minute_allows_n_at_once_and_then_one_at_the_time_that_a_refusal_names(till, model):
    limit(till, 7, model=model)
    assert admitted(till) == 7
    figures = {"measure": "requests_per_minute", "limit": 7, "remaining": 0, "resets_in_ms": 60_000}
    assert till.refusal(Reserve, amount=0, model=(SMALL,)) == {
        "code": "rate_limited",
        "message": naming("account", "7 requests a minute", *filter(None, [model]), "9 s"),
        "retry_after": 9,
        "retry_after_ms": 8572,
        **figures,
        **({"model": model} if model else {}),
    }
    bursts = []
    for pause in (8571 * MS, MS, 30 * SECOND, DAY):
        till.wait(pause)
        bursts.append(admitted(till))
    assert bursts == [0, 1, 3, 7]


def test_a_replay_counts_once_and_a_refused_call_counts_nothing(till):
    limit(till, 3)
    limit(till, 1, id="each", per="user")
    assert [till.hold(1, user="u", idempotency_key="k").replayed for _ in range(2)] == [False, True]
    assert till.refusal(Reserve, amount=10**12, user="u")["code"] == "insufficient_credit"
    assert till.refusal(Reserve, amount=1, user="u")["message"] == naming("'u'", "1 request a minute")
    assert admitted(till, byok=True) == 2


def test_a_refusal_names_the_longest_wait(till):
    limit(till, 2, 1000, 2)
    till.reserve(input=400, output=0)
    till.reserve(input=400, output=0)
    has(refusal_of_all(till), measure="tokens_per_minute", retry_after=48, remaining=200, resets_in_ms=48_000)
    has(till.refusal(Reserve, amount=1), measure="requests_per_minute", retry_after=30)
    till.wait(MINUTE)
    has(till.refusal(Reserve, amount=1), measure="concurrent", limit=2, remaining=0, retry_after_ms=1000)


@pytest.mark.parametrize(
    ("demand", "forwarding", "expected"),
    [
        ({"max_output_tokens": 50, "choices": 3}, None, 950),
        ({"max_output_tokens": 50, "measured_in_bytes": True}, None, 250),
        ({}, None, 800 + 4096),
        ({"max_output_tokens": 9000}, Forwarding(likely_input_tokens=70), 9070),
        ({}, Forwarding(likely_input_tokens=70), 70 + 4096),
        ({}, Forwarding(), 800 + 4096),
    ],
)
def test_a_hold_counts_its_likely_prompt_and_its_output_limit(till, demand, forwarding, expected):
    limit(till, tokens=100_000)
    till.do(Reserve, model=(SMALL,), demand=Demand(input_tokens=800, **demand), forwarding=forwarding)
    assert left(till) == 100_000 - expected


@in_the_row_and_in_a_counter
@pytest.mark.parametrize(
    ("used", "counted"),
    [
        (tokens(60, 10), 70),
        (tokens(300, 100), 400),
        (tokens(60, 10, other_models=(OtherModel(SMALL, Usage(input_tokens=5, output_tokens=2)),)), 77),
        (Used(amount=5), 150),
    ],
)
def test_a_settle_puts_what_was_used_in_place_of_the_estimate_once(till, model, used, counted):
    limit(till, tokens=1000, model=model)
    hold = till.reserve(input=100, output=50)
    for _ in range(2):
        till.settle(hold, used)
        assert left(till) == 1000 - counted


def test_a_hold_of_an_amount_counts_its_tokens_when_it_settles(till):
    earlier = till.hold(5, model=(SMALL,))
    limit(till, tokens=1000)
    hold = till.hold(5, model=(SMALL,))
    till.wait(SECOND)
    till.settle(earlier, tokens(1))
    till.settle(hold, tokens(999))
    assert (left(till), admitted(till)) == (0, 12)
    till.settle(till.hold(5, model=(SMALL,)), tokens(1))
    assert admitted(till) == 0


def test_a_release_gives_back_the_tokens_once_and_not_the_request(till):
    limit(till, 3, 1000)
    hold, _ = till.reserve(), till.reserve()
    for _ in range(2):
        till.do(Release, hold_id=hold.id)
    assert (left(till), admitted(till)) == (850, 1)


def test_an_estimate_that_has_drained_is_not_given_back_out_of_later_calls(till):
    limit(till, tokens=600)
    slow = till.reserve(input=300, output=0)
    till.wait(MINUTE)
    quick = till.reserve(input=500, output=0)
    till.settle(slow, tokens(1))
    assert left(till) == 100
    till.wait(10 * SECOND)
    till.settle(quick, tokens(300))
    assert left(till) == 400


def test_tokens_that_are_given_back_never_raise_the_limit(till):
    limit(till, tokens=600)
    hold = till.reserve(input=600, output=0)
    till.wait(30 * SECOND)
    till.do(Release, hold_id=hold.id)
    assert till.account.rate_use.tokens == 0


@in_the_row_and_in_a_counter
@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize(("size", "wait"), [(1500, 30), (10**6, 59 * 60)])
def test_a_call_larger_than_the_limit_waits_for_all_of_it_and_then_owes_the_rest(till, model, is_held, size, wait):
    def call(size):
        if is_held:
            return till.settle(till.reserve(input=size, output=0), tokens(size))
        return till.do(ChargeNow, used=tokens(size, model=SMALL))

    limit(till, tokens=1000, model=model)
    call(100)
    with pytest.raises(RateLimited) as refusal:
        call(size)
    assert refusal.value.retry_after == 6
    till.wait(6 * SECOND)
    call(size)
    has(till.refusal(Reserve, amount=0, model=(SMALL,)), retry_after=wait, remaining=0)


def test_a_charge_is_a_request_and_needs_no_slot(till):
    limit(till, 2, concurrent=1)
    till.hold(1)
    till.do(ChargeNow, used=Used(amount=1))
    has(till.refusal(ChargeNow, used=Used(amount=1)), measure="requests_per_minute")


@in_the_row_and_in_a_counter
def test_a_record_is_never_refused_and_counts_only_if_recent_and_only_up_to_the_limit(till, model):
    limit(till, 3, 1000, model=model)
    till.spend(tokens(500, model=SMALL), at=till.now - MINUTE)
    for _ in range(2):
        till.spend(tokens(600, 100, model=SMALL, provider_request_id="once"), at=till.now - 59 * SECOND)
    assert (left(till), admitted(till, 1)) == (300, 1)
    for _ in range(3):
        till.spend(tokens(5000, model=SMALL))
    has(refusal_of_all(till), retry_after=60)
    has(till.refusal(Reserve, amount=0, model=(SMALL,)), retry_after=20)


def test_a_record_of_an_amount_is_a_request_of_no_tokens(till):
    limit(till, 3)
    limit(till, tokens=1000, id="tokens", per="user")
    till.spend(tokens(100, model=SMALL), user="u")
    till.spend(5, user="u")
    has(till.refusal(ChargeNow, used=tokens(901, model=SMALL), user="u"), remaining=900)
    assert admitted(till) == 1


def test_a_call_that_is_one_millisecond_early_is_refused(till):
    limit(till, 1)
    till.hold(0)
    till.wait(MINUTE - MS)
    has(till.refusal(Reserve, amount=0), retry_after=1, retry_after_ms=1)


def test_a_record_does_not_lift_what_an_overrun_owes(till):
    limit(till, tokens=1000)
    till.settle(till.reserve(), tokens(3000))
    till.spend(1)
    has(till.refusal(Reserve, amount=0), retry_after=120)


def test_a_new_figure_applies_at_once_to_what_was_used(till):
    limit(till, 4, 1000)
    till.settle(till.reserve(), tokens(900))
    assert admitted(till) == 3
    limit(till, 6, 2000)
    assert (left(till), admitted(till)) == (1100, 2)
    limit(till, 2, 100)
    has(refusal_of_all(till), retry_after=60)
    has(till.refusal(Reserve, amount=0), retry_after=30)


@in_the_row_and_in_a_counter
@pytest.mark.parametrize(
    ("figures", "step", "wait"),
    [((10, None), 0, 6000), ((100, 2000), 0, 3000), ((100, 200), 0, 30_000), ((10, 2000), -20, 26_000)],
)
def test_the_wait_of_a_refusal_comes_true_after_a_new_figure_or_a_clock_that_went_back(
    till, model, figures, step, wait
):
    limit(till, 100, 1000, model=model)
    assert admitted(till, 49) == 49
    till.settle(till.reserve(), tokens(30_000))
    limit(till, *figures, model=model)
    till.wait(step * SECOND)
    call = {"model": (SMALL,), "demand": Demand(input_tokens=100, max_output_tokens=0)}
    has(till.refusal(Reserve, **call), retry_after_ms=wait, resets_in_ms=(60 - step) * 1000)
    till.wait((wait - 1) * MS)
    has(till.refusal(Reserve, **call), retry_after_ms=1)
    till.wait(MS)
    till.do(Reserve, **call)


@pytest.mark.parametrize(("named", "left_of_large"), [((), 1000), ((LARGE, SMALL), 1000), ((LARGE,), 600)])
def test_tokens_count_for_the_model_that_served_and_for_one_that_it_stood_in_for(till, named, left_of_large):
    for model in (SMALL, LARGE):
        limit(till, tokens=1000, id=model, model=model)
    limit(till, tokens=5000)
    hold = till.reserve(*named) if named else till.hold(5)
    till.settle(hold, tokens(400, model=SMALL))
    till.reserve(LARGE, input=left_of_large, output=0)
    has(till.refusal(Reserve, model=(LARGE,), demand=Demand(input_tokens=1, max_output_tokens=0)), remaining=0)
    assert left(till) == 600


def test_a_clock_that_is_behind_frees_nothing_and_one_that_was_far_ahead_blocks_nothing(till):
    limit(till, 60)
    assert admitted(till, 59) == 59
    bursts = []
    for step in (-MINUTE, MINUTE, -HOUR):
        till.wait(step)
        bursts.append(admitted(till))
    assert bursts == [1, 0, 12]


@pytest.mark.parametrize("terms", [{}, {"per": "user"}])
@pytest.mark.parametrize("ending", ["settle", "release", "expiry", "outbox", "same batch"])
def test_a_slot_is_free_once_however_its_call_ends(till, terms, ending):
    hold = till.hold(1, user="u", ttl=60)
    limit(till, concurrent=2, **terms)
    others = len([till.hold(0, user="other") for _ in range(2)]) if terms else 0
    till.do(Heartbeat, hold_id=hold.id)
    assert admitted(till, user="u") == 1
    if ending == "same batch":
        till.batch(command(Settle, hold_id=hold.id, used=Used(amount=1)), command(Reserve, amount=0, user="u"))
    elif ending == "release":
        till.do(Release, hold_id=hold.id)
    elif ending == "expiry":
        till.wait(MINUTE)
    else:
        till.settle(hold, 1, defer=ending == "outbox")
    assert admitted(till, user="u") == (ending != "same batch")
    if ending == "outbox":
        till.do(BookStoredSettle, id=till.one(Message, destination="settles").id)
    if ending != "release":
        till.settle(hold, 1)
    assert (admitted(till, user="u"), till.account.open_calls) == (0, 2 + others)
