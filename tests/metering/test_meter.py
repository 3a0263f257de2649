"""Every way out of `meter` closes the hold."""

import pytest

from tests.support import MINI, chat_response, eventually
from tillbook import DuplicateRequest, InsufficientCredit, InvalidRequest, UnknownModel, usd

TERMS = {"model": MINI, "input_tokens": 10_000, "max_output_tokens": 5000}
LAST_CHUNK = {"choices": [], **chat_response()}


def chunk(text):
    return {"id": "chatcmpl-1", "model": "gpt-4o-mini", "choices": [{"delta": {"content": text}}]}


def run(ledger, body, **terms):
    """Meter a call whose provider then fails."""
    call = ledger.meter("acme", **TERMS, **terms)

    def work():
        with call:
            body(call)
            raise ConnectionError

    with pytest.raises(ConnectionError):
        work()
    assert ledger.balance("acme").held == 0
    return call


@pytest.mark.sqlite_is_enough
def test_a_whole_response_is_billed(funded):
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 100}
    with funded.meter("acme", request=request, user="u_42") as call:
        assert funded.balance("acme").held == call.hold.amount > 0
        call.settle(response=chat_response())
    assert (call.charge.amount, call.charge.user, funded.balance("acme").available) == (2100, "u_42", usd(10) - 2100)


@pytest.mark.sqlite_is_enough
def test_a_refusal_comes_before_the_call(ledger):
    with pytest.raises(InsufficientCredit), ledger.meter("acme", **TERMS):
        pytest.fail("the call was made")


@pytest.mark.sqlite_is_enough
def test_an_exception_before_anything_was_served_releases(funded):
    call = run(funded, lambda call: None)
    assert (call.charge, funded.get_hold(call.hold.id).state) == (None, "released")


@pytest.mark.sqlite_is_enough
def test_an_exception_after_a_settle_leaves_the_charge(funded):
    assert run(funded, lambda call: call.settle(response=chat_response())).charge.amount == 2100


@pytest.mark.sqlite_is_enough
def test_a_stream_is_billed_by_its_final_usage(funded):
    with funded.meter("acme", **TERMS) as call:
        for piece in (chunk("Hello"), chunk(" there"), LAST_CHUNK):
            call.feed(piece)
    assert (call.charge.amount, call.charge.estimated, call.charge.provider_request_id) == (2100, False, "chatcmpl-1")


@pytest.mark.sqlite_is_enough
def test_a_stream_that_breaks_is_billed_by_estimate(funded):
    charge = run(funded, lambda call: call.feed(chunk("x" * 400))).charge
    assert (charge.estimated, charge.usage.input_tokens, charge.usage.output_tokens) == (True, 10_000, 100)


def test_a_stream_sends_heartbeats_for_expiry_to_bill(funded, clock):
    with funded.meter("acme", **TERMS) as call:
        call.feed(chunk("x" * 400))
        eventually(lambda: funded.get_hold(call.hold.id).amount_so_far == 1560)
        clock.advance(seconds=10)
        call.feed(chunk("x" * 3600))
        clock.advance(minutes=15)
        assert funded.balance("acme").balance == usd(10) - 2100
        call.feed({"choices": [], **chat_response(completion=2000)})
    assert funded.balance("acme").balance == usd(10) - 2700


@pytest.mark.sqlite_is_enough
def test_a_settle_that_failed_is_billed_by_estimate(funded):
    with funded.meter("acme", **TERMS) as call, pytest.raises(InvalidRequest, match="no usage"):
        call.settle(response={"choices": [{"message": {"content": "x" * 400}}]})
    assert (call.charge.estimated, call.charge.amount) == (True, 1560)


@pytest.mark.sqlite_is_enough
def test_release_says_that_nothing_was_served(funded):
    with funded.meter("acme", **TERMS) as call:
        call.release()
    assert funded.balance("acme").available == usd(10)


@pytest.mark.sqlite_is_enough
def test_a_served_call_cannot_be_released(funded):
    with funded.meter("acme", **TERMS) as call:
        call.feed(LAST_CHUNK)
        with pytest.raises(InvalidRequest, match="served"):
            call.release()
    assert call.charge.amount == 2100


def test_a_silent_exit_bills_the_hold_for_review_and_warns(funded):
    with pytest.warns(RuntimeWarning, match="without settle"), funded.meter("acme", **TERMS) as call:
        pass
    assert (call.charge.amount, [review.kind for review in funded.reviews()]) == (call.hold.amount, ["never_settled"])


def test_a_call_in_progress_is_not_made_twice(funded):
    with funded.meter("acme", idempotency_key="k", **TERMS) as call:
        with pytest.raises(DuplicateRequest), funded.meter("acme", idempotency_key="k", **TERMS):
            pytest.fail("the call was made twice")
        assert call.settle(response=chat_response()).amount == 2100


@pytest.mark.sqlite_is_enough
def test_an_error_in_place_of_a_stream_is_free_and_one_after_text_is_billed(funded):
    for pieces, amount in (([], None), ([chunk("x" * 400)], 1560)):
        with funded.meter("acme", **TERMS) as call:
            for piece in (*pieces, {"error": {"message": "overloaded"}}):
                call.feed(piece)
        assert (call.charge and call.charge.amount, funded.balance("acme").held) == (amount, 0)


@pytest.mark.sqlite_is_enough
def test_a_misspelt_argument_is_refused_and_the_call_still_billed(funded):
    with funded.meter("acme", **TERMS) as call, pytest.raises(InvalidRequest, match="servce_tier"):
        call.settle(response=chat_response(), servce_tier="priority")
    assert call.charge.amount == 2100


@pytest.mark.sqlite_is_enough
def test_a_response_that_cannot_be_priced_bills_the_hold_for_review(funded):
    with pytest.raises(UnknownModel), funded.meter("acme", amount=10) as call:
        call.settle(response=chat_response(model="no-such-model"))
    assert (call.charge.amount, [review.kind for review in funded.reviews()]) == (10, ["never_settled"])


@pytest.mark.sqlite_is_enough
def test_an_answer_that_cannot_be_read_never_costs_the_amount_that_was_held(funded):
    with pytest.raises(InvalidRequest), funded.meter("acme", amount=10) as call:
        call.feed({"content": "Hello", "type": "AIMessageChunk"})
    [review] = funded.reviews()
    assert (call.charge.amount, review.kind, review.charge_id) == (0, "never_settled", call.charge.id)
    assert "nothing was billed" in review.message


@pytest.mark.sqlite_is_enough
def test_a_call_is_entered_once(funded):
    call = run(funded, lambda call: None)
    with pytest.raises(InvalidRequest), call:
        pytest.fail("the call was made twice")
