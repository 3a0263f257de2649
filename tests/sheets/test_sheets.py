import re
from datetime import UTC, date, datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.memory import least_peak
from tillbook.errors import InvalidRequest
from tillbook.sheets.dates import Dates, Times
from tillbook.sheets.lines import MAX_LINE, Lines
from tillbook.sheets.numbers import Numbers
from tillbook.sheets.sheet import Sheet

BERLIN = ZoneInfo("Europe/Berlin")


def table(content):
    sheet = Sheet(Lines(content.encode() if isinstance(content, str) else content), ["account_id", "amount"])
    return [(row.line, row.cell("account_id"), row.cell("amount")) for row in sheet]


def column(kind, *cells, **options):
    sheet = Sheet(["n;value\n", *(f"1;{cell}\n" for cell in cells)], ["value"])
    values = kind(sheet, "value", **options)
    return [values.read(row) for row in sheet]


def refused(message):
    return pytest.raises(InvalidRequest, match=re.escape(message))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("account_id,amount\nZoë,5", 2),
        ("\ufeffAccount ID;AMOUNT\r\nZoë;5\r\n", 2),
        ("accountId\tamount\rZoë\t5\r", 2),
        ("sep=|\naccount-id|amount\nZoë|5\n", 3),
        ('Balances, "final; by amount\n\n;;\naccount_id;amount\n\n  \n;;\nZoë;5;;\n;;\n', 8),
        (',note,amount , "account_id",\n,"a, b", 5 , "Zoë",\n', 2),
        ("account_id,amount\naccount_id,amount\nZoë,5\n", 3),
    ],
)
def test_a_table_is_found_however_it_was_saved(text, line):
    assert table(text) == [(line, "Zoë", "5")]


def test_lines_are_counted_as_an_editor_does():
    assert table('account_id,amount\n"two\nlines",1\nshort\n') == [(2, "two\nlines", "1"), (4, "short", "")]


def test_a_single_column_is_not_split_at_decimal_commas():
    assert [row.cells for row in Sheet(["amount", "1,5"], ["amount"])] == [["1,5"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff \n\n", "The file is empty"),
        ("account,amount\nacme,5\n", "with the columns account_id, amount"),
        ("title\n" * 100 + "account_id,amount\n", "a header in its first 100 lines"),
        ("account_id,amount,Amount\nacme,5,6\n", "Line 1: the header has 2 columns named amount"),
        ("account_id,amount,\nacme,1,50\n", "Line 2 has more cells than the header"),
        ('account_id,amount\na,1\n"b,2\nc,3\n', "Line 3 is not valid CSV"),
        ("account_id,amount\nZoë,5".encode("cp1252"), "not UTF-8"),
        ("account_id,amount\nacme,5".encode("utf-16"), "not UTF-8"),
        pytest.param("x" * (MAX_LINE + 1), "a line of over 1,000,000 characters", id="long line"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, message):
    with refused(message):
        table(content)


def test_what_can_be_read_only_once_is_refused(tmp_path):
    with pytest.raises(TypeError, match="more than once"):
        Sheet(iter(["amount"]), ["amount"])
    with refused("not a regular file"):
        Lines(tmp_path)


@pytest.mark.parametrize(
    ("value", "spellings"),
    [
        ("1234.5", ["1234.5", "1,234.50", "1.234,50", "1234,500", "1\u00a0234,5", "1\u2019234.50", "1,2345E+03"]),
        ("1234567", ["1234567", "1,234,567", "1.234.567", "1 234 567", "+1234567.0"]),
        ("0.125", ["0.125", "0,125", ".125", "$0.125", "US$ 0.125", "0,125\u00a0$", "0.125 USD", "125e-3"]),
        ("-12.5", ["-12.5", "\u221212,5", "(12.50)", "($12.50)", "$(12.50)", "-$12.50", "$-12.50", "12.50-"]),
        ("9007199254740993.000001", ["9,007,199,254,740,993.000001"]),
    ],
)
def test_numbers_are_exact_in_any_spelling(value, spellings):
    assert {text: column(Numbers, text) for text in spellings} == {text: [Fraction(value)] for text in spellings}


@pytest.mark.parametrize(
    "text",
    ["", ".", "$", "nan", "1/2", "1,23,4", "1.234,567.8", "12 34", "--5", "(5", "1$2", "5%", "5²", "1e999", "€5"],
)
def test_what_is_no_number_is_refused(text):
    with pytest.raises(InvalidRequest, match=r"^Line 3, column value: .* is not a number"):
        column(Numbers, "1", text)


def test_the_caller_says_which_currency_signs_belong():
    assert column(Numbers, "€5", "5,50 €", signs="€") == [5, Fraction("5.5")]
    assert column(Numbers, "-5", signs=()) == [-5]


def test_any_row_settles_the_decimal_mark():
    assert column(Numbers, "1,234", "7", "2,5") == [Fraction("1.234"), 7, Fraction("2.5")]
    assert column(Numbers, "1,234", "7", "2.5")[0] == column(Numbers, "1,000,000", "1,234")[1] == 1234


def test_columns_can_share_a_decimal_mark():
    sheet = Sheet(["a;b", "1.234;0,5"], ["a", "b"])
    assert [Numbers(sheet, "a", "b").read(row, "a") for row in sheet] == [1234]


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=4), st.integers(0, 4), st.booleans(), st.booleans()
)
def test_a_number_is_read_rightly_or_called_ambiguous(counts, decimals, is_grouped, has_decimal_comma):
    def spelled(count):
        whole, part = divmod(abs(count), 10**decimals)
        text = "-" * (count < 0) + format(whole, "," * is_grouped) + (f".{part:0{decimals}}" if decimals else "")
        return text.translate(str.maketrans(".,", ",.")) if has_decimal_comma else text

    cells = [spelled(count) for count in counts]
    telling = [cell for cell in cells if re.search("[.,]", cell)]
    if telling and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in telling):
        with refused("is ambiguous"):
            column(Numbers, *cells)
    else:
        assert column(Numbers, *cells) == [Fraction(count, 10**decimals) for count in counts]


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-25", "2026/12/25", "20261225", "25 December 2026", "25-Dec-26", "DEC. 25TH, 2026", "25.12.2026",
        "Friday, December 25, 2026", "12/25/2026", "12/25/26", "25/12/2026 00:00", "2026-12-25T23:30:00-08:00",
        "1798200000",
    ],
)  # fmt: skip
def test_dates_in_any_spelling(text):
    assert column(Dates, text) == [date(2026, 12, 25)]


