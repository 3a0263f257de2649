import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, open_top_up, save_card
from tests.in_memory.till import DAY, has, invalid
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import SetCurrency
from tillbook.payments.operations.refills import SetAutoRefill
from tillbook.payments.operations.top_ups import OpenTopUp
from tillbook.payments.records.payments import Offer

WHOLE_FORINTS = Offer(decimals={"HUF": 0}, rate=300 * 10**10)


@pytest.mark.parametrize(
    ("terms", "fee"),
    [
        ({}, "0"),
        ({"fee_bps": 290, "fee_fixed": usd("0.30")}, "1.06"),
        ({"fee_bps": 5000}, "25"),
        ({"fee_bps": 5000, "fee_cap": usd("5.009")}, "5"),
        ({"fee_bps": 100, "fee_cap": usd(5)}, "0.26"),
        ({"fee_bps": 100, "fee_floor": usd("0.801")}, "0.81"),
    ],
)
def test_the_fee_leaves_the_whole_principal_and_is_rounded_up_within_its_cap(till, terms, fee):
    has(open_top_up(till, 25, Offer(decimals={"USD": 2}, **terms)), fee=usd(fee), local_fee=usd(fee) // 10_000)


def test_a_rail_that_moves_whole_units_rounds_up_to_them(till):
    offer = replace(WHOLE_FORINTS, fee_bps=5000, fee_cap=usd("0.505"))
    has(open_top_up(till, "1.001", offer), local_amount=30_100, local_fee=15_100, local_step=100, amount=usd("1.001"))
    has(till.do(OpenTopUp, local_amount=30_000, offer=replace(offer, fee_cap=None)), amount=usd(1), local_fee=30_000)
    wrong = invalid(naming("multiples", "1.00 HUF"), "local_amount")
    assert till.refusal(OpenTopUp, local_amount=150, offer=offer) == wrong


def test_a_top_up_is_whole_cents_within_the_rails_limits_and_in_its_currencies(till):
    offer = replace(CARDS, min_amount=usd(1), max_amount=usd(20))
    assert [open_top_up(till, dollars, offer).amount for dollars in (1, 20)] == [usd(1), usd(20)]
    for asked, refusal in [
        ({"amount": usd("0.99")}, invalid(naming("$1.00", "$20.00", "$0.99"), "amount")),
        ({"amount": usd("1.001")}, invalid("$1.001 is not a whole number of cents.", "amount")),
        ({"amount": usd(5), "currency": "JPY"}, invalid(naming("USD", "EUR", "JPY"), "currency")),
    ]:
        assert till.refusal(OpenTopUp, offer=offer, **asked) == refusal


def test_the_usual_currency_is_the_accounts_then_dollars_then_the_rails_first(till):
    till.set_rate("EUR", 0.5)
    till.do(SetCurrency, currency="EUR")
    offers = CARDS, Offer(decimals={"JPY": 0, "USD": 2}), WHOLE_FORINTS, Offer(decimals={"USDC": 6})
    assert [open_top_up(till, offer=offer).currency for offer in offers] == ["EUR", "USD", "HUF", "USDC"]


def test_money_is_taken_only_at_a_rate_of_at_most_five_days(till):
    asked, advice = {"amount": usd(10), "currency": "EUR", "offer": CARDS}, "Update the rates, or pay in USD."
    assert till.refusal(OpenTopUp, **asked) == invalid(f"The rate of EUR is not known. {advice}", "currency")
    till.set_rate("EUR", 0.5)
    till.wait(5 * DAY)
    assert till.do(OpenTopUp, **asked).local_amount == 500
    till.wait(DAY)
    stale = f"The rate of EUR is from 2026-12-25, over 5 days ago. {advice}"
    assert till.refusal(OpenTopUp, **asked) == invalid(stale, "currency")


def test_the_rate_is_loaded_for_a_rail_that_takes_no_dollars(till):
    till.set_rate("EUR", 0.5)
    euros = replace(CARDS, decimals={"EUR": 2})
    assert open_top_up(till, offer=euros).local_amount == 500
    save_card(till)
    assert till.do(SetAutoRefill, threshold=1, amount=usd(10), monthly_cap=usd(11), offer=euros).enabled
