"""Each cell of the table of a hold's life, and what a hold freezes."""

import pytest

from tests.support import MINI, chat_response, journal, standing
from tillbook import BudgetExceeded, HoldClosed, InsufficientCredit, Ledger, NotFound, Usage, usd


@pytest.fixture
def hold(funded):
    return funded.reserve("acme", amount=usd(2), idempotency_key="call")


@pytest.fixture
def expired(funded, hold, clock):
    """Billed $0.40 by its expiry."""
    funded.heartbeat(hold.id, amount_so_far=usd("0.40"))
    clock.advance(minutes=15)
    return hold


def reserve_again(ledger):
    return ledger.reserve("acme", amount=usd(2), idempotency_key="call")


@pytest.mark.sqlite_is_enough
def test_open_settle_bills_the_cost_and_frees_the_hold(funded, hold):
    assert standing(funded) == (usd(10), usd(2))
    charge = funded.settle(hold.id, amount=usd("1.50"))
    assert (charge.amount, charge.status, funded.get_hold(hold.id).state) == (usd("1.50"), "booked", "settled")
    assert standing(funded) == (usd("8.50"), 0)


def test_open_release_moves_no_money(funded, hold):
    assert funded.release(hold.id).state == "released"
    assert (standing(funded), list(funded.holds("acme"))) == ((usd(10), 0), [])


@pytest.mark.sqlite_is_enough
def test_open_reserve_again_is_the_same_hold(funded, hold):
    again = reserve_again(funded)
    assert (again.id, again.replayed, standing(funded)) == (hold.id, True, (usd(10), usd(2)))


@pytest.mark.sqlite_is_enough
def test_settled_settle_is_the_same_charge_or_a_refusal(funded, hold):
    first, again = (funded.settle(hold.id, amount=usd(1)) for _ in range(2))
    assert (again.id, first.replayed, again.replayed) == (first.id, False, True)
    with pytest.raises(HoldClosed) as refusal:
        funded.settle(hold.id, amount=usd(2))
    assert (refusal.value.state, standing(funded)) == ("settled", (usd(9), 0))


@pytest.mark.sqlite_is_enough
def test_settled_release_moves_nothing_and_raises_one_review_item(funded, hold):
    funded.settle(hold.id, amount=usd(1))
    assert [funded.release(hold.id).state for _ in range(2)] == ["settled", "settled"]
    assert ([review.kind for review in funded.reviews()], standing(funded)) == (["release_after_charge"], (usd(9), 0))


@pytest.mark.sqlite_is_enough
def test_settled_reserve_again_is_refused(funded, hold):
    funded.settle(hold.id, amount=usd(1))
    with pytest.raises(HoldClosed):
        reserve_again(funded)


def test_released_settle_is_kept_for_one_command_to_book(funded, hold):
    funded.release(hold.id)
    with pytest.raises(HoldClosed, match="review book"):
        funded.settle(hold.id, amount=usd(1))
    [review] = funded.reviews()
    assert (review.kind, review.unbooked.amount, standing(funded)) == ("settle_after_release", usd(1), (usd(10), 0))

    assert [funded.resolve_review(review.id, book=True).replayed for _ in range(2)] == [False, True]
    assert (standing(funded), list(funded.reviews())) == ((usd(9), 0), [])


@pytest.mark.sqlite_is_enough
def test_released_release_is_the_same_answer(funded, hold):
    first, again = funded.release(hold.id), funded.release(hold.id)
    assert (again.state, again.closed_at, again.replayed) == ("released", first.closed_at, True)


@pytest.mark.sqlite_is_enough
def test_released_reserve_again_is_a_new_attempt_and_is_billed(funded, hold):
    funded.release(hold.id)
    retry = reserve_again(funded)
    assert (retry.id != hold.id, retry.replayed, reserve_again(funded).id) == (True, False, retry.id)
    funded.settle(retry.id, amount=usd(1))
    assert standing(funded) == (usd(9), 0)


