"""The price of a refill and the month's count, at 100 yen to the dollar."""

import pytest
from msgspec.structs import replace

from tests.wording import naming
from tillbook import InvalidRequest, usd
from tillbook.core.accounts.records import AutoRefill, Charged
from tillbook.payments.records.payments import Offer, Priced
from tillbook.payments.rules.refill_terms import counted, next_price, passed_cap, terms_in_words, why_none_fits

RATE = 100 * 10**10
DOLLARS = AutoRefill(account="acme", threshold=usd(5), amount=usd(10), monthly_cap=usd(10))
YEN = replace(DOLLARS, currency="JPY", local_threshold=500, local_amount=1000, local_monthly_cap=1100)
OFFER = Offer(decimals={"JPY": 0, "EUR": 2})
ONE_YEN = Priced(amount=usd("0.01"), currency="JPY", rate=RATE, local_amount=1)


def test_terms_are_shown_in_the_currency_in_which_they_hold():
    assert terms_in_words(replace(DOLLARS, monthly_cap=usd(20))) == ("$5.00", "$10.00", "$20.00")
    assert terms_in_words(YEN) == ("500 JPY", "1,000 JPY", "1,100 JPY")
    assert terms_in_words(replace(YEN, currency="USD")) == ("$5.00", "$10.00", "$11.00")


@pytest.mark.parametrize(("limit", "last", "beyond"), [("min_amount", 20, "20.01"), ("max_amount", 5, "4.99")])
def test_a_refill_may_pass_the_rails_limits_by_a_factor_of_two(limit, last, beyond):
    assert next_price(YEN, replace(OFFER, **{limit: usd(last)}), "JPY", RATE).local_amount == 1000
    with pytest.raises(InvalidRequest, match=r"not \$10.00"):
        next_price(YEN, replace(OFFER, **{limit: usd(beyond)}), "JPY", RATE)


def test_a_refill_shrinks_to_half_at_most():
    assert next_price(DOLLARS, replace(OFFER, fee_fixed=usd(5)), "EUR", 10**10).local_amount == 500
    with pytest.raises(InvalidRequest, match="too low"):
        next_price(DOLLARS, replace(OFFER, fee_fixed=usd("5.01")), "EUR", 10**10)


def test_a_refusal_names_no_fee_where_there_is_none():
    assert why_none_fits(YEN, replace(ONE_YEN, local_amount=1101)) == naming("1,101 JPY, so", "1,100 JPY")


def test_a_currency_is_in_the_count_only_while_something_was_charged_in_it():
    refill = counted(YEN, "2027-01", ONE_YEN)
    assert refill.charged == {"JPY": Charged(usd("0.01"), 1)}
    assert counted(refill, "2027-01", ONE_YEN, -1).charged == {}


@pytest.mark.parametrize(
    ("currency", "spent", "cap"), [("JPY", "11", None), ("JPY", "11.01", "1,100 JPY"), ("EUR", "10.01", "$10.00")]
)
def test_a_local_cap_holds_for_its_own_currency_and_the_dollar_cap_for_others(currency, spent, cap):
    assert passed_cap(replace(YEN, spent=usd(spent)), replace(ONE_YEN, currency=currency)) == cap
