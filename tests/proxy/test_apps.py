"""Calls with a key that is bound to an app. Its markup is 50%, so the local model's output costs 150 µ$ a token."""

import pytest

from tests.proxy.apis import LOCAL
from tests.proxy.test_limits import MANY, SLICED
from tests.proxy.till import read_until
from tillbook import usd


@pytest.fixture
def app_user(till_with):
    def app_user(credit, **settings):
        till = till_with(credit="0", **settings)
        ledger, app = till.ledger, f"app of {till.account}"
        ledger.grant(till.account, usd(credit), reason="paid", kind="purchased")
        owner = ledger.set_listing(app, owner=ledger.create_account(f"owner of {app}").id, markup_bps=5000).owner
        till.key = ledger.create_key(till.account, app=app).secret
        return till, lambda: ledger.earnings(owner).maturing

    return app_user


@pytest.mark.parametrize(
    ("stream", "proxy"), [(False, {}), (True, {}), (True, SLICED)], ids=["whole", "stream", "sliced"]
)
def test_a_call_carries_the_markup_and_earns(app_user, provider, stream, proxy):
    """20 tokens in and 500 out cost 50,020. The markup is 25,010, and the owner gets 70% of it."""
    till, earned = app_user("1", proxy=proxy)
    provider.will(words=["word"] * 500)
    assert till.post(LOCAL, stream=stream, max_tokens=1000).status_code == 200
    assert (till.charge().cost, till.charge().amount, earned()) == (50_020, 75_030, 17_507)


def test_a_sliced_hold_grows_by_the_markup_that_it_began_with(app_user, provider):
    till, earned = app_user("1", proxy=SLICED)
    gate = provider.will_pause(after=1, words=["word"] * 500)
    with till.stream(LOCAL, max_tokens=100_000) as answer:
        read_until(pieces := answer.iter_raw(), "word")
        [hold] = till.holds()
        till.ledger.end_listing(hold.app)
        gate.set()
        b"".join(pieces)
    charge = till.charge()
    assert (hold.amount // 1000, charge.held // 1000, charge.amount, earned()) == (15, 90, 75_030, 17_507)


def test_a_sliced_stream_stops_before_the_markup_overdraws(app_user, provider):
    till, earned = app_user("0.04", proxy=SLICED)
    provider.will(words=MANY)
    assert "insufficient_credit" in till.post(LOCAL, stream=True, max_tokens=100_000).text
    assert earned() == till.charge().amount * 7 // 30 > 0
    assert till.balance() >= 0
