import asyncio
import logging
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction

import pytest

from tests.reconcile.provider_reports.stand_ins import ADMIN_KEY, AnthropicReports, OpenAIReports
from tillbook import usd
from tillbook.config.reconcile import ReportSource
from tillbook.errors import Outage, Refusal
from tillbook.reconcile.provider_reports import anthropic, openai, paging
from tillbook.reconcile.provider_reports.reported import ReportedTotal

DAY, NEXT_DAY = date(2026, 12, 1), date(2026, 12, 2)


@pytest.fixture(scope="module")
def servers():
    with OpenAIReports().running() as one, AnthropicReports().running() as other:
        yield {"openai": one, "anthropic": other}


@pytest.fixture(params=["openai", "anthropic"])
def api(request, servers):
    server = servers[request.param]
    server.reset()
    yield server
    assert server.violations == []


@pytest.fixture
def waits(monkeypatch):
    seconds = []

    async def sleep(wait):
        seconds.append(wait)

    monkeypatch.setattr(paging, "sleep", sleep)
    return seconds


def only(provider):
    return pytest.mark.parametrize("api", [provider], indirect=True)


def fetch(api, since=DAY, until=NEXT_DAY, **settings):
    client = openai if isinstance(api, OpenAIReports) else anthropic
    return asyncio.run(client.fetch(ReportSource(**api.settings() | settings), since, until))


def test_usage_and_cost_are_split_by_model_key_and_project(api):
    api.add(DAY, "m-1", input_tokens=100, output_tokens=7, calls=2, cost=usd("1.25"), key="k1", project="p1")
    api.add(DAY, "m-1", input_tokens=30, cost=5, key="k2", project="p1")
    api.add(DAY, "m-2", input_tokens=9, cost=6, project="p2")
    api.add(DAY, None, cost=usd("3"))
    totals = fetch(api)
    assert {(row.model, row.keys, row.calls, row.counts["input_tokens"]) for row in totals if row.counts} == {
        ("m-1", ("k1", "p1"), 2, 100),
        ("m-1", ("k2", "p1"), 1, 30),
        ("m-2", ("p2",), 1, 9),
    }
    assert [row for row in totals if not row.counts] == [
        ReportedTotal(day=DAY, model="m-1", keys=("k1", "p1"), cost=1_250_000),
        ReportedTotal(day=DAY, model="m-1", keys=("k2", "p1"), cost=5),
        ReportedTotal(day=DAY, model="m-2", keys=("p2",), cost=6),
        ReportedTotal(day=DAY, cost=3_000_000),
    ]


@pytest.mark.parametrize("cost", ["1237891.2", "123456789012345.678901", "-0.1", "0"])
def test_costs_are_exact(api, cost):
    api.add(DAY, "m-1", cost=Fraction(cost))
    assert [row.cost for row in fetch(api)] == [Fraction(cost)]


def test_every_page_of_a_long_period_is_read_once(api):
    days = [date(2026, 10, 1) + timedelta(days=number) for number in range(42)]
    for number, day in enumerate(days):
        api.add(day, "m-1", output_tokens=number, cost=number)
    api.page_size = 12
    totals, inside = fetch(api, days[1], days[41]), [(days[number], number) for number in range(1, 41)]
    assert [(row.day, row.cost) for row in totals if not row.counts] == inside
    assert [(row.day, row.counts["output_tokens"]) for row in totals if row.counts] == inside


def test_no_days_need_no_request(api):
    assert fetch(api, DAY, DAY) == api.requests == []


def test_a_rate_limit_is_waited_out(api, waits):
    api.add(DAY, "m-1", cost=5)
    api.throttles = [7, "soon", 60]
    assert [row.cost for row in fetch(api)] == [5]
    assert waits == [7, 4, 60]


@pytest.mark.parametrize(("throttles", "expected"), [([1] * 9, [1] * 4), ([61], [])])
def test_waiting_is_bounded(api, waits, throttles, expected):
    api.throttles = list(throttles)
    with pytest.raises(Outage, match="429"):
        fetch(api)
    assert waits == expected


@pytest.mark.parametrize(("status", "error"), [(503, Outage), (400, Refusal), (302, Refusal)])
def test_a_failure_of_the_last_request_gives_no_partial_report(api, status, error):
    api.add(DAY, "m-1", input_tokens=1, cost=5)
    fetch(api)
    last = api.requests[-1]
    api.before = lambda *request: status if request == last else None
    with pytest.raises(error, match=str(status)):
        fetch(api)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"has_more": True}, "no way to the next"),
        ({"has_more": True, "next_page": "page_0"}, "no way to the next"),
        ({"data": None}, "cannot be read"),
    ],
)
def test_a_broken_page_is_refused(api, change, message):
    api.tamper = lambda reply: reply.update(change)
    with pytest.raises(Refusal, match=message):
        fetch(api)


