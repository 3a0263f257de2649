from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillbook import InvalidRequest, cents, format_usd, usd
from tillbook.money.amounts import plain_dollars
from tillbook.money.currencies import (
    PAR,
    format_local,
    format_rate,
    is_below,
    minor_units,
    nearest_local,
    nearest_usd,
    to_usd,
    whole_local,
)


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
        ("0" * 63 + "1", 1_000_000),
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
        (
            "not an amount",
            ["", "$", "ten", "1e3", "€5", "--5", "1_000", Decimal("NaN"), Decimal("1E+64"), Decimal("1E+999999")],
        ),
        ("not an amount", ["5,000 credits"]),
        ("six decimals", ["0.0000001"]),
        ("limit for one amount", ["1000000000.01", -(10**10)]),
        ("at most 64 characters", ["9" * 5000, "0" * 65, Decimal("1E-63")]),
    ],
)
def test_a_refusal_names_its_cause(cause, refused):
    for typed in refused:
        with pytest.raises(InvalidRequest, match=cause):
            usd(typed)


def test_cents():
    assert cents(1250) == usd("12.50") == 12_500_000
    assert type(cents(1250)) is int


@pytest.mark.parametrize("convert", [cents, format_usd])
@pytest.mark.parametrize("value", [12.0, True, "12"])
def test_cents_and_micro_dollars_are_integers(convert, value):
    with pytest.raises(InvalidRequest, match=f"integer.*, not {type(value).__name__}"):
        convert(value)


@pytest.mark.parametrize(("amount", "shown"), [(0, "$0.00"), (1_234_500_000, "$1,234.50"), (-125, "-$0.000125")])
def test_formatting(amount, shown):
    assert format_usd(amount) == shown


@given(st.integers(-(10**15), 10**15))
def test_what_is_shown_can_be_typed_back(amount):
    assert usd(format_usd(amount)) == amount


def test_dollars_for_other_programs():
    assert [plain_dollars(amount) for amount in (0, -125, 1_234_500_000)] == ["0.000000", "-0.000125", "1234.500000"]


def test_other_currencies_as_typed():
    assert (minor_units("12.50", "EUR"), minor_units("3,000", "JPY")) == (1250, 3000)
    for typed, currency, cause in [("1.5", "JPY", "JPY has no decimals"), ("1.505", "EUR", "EUR has 2 decimals")]:
        with pytest.raises(InvalidRequest, match=cause):
            minor_units(typed, currency)
    with pytest.raises(InvalidRequest, match="XYZ is not a known currency") as refusal:
        minor_units("1", "XYZ")
    assert refusal.value.field == "currency"


def test_other_currencies_and_credits_as_shown():
    assert [nearest_local(amount, "EUR", PAR) for amount in (4999, 5000)] == [0, 1]
    assert nearest_local(usd(2), "gems", 100 * PAR) == 200
    shown = [format_local(*amount) for amount in [(-1250, "EUR"), (0, "EUR"), (1500, "gems")]]
    assert shown == ["-12.50 EUR", "0.00 EUR", "1,500 gems"]
    assert [format_rate(rate) for rate in (PAR // 20, 150 * PAR)] == ["0.05", "150"]


def test_each_conversion_rounds_its_own_way():
    assert [whole_local(amount, "EUR", PAR) for amount in (19_999, 20_000)] == [1, 2]
    assert [(to_usd(yen, "JPY", 3 * PAR), nearest_usd(yen, "JPY", 3 * PAR)) for yen in (1, 2)] == [
        (333_333, 333_333),
        (666_666, 666_667),
    ]
    assert nearest_usd(100, "EUR", 2 * PAR) == 500_000
    assert [is_below(amount, 100, "EUR", 2 * PAR) for amount in (499_999, 500_000)] == [True, False]
