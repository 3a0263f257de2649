"""Settles that wait in the outbox, and the events that go through it."""

import pytest

from tests.support import MINI, chat_response, events, poison_entries, standing
from tillbook import HoldClosed, InvalidRequest, usd


@pytest.fixture
def hold(funded):
    """Its settle of $1 waits in the outbox."""
    hold = funded.reserve("acme", amount=usd(2), idempotency_key="call")
    charge = funded.settle(hold.id, amount=usd(1), defer=True, idempotency_key="poison")
    assert (charge.id, charge.amount, charge.status) == (hold.charge_id, usd(1), "pending")
    return hold


@pytest.fixture
def dead(funded, hold, url, clock):
    with poison_entries(url, "idempotency_key"):
        for _ in range(8):
            assert next(funded.outbox()).state == "pending"
            funded.run_due()
            clock.advance(hours=6)
    [row] = funded.outbox(state="dead")
    return row


def test_a_stored_settle_is_booked_once(funded, hold):
    assert (standing(funded), funded.get_charge(hold.id).status) == ((usd(10), usd(2)), "pending")
    for key in ("poison", None):
        again = funded.settle(hold.id, amount=usd(1), defer=True, idempotency_key=key)
        assert (again.status, again.replayed) == ("pending", True)
    funded.run_due()
    funded.run_due()
    assert (standing(funded), funded.get_charge(hold.id).status, list(funded.outbox())) == ((usd(9), 0), "booked", [])
    assert funded.settle(hold.id, amount=usd(1), defer=True).status == "booked"


@pytest.mark.sqlite_is_enough
def test_repeating_a_stored_settle_books_it(funded, hold):
    assert funded.settle(hold.id, amount=usd(1)).status == "booked"
    assert (standing(funded), list(funded.outbox())) == ((usd(9), 0), [])


@pytest.mark.sqlite_is_enough
def test_a_stored_settle_wins_against_all_that_come_after_it(funded, hold, clock):
    for late in (
        lambda: funded.settle(hold.id, amount=5),
        lambda: funded.settle(hold.id, amount=5, defer=True),
        lambda: funded.heartbeat(hold.id),
        lambda: funded.reserve("acme", amount=usd(2), idempotency_key="call"),
    ):
        with pytest.raises(HoldClosed):
            late()
    funded.release(hold.id)
    clock.advance(days=40)
    assert (standing(funded), [review.kind for review in funded.reviews()]) == (
        (usd(10), usd(2)),
        ["release_after_charge"],
    )
    funded.run_due()
    assert standing(funded) == (usd(9), 0)


@pytest.mark.sqlite_is_enough
def test_a_release_wins_against_a_later_stored_settle(funded):
    hold = funded.release(funded.reserve("acme", amount=5).id)
    with pytest.raises(HoldClosed):
        funded.settle(hold.id, amount=5, defer=True)
    assert [review.unbooked.amount for review in funded.reviews()] == [5]


def test_a_stored_settle_of_an_expired_hold_bills_the_difference(funded, clock):
    funded.set_budget("cap", limit=usd(1), window="day", account="acme")
    hold = funded.reserve("acme", model=MINI, input_tokens=10_000)
    funded.heartbeat(hold.id, amount_so_far=100)
    clock.advance(hours=1)
    assert funded.get_charge(hold.id).amount == 100
    funded.settle(hold.id, response=chat_response(), defer=True)
    funded.run_due()
    assert (standing(funded), funded.get_budget("cap").spent) == ((usd(10) - 2100, 0), 2100)


def test_a_dead_settle_keeps_its_hold_and_calls_for_a_person(funded, dead):
    [review] = funded.reviews()
    assert (dead.attempts, "rejected" in dead.error, standing(funded)) == (8, True, (usd(10), usd(2)))
    assert (review.kind, review.message_id, [kind for kind, _ in events(funded)]) == (
        "dead_settle",
        dead.id,
        ["outbox.dead"],
    )
    for wrong in (lambda: funded.resolve_review(review.id), lambda: funded.resolve_outbox(dead.id, "drop")):
        with pytest.raises(InvalidRequest):
            wrong()


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(("action", "balance"), [("charge", usd(9)), ("release", usd(10)), ("retry", usd(9))])
def test_one_command_ends_a_dead_settle(funded, dead, action, balance):
    if action == "retry":
        funded.retry_outbox(dead.id)
        funded.run_due()
    else:
        funded.resolve_outbox(dead.id, action)
    assert (standing(funded), list(funded.reviews()), list(funded.outbox(state="dead"))) == ((balance, 0), [], [])
    with pytest.raises(InvalidRequest, match="done already"):
        funded.resolve_outbox(dead.id, "charge")


@pytest.mark.sqlite_is_enough
def test_low_balance_and_debt_are_announced_as_they_are_crossed(funded, clock):
    funded.set_low_balance("acme", usd(5))
    for amount in (usd(5), 1, 1, usd(6), 1):
        funded.record("acme", amount=amount)
        clock.advance(seconds=1)
    assert [(kind, data["balance"]) for kind, data in events(funded)] == [
        ("balance.low", usd(5) - 1),
        ("balance.debt", -usd(1) - 2),
    ]


@pytest.mark.sqlite_is_enough
def test_review_items_are_announced_once_and_listed_oldest_first(funded, clock):
    holds = [funded.reserve("acme", amount=1) for _ in range(6)]
    for hold in holds:
        funded.settle(hold.id, amount=1)
        funded.release(hold.id)
        funded.release(hold.id)
        clock.advance(seconds=1)
    assert [review.charge_id for review in funded.reviews()] == [hold.charge_id for hold in holds]
    assert [data["charge"] for _, data in events(funded)] == [hold.charge_id for hold in holds]