@pytest.mark.sqlite_is_enough
def test_expiry_bills_the_last_heartbeat_as_an_estimate(funded, expired):
    assert (funded.get_hold(expired.id).state, standing(funded)) == ("expired", (usd("9.60"), 0))
    assert funded.get_charge(expired.id).estimated


@pytest.mark.sqlite_is_enough
def test_expired_settle_bills_the_cost_less_what_expiry_billed(funded, expired):
    charge = funded.settle(expired.id, amount=usd(1))
    assert (charge.amount, charge.estimated, funded.get_hold(expired.id).state) == (usd(1), False, "settled")
    assert journal(funded)[1:] == [("charge", -usd("0.40")), ("adjustment", -usd("0.60"))]


@pytest.mark.sqlite_is_enough
def test_expired_release_bills_zero(funded, expired):
    assert (funded.release(expired.id).state, standing(funded)) == ("released", (usd(10), 0))


@pytest.mark.sqlite_is_enough
def test_expired_reserve_again_is_refused_if_it_billed(funded, expired):
    with pytest.raises(HoldClosed):
        reserve_again(funded)


@pytest.mark.sqlite_is_enough
def test_expired_reserve_again_is_a_new_attempt_if_it_did_not(funded, hold, clock):
    clock.advance(minutes=15)
    assert (reserve_again(funded).id != hold.id, standing(funded)) == (True, (usd(10), usd(2)))


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("state", ["settled", "released", "expired"])
def test_only_an_open_hold_takes_heartbeats(funded, hold, clock, state):
    if state == "settled":
        funded.settle(hold.id, amount=1)
    elif state == "released":
        funded.release(hold.id)
    clock.advance(minutes=15)
    with pytest.raises(HoldClosed) as refusal:
        funded.heartbeat(hold.id, amount_so_far=1)
    assert refusal.value.state == state


@pytest.mark.sqlite_is_enough
def test_a_heartbeat_keeps_a_hold_alive_and_its_usage_only_rises(funded, clock):
    hold = funded.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=5000, ttl=60)
    for output_tokens in (1000, 10):
        clock.advance(seconds=59)
        beat = funded.heartbeat(hold.id, usage_so_far=Usage(input_tokens=10_000, output_tokens=output_tokens))
    assert (beat.state, beat.amount_so_far) == ("open", 2100)
    clock.advance(seconds=60)
    funded.run_due()
    assert funded.get_charge(hold.id).usage.output_tokens == 1000


@pytest.mark.sqlite_is_enough
def test_growth_is_admitted_like_a_new_hold_and_its_refusal_keeps_the_usage(funded, hold):
    assert funded.heartbeat(hold.id, grow_to=usd(10)).amount == usd(10)
    beat = funded.heartbeat(hold.id, amount_so_far=usd(9), grow_to=usd(11))
    assert (beat.grow_refused, beat.amount, beat.amount_so_far) == ("insufficient_credit", usd(10), usd(9))


@pytest.mark.sqlite_is_enough
def test_a_hold_past_its_time_blocks_nothing_without_background_work(funded, clock):
    funded.reserve("acme", amount=usd(10))
    clock.advance(minutes=15)
    assert funded.reserve("acme", amount=usd(10)).state == "open"


@pytest.mark.sqlite_is_enough
def test_an_overrun_is_billed_in_full_and_its_debt_refuses_new_holds(funded, hold):
    funded.settle(hold.id, amount=usd(12))
    assert funded.balance("acme").available == -usd(2)
    with pytest.raises(InsufficientCredit):
        funded.reserve("acme", amount=1)
    funded.grant("acme", usd(5), reason="top-up")
    assert (funded.balance("acme").debt, [grant.remaining for grant in funded.grants("acme")]) == (0, [usd(3)])


