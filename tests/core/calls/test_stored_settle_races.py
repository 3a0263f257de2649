"""A settle on its way into the outbox, against another process that ends the same hold."""

from collections import Counter
from contextlib import ExitStack

import pytest

from tests.processes import python
from tillbook import usd

HOLDS = 60

RACER = """
    import sys
    from datetime import datetime
    from tillbook import HoldClosed, Ledger

    url, now, action = sys.argv[1:]
    with Ledger(url, clock=lambda: datetime.fromisoformat(now), background=False) as ledger:
        for hold in map(str.strip, sys.stdin):
            try:
                if action == "settle":
                    print(ledger.settle(hold, amount=7, defer=True).status)
                else:
                    print((ledger.release if action == "release" else ledger.get_hold)(hold).state)
            except HoldClosed:
                print("refused")
"""


@pytest.fixture
def url(new_postgres_url):
    return new_postgres_url()


def race(ledger, url, rival, settled_at, rival_at):
    """Answers with each hold, what its settle was told, and the state that the rival left it in."""
    holds = []
    for account in map(str, range(HOLDS)):
        ledger.create_account(account, credit_limit=usd(1))
        ledger.set_budget(account, limit=100, window="day", account=account)
        holds.append(ledger.heartbeat(ledger.reserve(account, amount=9).id, amount_so_far=2))
    outcomes = []
    with ExitStack() as stack:
        racers = [stack.enter_context(python(RACER, url, *own)) for own in ((settled_at, "settle"), (rival_at, rival))]
        for n, hold in enumerate(holds):
            for racer in racers if n % 2 else racers[::-1]:
                print(hold.id, file=racer.stdin, flush=True)
            outcomes.append((hold, *(racer.stdout.readline().strip() for racer in racers)))
    assert ledger.audit().problems == []
    ledger.run_due()
    return outcomes


def test_of_a_stored_settle_and_a_release_exactly_one_wins(ledger, url, clock):
    outcomes = race(ledger, url, "release", clock.now, clock.now)
    reviews = Counter((review.account, review.kind) for review in ledger.reviews())
    for hold, *answers in outcomes:
        balance = ledger.balance(hold.account)
        if answers == ["pending", "open"]:
            assert (balance.balance, balance.held, reviews[hold.account, "release_after_charge"]) == (-7, 0, 1)
        else:
            assert answers == ["refused", "released"]
            assert (balance.balance, balance.held, reviews[hold.account, "settle_after_release"]) == (0, 0, 1)
    assert reviews.total() == HOLDS


def test_a_stored_settle_either_prevents_an_expiry_or_replaces_its_estimate(ledger, url, clock):
    for hold, answer, state in race(ledger, url, "expire", clock.now, clock.after(hours=1)):
        billed = [entry.amount for entry in ledger.entries(hold.account)]
        assert (answer, billed) == ("pending", {"open": [-7], "expired": [-2, -5]}[state])
        assert (ledger.get_hold(hold.id).state, ledger.get_budget(hold.account).spent) == ("settled", 7)
