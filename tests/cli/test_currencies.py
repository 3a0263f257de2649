"""Rates, and statements in other currencies than the dollar."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.cli.conftest import words
from tillbook import usd


def update(tillbook, *rows, days_ago=0, status=0):
    day = datetime.now(UTC).date() - timedelta(days_ago)
    Path("rates.csv").write_text("date,currency,per_usd\n" + "".join(f"{day},{row}\n" for row in rows))
    return words(tillbook("rates update rates.csv", status=status)).replace(str(day), "DAY")


def statement(tillbook):
    """Its entries, without their times and causes, and its totals."""
    entries, totals = (part.splitlines()[1:] for part in tillbook("statement acme").split("\n\n"))
    return [" ".join(line.split()[2:-1]) for line in entries], [words(line) for line in totals]


def test_rates(tillbook, acme):
    assert "tillbook rates update" in tillbook("rates list")
    assert "tillbook rates update" in tillbook("account currency acme jpy", status=1)
    assert update(tillbook, "JPY,150", days_ago=6).endswith("JPY DAY 150 too old for top-ups")
    assert update(tillbook, "jpy,151.25").endswith("JPY DAY 151.25")
    assert "Line 3" in update(tillbook, "JPY,160", "EUR,0", status=1)
    assert "future" in update(tillbook, "JPY,160", days_ago=-3, status=1)
    assert "Cannot read none.csv" in tillbook("rates update none.csv", status=1)
    assert [rate["rate"] for rate in tillbook.json("rates list")] == [1_512_500_000_000]


def test_a_statement_adds_up_across_a_change_of_rate(tillbook, acme):
    """The $26 that is there when the dollar rises by 10 yen gains 260."""
    update(tillbook, "JPY,150")
    assert tillbook("account currency acme jpy").endswith("reads in JPY).\n")
    acme.grant("acme", usd(20), reason="gift")
    acme.charge("acme", amount=usd(4))
    update(tillbook, "JPY,160")
    acme.charge("acme", amount=usd(1))
    assert statement(tillbook) == (
        [
            "grant $10.00 $10.00",
            "grant $20.00 $30.00 3,000 JPY 150",
            "charge -$4.00 $26.00 -600 JPY 150",
            "charge -$1.00 $25.00 -160 JPY 160",
        ],
        [
            "Brought forward $10.00 1,500 JPY",
            "Entries in JPY $15.00 2,240 JPY",
            "Rates and rounding 260 JPY",
            "Balance $25.00 4,000 JPY",
        ],
    )
    assert "Balance $25.00 (4,000 JPY)" in words(tillbook("balance acme"))


def test_charges_below_one_yen_add_up(tillbook, acme):
    update(tillbook, "JPY,150")
    tillbook("account currency acme JPY")
    for _ in range(10):
        acme.charge("acme", amount=usd("0.002"))
    assert statement(tillbook)[1][1:3] == ["Entries in JPY -$0.02 -3 JPY", "Rates and rounding 0 JPY"]


def test_credits_of_another_value_are_brought_forward_and_not_added(tillbook, acme):
    gems = "account currency acme credits --credit-name gems --credit-value"
    assert tillbook(f"{gems} 0.01").endswith("reads in gems of $0.01 each).\n")
    acme.charge("acme", amount=usd(2))
    assert "Balance $8.00 (800 gems)" in words(tillbook("balance acme"))
    tillbook(f"{gems} 0.10")
    acme.charge("acme", amount=usd(3))
    assert statement(tillbook) == (
        ["grant $10.00 $10.00", "charge -$2.00 $8.00 -200 gems", "charge -$3.00 $5.00 -30 gems"],
        [
            "Brought forward $8.00 80 gems",
            "Entries in gems -$3.00 -30 gems",
            "Rates and rounding 0 gems",
            "Balance $5.00 50 gems",
        ],
    )


def test_an_account_without_entries_has_no_totals(tillbook):
    tillbook("account create new")
    tillbook("account currency new credits")
    assert tillbook("statement new") == "new has no entries.\n"