@pytest.mark.parametrize("config", [{"pricing": {"overrun": "absorb"}}])
def test_with_absorb_the_customer_pays_at_most_the_hold(funded, hold):
    charge = funded.settle(hold.id, amount=usd(3))
    assert (charge.amount, charge.absorbed, standing(funded)) == (usd(2), usd(1), (usd(8), 0))


@pytest.mark.sqlite_is_enough
def test_fit_lowers_the_output_limit_to_what_is_affordable(ledger):
    ledger.grant("acme", 2100, reason="trial")
    terms = {"model": MINI, "input_tokens": 10_000, "max_output_tokens": 16_000}
    with pytest.raises(InsufficientCredit, match="lower the output limit to 1,000") as refusal:
        ledger.reserve("acme", **terms)
    hold = ledger.reserve("acme", fit=True, **terms)
    assert (refusal.value.max_output_tokens, hold.max_output_tokens, hold.amount) == (1000, 1000, 2100)
    with pytest.raises(InsufficientCredit):
        ledger.reserve("acme", fit=True, **terms)


def test_a_hold_freezes_its_terms(funded, url, clock):
    terms = {"model": MINI, "input_tokens": 10_000, "max_output_tokens": 1000}
    before = funded.reserve("acme", **terms)
    Ledger(url, config={"pricing": {"markup_bps": 10_000}}, clock=clock, background=False).close()
    after = funded.reserve("acme", **terms)
    assert [funded.settle(hold.id, response=chat_response()).amount for hold in (before, after)] == [2100, 4200]


@pytest.mark.sqlite_is_enough
def test_purging_a_closed_hold_loses_nothing_permanent(funded, hold, clock):
    charge = funded.settle(hold.id, amount=usd(1))
    clock.advance(days=31)
    funded.run_due()
    with pytest.raises(NotFound):
        funded.get_hold(hold.id)
    assert funded.settle(hold.id, amount=usd(1)).replayed
    with pytest.raises(HoldClosed):
        reserve_again(funded)
    assert funded.refund(charge.id, reason="goodwill").balance_after == usd(10)


@pytest.mark.sqlite_is_enough
def test_a_fit_that_only_open_holds_prevent_is_worth_a_retry(ledger):
    ledger.grant("acme", 2100, reason="trial")
    ledger.reserve("acme", amount=1000)
    with pytest.raises(InsufficientCredit) as refusal:
        ledger.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=16_000, fit=True)
    assert (refusal.value.required, refusal.value.retryable) == (1501, True)


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("config", [{"pricing": {"models": {"local/free": {"input_mtok": "0"}}}}])
def test_a_free_model_keeps_its_output_limit_in_debt(ledger):
    ledger.record("acme", amount=5)
    assert ledger.reserve("acme", model="local/free", input_tokens=1, fit=True).max_output_tokens == 4096


@pytest.mark.parametrize("limit", ["credit", "budget", "service"])
def test_calls_of_unknown_size_run_one_at_a_time_where_their_ceilings_do_not_fit(ledger, limit):
    ledger.set_credit_limit("acme", usd("0.025") if limit == "credit" else "unlimited")
    if limit == "budget":
        ledger.set_budget("each", account="acme", limit=usd("0.025"), window="day", per="user")
    if limit == "service":
        ledger.set_budget("all", limit=usd("0.025"), window="day")
    file = {"type": "input_file", "file_url": "https://example.com/a.pdf"}
    terms = {"model": MINI, "request": {"input": [{"role": "user", "content": [file]}], "max_output_tokens": 100}}
    first = ledger.reserve("acme", user="ann", **terms)
    assert (first.amount // 100, first.ceiling) == (75, 128_000 * 15 // 100 + 60)
    with pytest.raises((InsufficientCredit, BudgetExceeded), match="set aside") as refusal:
        ledger.reserve("acme", user="ann", **terms)
    assert refusal.value.retryable
    ledger.release(first.id)
    assert ledger.reserve("acme", user="ann", **terms).ceiling == first.ceiling
