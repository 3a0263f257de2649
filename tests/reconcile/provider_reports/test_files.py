import json
import re
from datetime import UTC, date, datetime
from fractions import Fraction

import pytest
from msgspec.structs import replace

from tests.memory import least_peak
from tillbook.config.reconcile import ReportSource
from tillbook.errors import InvalidRequest
from tillbook.reconcile.provider_reports.files import ReportFile
from tillbook.reconcile.provider_reports.reported import ReportedCall, ReportedTotal

DAY, NOON = date(2026, 12, 25), datetime(2026, 12, 25, 12, tzinfo=UTC)
CALLS = (
    "provider_request_id,model,input_tokens,output_tokens,cost,at\n"
    "r1,m,1234,0,1.234,2026-12-25T12:00:00Z\n"
    "r2,m,50,,0.0000015,\n"
)
TOTALS = "day,model,key,calls,input_tokens,cost\n2026-12-25,m,k1,3,100,1.50\n2026-12-25,n,,2,50,0.0000001\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (path := tmp_path / "report").write_bytes(text.encode())
        rows = ReportFile(path, "groq", ReportSource(**settings)).rows(lambda done: None)
        return [replace(row, line=0) if isinstance(row, ReportedCall) else row for row in rows]

    return read


def call(id, counts, **fields):
    return ReportedCall(line=0, provider_request_id=id, counts=counts, **fields)


@pytest.mark.parametrize(
    "text",
    [
        CALLS,
        "\ufeffDate;25.12.2026\r\n\r\nProvider Request ID;MODEL;Input Tokens;Output-Tokens;Cost;Timestamp\r\n"
        "r1;m;1.234;0;1,234;25.12.2026 12:00\r\n;;;;;\r\nr2;m;50;N/A;1,5E-06;\r\n",
        CALLS.replace("1234,0,1.234", '"1,234",0.0,$1.234').replace("2026-12-25T12:00:00Z", "1798200000"),
        CALLS + "Total,,1284,0,1.23,\n\nExported by the console\n```\n",
        CALLS + ",Grand total,1284,0,1.23,\n",
        CALLS + ",,1284,0,1.23,\n",
        CALLS + "Gesamt,,1284,0,1.23,\n",
        CALLS + ",,,,1.234002,\n",
        '\ufeff{"provider_request_id":"r1","model":"m","input_tokens":1234,"output_tokens":0,"cost":1.234,'
        '"at":1798200000}\n\n{"Provider_Request_ID":"r2","model":"m","input_tokens":"50","cost":1.5e-6,"at":null}\n',
    ],
)
def test_calls_are_the_same_however_they_were_saved(read, text):
    assert read(text) == [
        call("r1", {"input_tokens": 1234, "output_tokens": 0}, model="m", cost=1_234_000, at=NOON),
        call("r2", {"input_tokens": 50}, model="m", cost=2),
    ]


@pytest.mark.parametrize(
    "foot",
    ["", "TOTAL:,,,5,150,1.5", ",,,5,150,1.5", "Summe,,,5,150,1.5", "2026-12-25,All models,,5,150,1.5"],
)
def test_totals_are_counted_once_and_not_rounded(read, foot):
    assert read(TOTALS + foot) == [
        ReportedTotal(day=DAY, model="m", keys=("k1",), calls=3, counts={"input_tokens": 100}, cost=1_500_000),
        ReportedTotal(day=DAY, model="n", calls=2, counts={"input_tokens": 50}, cost=Fraction(1, 10)),
    ]


def test_a_real_row_is_not_taken_for_a_total(read):
    rows = read("note,provider_request_id,input_tokens\nTotal,r1,1\n,r2,1\n,r3,2\n,total-recall,9\n")
    assert [row.provider_request_id for row in rows] == ["r1", "r2", "r3", "total-recall"]


def test_nested_fields_are_mapped_and_added_up(read):
    columns = {"provider_request_id": "request_id", "output_tokens": ["usage.answer", "usage.more.thoughts"]}
    lines = [
        {"request_id": "r1", "usage": {"answer": 5}, "messages": [{"text": "unread"}]},
        {"request_id": "r2", "usage": {"answer": 5, "more": {"thoughts": 7}}},
        {"request_id": "r3", "usage": None, "cost": 1.234, "service_tier": "flex", "audio_seconds": 1.234},
    ]
    assert read("\n".join(map(json.dumps, lines)), columns=columns) == [
        call("r1", {"output_tokens": 5}),
        call("r2", {"output_tokens": 12}),
        call("r3", {"audio_seconds": 2}, cost=1_234_000, service_tier="flex"),
    ]


