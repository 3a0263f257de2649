from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillbook import InvalidRequest, cents, format_usd, usd


@pytest.mark.parametrize(
    ("typed", "amount"),
    [
        ("25", 25_000_000),
        ("$25.00", 25_000_000),
        (" $ 25. ", 25_000_000),
        ("1,000.50", 1_000_500_000),
        ("1,500", 1_500_000_000),
        (".5", 500_000),
        ("0.000001", 1),
        ("-$5", -5_000_000),
        ("$-5", -5_000_000),
        ("1,000,000,000", 10**15),
        (25, 25_000_000),
        (Decimal("1E+2"), 100_000_000),
    ],
)
def test_dollars_as_typed(typed, amount):
    assert usd(typed) == amount


@pytest.mark.parametrize(
    ("cause", "refused"),
    [
        ("ambiguous", ["1,50", "0,500", "1.000,50", "1,0000"]),
        ("not float", [1.5, 25.0]),
        ("not bool", [True]),
        ("not an amount", ["", "$", "ten", "1e3", "€5", "--5", "1_000", Decimal("NaN"), Decimal("1E+999999")]),
        ("six decimals", ["0.0000001"]),
        ("limit for one amount", ["1000000000.01", -(10**10)]),
        ("at most 64 characters", ["9" * 5000]),
    ],
)
def test_a_refusal_names_its_cause(cause, refused):
    for typed in refused:
        with pytest.raises(InvalidRequest, match=cause):
            usd(typed)


def test_cents():
    assert cents(1250) == usd("12.50") == 12_500_000


@pytest.mark.parametrize("convert", [cents, format_usd])
@pytest.mark.parametrize("value", [12.0, True, "12"])
def test_cents_and_micro_dollars_are_integers(convert, value):
    with pytest.raises(InvalidRequest, match="integer"):
        convert(value)


@pytest.mark.parametrize(("amount", "shown"), [(0, "$0.00"), (1_234_500_000, "$1,234.50"), (-125, "-$0.000125")])
def test_formatting(amount, shown):
    assert format_usd(amount) == shown


@given(st.integers(-(10**15), 10**15))
def test_what_is_shown_can_be_typed_back(amount):
    assert usd(format_usd(amount)) == amount
