"""The scheduled run, against the providers' APIs and a folder of files."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, date, datetime

import pytest

from tests.reconcile.provider_reports.stand_ins import ADMIN_KEY, AnthropicReports, OpenAIReports
from tests.reconcile.runs.reports import (
    DAY,
    call,
    configured,
    on_sqlite,
    owed,
    row,
    spent,
    total,
    variance,
    write_report,
)
from tests.support import Clock, events
from tillbook import Ledger, Usage


@pytest.fixture(scope="module")
def server():
    with OpenAIReports().running() as server:
        yield server


@pytest.fixture
def api(server):
    server.reset()
    yield server
    assert server.violations == []


@pytest.fixture
def config(api, tmp_path):
    return configured(**api.settings(), files=str(tmp_path / "*.csv"), accounts={"own": "acme"}, lookback_days=5)


@pytest.fixture
def later(ledger, clock):
    def later(**duration):
        clock.advance(**duration)
        ledger.run_due()

    return later


def test_a_day_is_booked_once_it_has_closed_and_revised_within_the_lookback(ledger, api, later):
    call(ledger)
    api.add(DAY, "small", input_tokens=3000, cost=3000, project="own")
    later(hours=35, minutes=59)
    assert (spent(ledger), owed(ledger)) == (1500, 1000)
    later(minutes=1)
    assert (spent(ledger), owed(ledger)) == (4500, 3000)
    entries = ledger.size().entries
    later(hours=1)
    assert ledger.size().entries == entries

    api.rows.clear()
    api.add(DAY, "small", input_tokens=2000, cost=2000, project="own")
    later(days=3)
    assert (spent(ledger), owed(ledger)) == (3000, 2000)
    api.rows.clear()
    later(days=1)
    assert (spent(ledger), owed(ledger)) == (3000, 2000)


@on_sqlite
def test_a_model_that_only_we_have_counts_and_cost_under_another_name_cancels_out(ledger, api, later):
    call(ledger)
    later(days=2)
    assert (variance(ledger), spent(ledger)) == (-1000, 1500)
    api.add(DAY, "small", input_tokens=1000, cost=1000, line_item="web search tool calls", project="own")
    later(hours=1)
    assert (variance(ledger), spent(ledger)) == (0, 1500)


@on_sqlite
def test_an_outage_books_nothing_and_is_announced_once_a_day(ledger, api, later):
    call(ledger)
    api.add(DAY, "small", input_tokens=3000, cost=3000)
    api.before = lambda method, path: 503 if "embeddings" in path else None
    later(days=2)
    later(hours=1)
    [failure] = [data for type, data in events(ledger) if type == "run.failed"]
    assert "openai" in str(failure)
    assert ADMIN_KEY not in str(failure)
    assert (["503" in run.error for run in ledger.runs("reconciliation")], variance(ledger)) == ([True, True], 0)
    api.before = lambda method, path: None
    later(hours=1)
    assert variance(ledger) == 2000


def test_one_process_runs_in_each_hour(ledger, api, url, clock, config):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        ledgers = [stack.enter_context(Ledger(url, config=config, clock=clock, background=False)) for _ in range(3)]
        for step, runs in [({"days": 2}, 1), ({"minutes": 59}, 1), ({"minutes": 1}, 2)]:
            clock.advance(**step)
            list(pool.map(Ledger.run_due, ledgers))
            assert api.requests.count(("GET", "/v1/organization/costs")) == runs
    assert len(list(ledger.runs("reconciliation"))) == 2


@on_sqlite
def test_calls_are_corrected_before_totals_and_the_newest_file_stands(ledger, api, later, clock, tmp_path):
    call(ledger, "a")
    api.add(DAY, "small", input_tokens=3000, cost=3000, project="own")
    write_report(tmp_path / "a.csv", [row("a", 3000)], clock.after(days=1))
    write_report(tmp_path / "b.csv", [row("a", 9000)], clock.after(hours=1))
    write_report(tmp_path / "c.csv", [total(7)], clock.after(days=2))
    write_report(tmp_path / "too old.csv", [{"not": "a report"}], clock.after(days=-3))
    later(days=3)
    assert [entry.amount for entry in ledger.entries("acme")][1:] == [-1500, -3000]
    assert variance(ledger) == 0


def test_the_lookback_stops_where_anthropics_reports_begin(tmp_path):
    clock, model = Clock(datetime(2025, 12, 30, tzinfo=UTC)), "claude-haiku-4-5"
    with AnthropicReports().running() as api:
        config = {"reconcile": {"anthropic": api.settings()}}
        with Ledger(tmp_path / "a.db", config=config, clock=clock, background=False) as ledger:
            ledger.create_account("acme")
            ledger.record("acme", model=f"anthropic/{model}", usage=Usage(input_tokens=1000))
            api.add(date(2026, 1, 1), model, input_tokens=500, cost=500)
            clock.advance(days=5)
            api.refreshed_at = clock.after(days=-2)
            ledger.run_due()
            api.refreshed_at = None
            clock.advance(hours=1)
            ledger.run_due()
            finished, unfinished = ledger.runs("reconciliation")
            assert "so far" in unfinished.error
            assert (finished.result["days"], variance(ledger)) == (["2026-01-01", "2026-01-02"], 500)
