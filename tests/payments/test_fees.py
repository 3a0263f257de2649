"""What a top-up costs, by a rail's settings."""

import pytest

from tests.payments.rails.stand_ins.stripe import StripeStandIn
from tests.payments.reporting import on_sqlite, set_rates
from tests.support import journal
from tillbook import InvalidRequest, usd

pytestmark = on_sqlite

CARD = {"fee_bps": 290, "fee_fixed": "0.30"}
ACH = {"fee_bps": 80, "fee_cap": "5"}


@pytest.fixture(scope="module")
def stripe():
    with StripeStandIn().running() as running:
        yield running


@pytest.fixture
def config(stripe, settings):
    return {"rails": {"stripe": stripe.settings() | settings}}


def top_up(ledger, amount=None, **terms):
    return ledger.top_up("acme", amount, return_url="https://shop.example/back", **terms)


@pytest.mark.parametrize(
    ("settings", "principal", "fee"),
    [
        ({}, "25", "0"),
        (CARD, "25", "1.06"),
        (CARD, "9.41", "0.59"),  # 9.71 is exactly 97.1% of 10.00, so nothing is rounded up.
        (ACH, "25", "0.21"),
        (ACH, "1000", "5"),
        (ACH | {"fee_floor": "0.80"}, "25", "0.80"),
    ],
)
def test_the_fee_is_grossed_up_and_only_the_principal_is_credited(ledger, stripe, principal, fee):
    opened = top_up(ledger, usd(principal))
    assert (opened.fee, opened.local_total * 10_000) == (usd(fee), usd(principal) + usd(fee))
    stripe.pay(opened)
    ledger.check_top_up(opened.id)
    assert journal(ledger) == [("grant", usd(principal))]


@pytest.mark.parametrize("settings", [CARD])
def test_a_fee_in_yen_is_whole_yen(ledger, clock, tmp_path):
    set_rates(ledger, tmp_path, clock(), JPY="150")
    opened = top_up(ledger, currency="jpy", local_amount=3000)
    # (3,000 + 45) / 0.971 is 3,135.9.
    assert (opened.amount, opened.local_fee, opened.fee) == (usd(20), 136, usd("0.906666"))


@pytest.mark.parametrize("settings", [CARD | {"min_amount": "5", "max_amount": "100"}])
def test_the_limits_are_on_the_principal_which_is_whole_cents(ledger):
    for refused, cause in [("4.99", r"\$5.00 to \$100.00"), ("100.01", r"\$5.00 to \$100.00"), ("5.001", "cents")]:
        with pytest.raises(InvalidRequest, match=cause):
            top_up(ledger, usd(refused))
    top_up(ledger, usd(5))
    top_up(ledger, usd(100))
    assert sorted(opened.amount for opened in ledger.top_ups("acme")) == [usd(5), usd(100)]