def test_the_key_is_in_no_message_or_log(api, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(Refusal, match="admin_key must be an admin key") as refusal:
        fetch(api, admin_key="a-wrong-secret")
    fetch(api)
    assert "a-wrong-secret" not in repr(refusal.value) + caplog.text
    assert ADMIN_KEY not in caplog.text


def test_a_key_is_needed(api):
    with pytest.raises(Refusal, match="need admin_key"):
        fetch(api, admin_key=None)


@only("openai")
@pytest.mark.parametrize(
    ("amount", "message"),
    [({"value": 1, "currency": "eur"}, "'eur'"), ({"value": "NaN"}, "range"), ({"value": "1e999999999"}, "range")],
)
def test_a_cost_that_is_not_dollars_is_refused(api, amount, message):
    api.add(DAY, "m-1", cost=5)
    api.tamper = lambda reply: reply["data"][0]["results"][0].update(amount=amount)
    with pytest.raises(Refusal, match=message):
        fetch(api)


@only("openai")
def test_each_of_openais_endpoints_gives_our_units(api):
    chat = {"input_tokens": 100, "cache_read_tokens": 40, "cache_write_tokens": 5, "output_tokens": 9}
    chat |= {"input_audio_tokens": 30, "cache_audio_read_tokens": 10, "output_audio_tokens": 2}
    used = {
        "completions": (3, chat),
        "decisions": (3, {"input_tokens": 8, "output_tokens": 1}),
        "embeddings": (3, {"input_tokens": 11}),
        "moderations": (3, {"input_tokens": 12}),
        "audio_speeches": (3, {"input_characters": 13}),
        "audio_transcriptions": (3, {"audio_seconds": 14, "input_audio_seconds": 14}),
        "web_search_calls": (0, {"web_searches": 15}),
        "file_search_calls": (0, {"storage_searches": 16}),
    }
    for endpoint, (_, counts) in used.items():
        api.add(DAY, "m-1", endpoint=endpoint, calls=3, **counts)
    assert [(row.calls, row.counts) for row in fetch(api)] == list(used.values())


@only("openai")
def test_a_line_item_may_name_the_model(api):
    models = {
        "gpt-4o-mini-2024-07-18, cached input": "gpt-4o-mini-2024-07-18",
        "gpt-image-1 image, output": "gpt-image-1",
        "gpt-5.6-terra, cache writes": "gpt-5.6-terra",
        "evals | o3, input_tokens": "o3",
        "ft-gpt-4o-2024-08-06, output": "ft:gpt-4o-2024-08-06",
        "gpt-live-1, voice session": "gpt-live-1",
        "text-embedding-3-small": "text-embedding-3-small",
        "assistants api | file search": None,
        "web search tool calls": None,
        "containers, 1 GB": None,
    }
    for line_item in models:
        api.add(DAY, None, cost=1, line_item=line_item)
    assert [row.model for row in fetch(api)] == list(models.values())


@only("anthropic")
def test_anthropics_input_is_made_a_total_and_its_cents_dollars(api):
    counts = {"input_tokens": 100, "cache_read_tokens": 40, "cache_write_tokens": 25, "output_tokens": 9}
    counts |= {"cache_write_5m_tokens": 20, "cache_write_1h_tokens": 5, "web_searches": 2}
    api.add(DAY, "claude", cost=Fraction("1237891.2"), **counts)
    sent = []
    api.tamper = lambda reply: sent.extend(reply["data"])
    usage, cost = fetch(api)
    assert (sent[0]["usage"]["uncached_input_tokens"], usage.counts) == (35, counts)
    assert (sent[1]["cost"]["amount"], cost.cost) == ("123.78912", Fraction("1237891.2"))


@only("anthropic")
def test_days_that_anthropic_does_not_have_are_not_taken_for_empty(api):
    api.refreshed_at = datetime(2026, 12, 1, 20, tzinfo=UTC)
    with pytest.raises(Outage, match="goes only to 2026-12-01 20:00"):
        fetch(api)
    with pytest.raises(Refusal, match="before 2026-01-01"):
        fetch(api, date(2025, 12, 31))