def test_a_mapping_has_a_unit_a_zone_and_several_keys(read):
    columns = {"at": "start", "cost": ["gross", "credit"], "key": ["token", "team"]}
    text = "start,team,token,gross,credit\n2026-12-26 00:30,t1,k1,123.78912,-200.5\n"
    assert read(text, columns=columns, cost_unit="cents", timezone="Europe/Berlin") == [
        ReportedTotal(day=DAY, keys=("k1", "t1"), cost=Fraction("-767108.8"))
    ]


def test_money_never_passes_through_a_float(read):
    rows = read('{"day":"2026-12-25","cost":123456789.123456789012}\n{"day":"2026-12-25","cost":0E-6176}')
    assert [row.cost for row in rows] == [Fraction("123456789123456.789012"), 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "report: The file is empty"),
        ("id,tokens\nr1,5\n", "needs a header"),
        ("provider_request_id,prompt_tokens\nr1,5\n", "one such as input_tokens or cost"),
        ("day,cost\n03/04/2026,1\n", "Line 2, column day: '03/04/2026' is ambiguous"),
        ("day;cost\n2026-12-25;1,234\n", "Line 2, column cost: '1,234' is ambiguous"),
        ("day;calls\n2026-12-25;1.000\n", "Line 2, column calls: '1.000' is ambiguous"),
        ("day;cost\n2026-12-25;1.5\n2026-12-25;1,5\n", "Line 3, column cost: '1,5' has a decimal comma, unlike '1.5'"),
        ("day,cost,currency\n2026-12-25,1.5,CNY\n", "Line 2, column currency: costs must be in USD, not 'CNY'"),
        ("day,cost\n2026-12-25,€5\n", "'€5' is not a number"),
        ("day,cost\n2026-12-25,1e10\n", "the limit for one amount"),
        (TOTALS + "2026-12-25,,,5,150,1.5", "Line 4 is ambiguous: it has no model"),
        (CALLS + ",m,5,5,1,\n", "Line 4, column provider_request_id: it is empty"),
        (CALLS + "r3,m,-5,5,1,\n", "Line 4, column input_tokens: '-5' is not a whole number"),
        (CALLS + "r3,m,1.5,5,1,\n", "'1.5' is not a whole number"),
        (CALLS + "r3,m,1000000000001,5,1,\n", "from 0 to 10^12"),
        (CALLS + "r3,m,5,5,-1,\n", "cannot be negative"),
        (CALLS + "r" * 256 + ",m,5,5,1,\n", "at most 255 characters"),
        ('[\n{"day":"2026-12-25","cost":1}]', "is a JSON array"),
        ('{"day":"2026-12-25","cost":1}\n{"day":"2026-', "Line 2 is not one whole JSON object"),
        ('{"day":"2026-12-25","cost":{"usd":1}}', "Line 1: cost is neither text nor a number"),
        ('{"day":"2026-12-25","cost":1,"Cost":2}', "Line 1 has two fields named Cost"),
        ('# December\n{"day":"2026-12-25","cost":1}', "Line 1 is not one whole JSON object"),
        ('{"id":"r1","cost":1}', "No line has provider_request_id, day or at"),
        ('{"provider_request_id":"r1","tokens":1}', "No line has a figure"),
        ('{"day":"2026-12-25","cost":1}\n{"provider_request_id":"r1","cost":1}', "Line 1, column provider_request_id"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("text", [CALLS, '{"provider_request_id":"r1","input_tokens":1}'])
def test_a_mapped_column_must_be_there(read, text):
    with pytest.raises(InvalidRequest, match="thoughts"):
        read(text, columns={"output_tokens": "thoughts"})


@pytest.mark.parametrize("columns", [{"tokens": "n"}, {"model": ["a", "b"]}, {"cost": []}])
def test_a_wrong_mapping_is_refused(columns):
    with pytest.raises(ValueError, match=f"columns: {next(iter(columns))}"):
        ReportSource(columns=columns)


@pytest.mark.parametrize(
    ("header", "line"),
    [("provider_request_id,cost\n", "r%d,0.5\n"), ("\n", '{"provider_request_id":"r%d","cost":0.5}\n')],
)
def test_a_long_file_is_streamed_with_progress(tmp_path, header, line):
    (path := tmp_path / "report").write_text(header + "".join(line % number for number in range(5500)))

    def read():
        shown = []
        last = max(row.line for row in ReportFile(path, "groq", ReportSource()).rows(shown.append))
        assert (last, [round(done, 1) for done in shown]) == (5501, [0, 0.9, 1])

    assert least_peak(read) < 300_000