@pytest.mark.parametrize(
    "text",
    ["", "Total", "2026-02-30", "13/13/2026", "46381", "25 Dez 2026", "25 December", "1/2/3", "2026-12-25 13:00 PM"],
)
def test_what_is_no_date_is_refused(text):
    with pytest.raises(InvalidRequest, match=r"^Line 2, column value: .* is not a date"):
        column(Dates, text)


def test_any_row_settles_the_order_of_day_and_month():
    assert column(Dates, "03/04/2026", "2026-04-20", "25/04/2026")[0] == date(2026, 4, 3)
    assert column(Dates, "3/4/2026", "3/25/2026")[0] == date(2026, 3, 4)
    assert column(Dates, "04/04/2026") == [date(2026, 4, 4)]


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (Numbers, ["7", "1,234"], "'1,234' is ambiguous: it may have a decimal point or a decimal comma. Write"),
        (
            Dates,
            ["2026-04-25", "03/04/2026"],
            "'03/04/2026' is ambiguous: it may have the day first or the month first",
        ),
        (Dates, ["25 Dec 2026", "26/12/25"], "'26/12/25' is ambiguous: it may have the day first or the year first"),
        (Numbers, ["1.5", "2,5"], "'2,5' has a decimal comma, unlike '1.5' on line 2"),
        (Dates, ["25/04/2026", "04/26/2026"], "'04/26/2026' has the month first, unlike '25/04/2026' on line 2"),
    ],
)
def test_an_open_or_mixed_convention_is_refused(kind, cells, message):
    with refused(f"Line 3, column value: {message}"):
        column(kind, *cells)


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-25T12:00:00Z", "2026-12-25 17:30:00+0530", "2026-12-25 12:00:00.000 UTC", "20261225T120000Z",
        "Fri, 25 Dec 2026 12:00:00 GMT", "12/25/2026 1:00\u202fPM", "Dec 25, 2026 at 12:00 pm UTC", "25.12.2026 13:00",
        "12/25/2026 12:00 AM GMT-12:00", "1798200000", "1798200000.0", "1798200000000", "1798200000000000000",
    ],
)  # fmt: skip
def test_times_in_any_spelling(text):
    assert column(Times, text, zone=BERLIN) == [datetime(2026, 12, 25, 12, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("text", "zone", "message"),
    [
        ("2026-10-25 02:30", BERLIN, "comes twice or never in Europe/Berlin"),
        ("2026-03-29 02:30", BERLIN, "comes twice or never in Europe/Berlin"),
        ("2026-12-25 12:00 CST", BERLIN, "is not a time"),
        ("0001-01-01", BERLIN, "is out of range"),
    ],
)
def test_a_time_that_is_no_one_moment_is_refused(text, zone, message):
    with refused(f"Line 2, column value: {text!r} {message}"):
        column(Times, text, zone=zone)


def test_memory_does_not_grow_while_the_last_row_settles_the_first(tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text("amount;note\n" + f"1,500;{'x' * 400}\n" * 5000 + "0,5\n")

    def read():
        sheet = Sheet(Lines(path), ["amount"])
        assert sum(map(Numbers(sheet, "amount").read, sheet)) == Fraction("7500.5")

    assert least_peak(read) < path.stat().st_size / 5
