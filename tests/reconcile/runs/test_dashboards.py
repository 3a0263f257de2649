"""The files that providers' dashboards export, reconciled as they are saved."""

from datetime import timedelta
from itertools import count, permutations

import pytest

from tests.reconcile.runs.dashboards import (
    ANTHROPIC_COST,
    ANTHROPIC_TOKENS,
    FILES,
    MIDNIGHT,
    OPENAI_COST,
    OPENAI_COST_HEADER,
    OPENAI_UNGROUPED_COST,
    OPENAI_USAGE,
    OPENROUTER,
    WHOLE_DAY,
    make_calls,
    period,
    save_export,
)
from tests.reconcile.runs.reports import DAY, found, on_sqlite, owed, spent, variance
from tests.support import NOON, Clock
from tillbook import InvalidRequest, Ledger, Usage, usd
from tillbook.pricing.book import PriceBook, Settings
from tillbook.providers import catalog
from tillbook.reconcile.provider_reports.names import ModelNames

OPUS = {"input_mtok": "5", "output_mtok": "25", "cache_read_mtok": "0.5"}
SHORT_OPENROUTER = "generation_id,created_at,cost_total,tokens_prompt,tokens_completion,model_permaslug,variant\n"


def settings(models=None, **source):
    return {"pricing": {"markup_bps": 5000, "models": models or {}}, "reconcile": dict.fromkeys(FILES, source)}


def with_settings(models=None, **source):
    return pytest.mark.parametrize("config", [settings(models, **source)], ids=[""])


OWN_KEYS = {"proj_a": "acme", "prod": "acme"}
mapped = with_settings(accounts=OWN_KEYS)


@pytest.fixture
def config():
    return settings()


@pytest.fixture
def reconcile(ledger, clock, tmp_path):
    numbers = count()

    def reconcile(provider, text, **terms):
        clock.advance(days=2)
        return ledger.reconcile(provider, file=save_export(tmp_path / f"{next(numbers)}.csv", text, clock()), **terms)

    return reconcile


def every_order(provider, texts, tmp_path, config, *, complete=False):
    """Reconciles the files twice in each order, on a new ledger each time. Yields the ledger and all findings."""
    saved_at = MIDNIGHT + timedelta(days=3)
    files = [save_export(tmp_path / f"{n}.csv", text, saved_at + timedelta(seconds=n)) for n, text in enumerate(texts)]
    for order in permutations(files):
        with Ledger(":memory:", config=config, clock=(clock := Clock()), background=False) as ledger:
            ledger.create_account("acme", credit_limit="unlimited")
            make_calls(ledger, provider)
            clock.advance(days=4)
            results = [ledger.reconcile(provider, file=file, complete=complete) for file in order * 2]
            assert all(result.matched == 2 or result.days == [DAY] for result in results)
            assert not any(finding.outcome == "booked" for run in results[len(order) :] for finding in run.findings)
            yield ledger, [finding for result in results for finding in result.findings]


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("accounts", [{}, OWN_KEYS], ids=["shared keys", "own keys"])
@pytest.mark.parametrize("provider", FILES)
def test_a_day_that_agrees_books_nothing_in_any_order_and_twice(provider, accounts, complete, tmp_path):
    texts = FILES[provider][:3]
    for _, findings in every_order(provider, texts, tmp_path, settings(accounts=accounts), complete=complete):
        assert findings == []


@pytest.mark.parametrize("provider", FILES)
def test_a_folder_of_exports_that_agree_books_nothing(provider, url, clock, tmp_path):
    with Ledger(url, config=settings(files=str(tmp_path / "*.csv")), clock=clock, background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        make_calls(ledger, provider)
        clock.advance(days=2)
        for number, text in enumerate(FILES[provider]):
            save_export(tmp_path / f"{number}.csv", text, clock())
        for _ in range(2):
            result = ledger.reconcile(provider)
            assert result.rows == sum(text.count("\n") - 1 for text in FILES[provider])
            assert result.findings == []


@pytest.mark.parametrize(
    ("provider", "texts", "cost"),
    [
        (
            "openai",
            [
                OPENAI_USAGE.replace("9000.0", "19000.0"),
                OPENAI_COST.replace(",0.09,", ",0.19,"),
                OPENAI_UNGROUPED_COST.replace("0.21168475", "0.31168475"),
            ],
            311_685 - 211_686,
        ),
        # Opus has $0.46 for tokens and $0.03 for searches, against our $0.380625. Haiku's rows round to nothing.
        ("anthropic", [ANTHROPIC_TOKENS.replace(",4100,", ",8100,"), ANTHROPIC_COST.replace("0.10", "0.20")], 109_375),
    ],
)
def test_usage_that_we_missed_is_booked_once_in_any_order(provider, texts, cost, tmp_path):
    for ledger, _ in every_order(provider, texts, tmp_path, settings()):
        assert variance(ledger) == cost


@on_sqlite
@pytest.mark.parametrize(
    ("provider", "text", "cost"),
    [
        (
            "openai",
            "start_time,start_time_iso,model,input_tokens,output_tokens,input_cached_tokens\n"
            f"1798156800,{DAY}T00:00:00+00:00,gpt-4o-2024-08-06,1000.0,100.0,400.0",
            1500 + 1000 + 500,
        ),
        (
            "openai",
            "start_time,start_time_iso,amount_value,amount_currency,line_item\n"
            f'1798156800,{DAY}T00:00:00+00:00,1.234,usd,"gpt-4o-2024-08-06, input"',
            1_234_000,
        ),
        (
            "anthropic",
            "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_write_5m,"
            "usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens\n"
            f"{DAY},claude-opus-4-5-20251101,1000,400,0,2000,100",
            5000 + 2500 + 1000 + 2500,
        ),
        ("anthropic", f"usage_date_utc,model,token_type,cost_usd\n{DAY},Claude Opus 4.5,output,2.50", 2_500_000),
    ],
)
def test_the_columns_that_matter_are_enough(reconcile, provider, text, cost):
    assert found(reconcile(provider, text)) == [("unseen", "booked", 0, cost)]


@pytest.mark.parametrize(
    ("provider", "name", "model"),
    [
        ("anthropic", "Claude Opus 4.5", "claude-opus-4-5"),
        ("anthropic", "Claude Opus 4", "claude-opus-4-0"),
        ("anthropic", "Claude Haiku 3.5", "claude-3-5-haiku-latest"),
        ("anthropic", "Claude Sonnet 3.5 2024-10-22", "claude-3-5-sonnet"),
        ("anthropic", "Claude Opus 4.99", "Claude Opus 4.99"),
        ("openrouter", "anthropic/claude-4.6-opus-20260205", "anthropic/claude-opus-4.6"),
        ("openrouter", "openai/gpt-5-mini-2025-08-07", "openai/gpt-5-mini"),
        ("openrouter", "qwen/qwen3-8b-04-28", "qwen/qwen3-8b"),
        ("openrouter", "qwen/qwen3-8b-04-28:nitro", "qwen/qwen3-8b"),
        ("openrouter", "openai/gpt-oss-120b:free", "openai/gpt-oss-120b:free"),
    ],
)
def test_display_names_and_permaslugs_match_their_models(provider, name, model):
    prices = PriceBook(1, NOON, "", Settings(), catalog.installed()[1])
    assert ModelNames(prices.models, provider).full_name(name) == f"{provider}/{model}"


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("accounts", [{}, OWN_KEYS], ids=["shared keys", "own keys"])
def test_a_name_that_matches_no_model_is_not_booked_on_top(accounts, complete, tmp_path):
    texts = [ANTHROPIC_TOKENS.replace("claude-opus-4-5", "grand"), ANTHROPIC_COST.replace("Claude Opus 4.5", "Grand")]
    for _, findings in every_order("anthropic", texts, tmp_path, settings(accounts=accounts), complete=complete):
        assert {finding.outcome for finding in findings} == {"reported"}
        assert all("matches no model" in finding.note for finding in findings)


@on_sqlite
def test_an_unmatched_name_does_not_make_our_searches_count_twice(ledger, reconcile):
    make_calls(ledger, "anthropic")
    text = f"{ANTHROPIC_COST}{DAY},Grand,Default,prod,message,≤ 200k,output,7.00,7.00,token"
    assert found(reconcile("anthropic", text)) == [("unseen", "reported", 0, usd(7))]


@on_sqlite
def test_only_a_complete_report_books_what_an_unmatched_name_costs_beyond_our_calls(ledger, reconcile):
    ledger.record("acme", model="anthropic/claude-opus-4-5", usage=Usage(output_tokens=40_000))
    text = f"usage_date_utc,model,token_type,cost_usd\n{DAY},Grand,output,3.00"
    assert found(reconcile("anthropic", text)) == [("unseen", "reported", 0, usd(3))]
    assert owed(ledger) == usd(1)
    reconcile("anthropic", text, complete=True)
    assert owed(ledger) == usd(3)


@on_sqlite
@pytest.mark.parametrize("complete", [False, True])
@with_settings({"anthropic/claude-opus-4-5-20251101": OPUS, "openai/ft:gpt-4o-mini-2024-07-18:org::a1": OPUS})
def test_a_model_that_the_operator_priced_is_found_under_its_familys_name(ledger, reconcile, complete):
    for model in ("claude-opus-4-5-20251101", "claude-opus-4-5"):
        ledger.record("acme", model=f"anthropic/{model}", usage=Usage(output_tokens=40_000))
    ledger.record("acme", model="openai/ft:gpt-4o-mini-2024-07-18:org::a1", usage=Usage(output_tokens=40_000))
    costs = f"usage_date_utc,model,token_type,cost_usd\n{DAY},Claude Opus 4.5,output,2.00"
    assert found(reconcile("anthropic", costs, complete=complete)) == []
    costs = f'{OPENAI_COST_HEADER}{WHOLE_DAY},1.25,usd,"ft-gpt-4o-mini-2024-07-18, output"'
    assert found(reconcile("openai", costs, complete=complete)) == [("variance", "booked", 0, 250_000)]


@on_sqlite
@mapped
def test_a_lower_cost_without_tokens_refunds_no_customer(ledger, reconcile):
    make_calls(ledger, "openai")
    before = spent(ledger)
    reconcile("openai", OPENAI_COST.replace(",0.09,", ",0.01,"), complete=True)
    reconcile("openai", f"day,model,key,input_tokens,output_tokens,cost\n{DAY},gpt-5,proj_a,0,0,0.11")
    assert (spent(ledger), variance(ledger)) == (before, -80_000)


@on_sqlite
@pytest.mark.parametrize("tokens", [",", "0,0"])
@pytest.mark.parametrize(("cost", "findings"), [("0.0045", []), ("0.004", [("cost", "booked", 0, -500)])])
def test_a_call_with_a_cost_and_no_tokens_refunds_nothing(ledger, reconcile, tokens, cost, findings):
    make_calls(ledger, "openrouter")
    text = f"{SHORT_OPENROUTER}gen-0,{DAY} 12:00:00,{cost},{tokens},anthropic/claude-4.5-sonnet-20250929,standard"
    assert found(reconcile("openrouter", text)) == findings
    assert spent(ledger) == 6750


@on_sqlite
@pytest.mark.parametrize("tokens", [",", "1000,100"])
def test_a_call_whose_cost_agrees_stays_whatever_its_model_is_called(ledger, reconcile, tokens):
    make_calls(ledger, "openrouter")
    assert found(reconcile("openrouter", f"{SHORT_OPENROUTER}gen-0,{DAY},0.0045,{tokens},openai/gpt-5,")) == []


@on_sqlite
@pytest.mark.parametrize("model", ["openai/gpt-oss-120b", "anthropic/claude-sonnet-4.5"], ids=["listed", "unlisted"])
@pytest.mark.parametrize("has_crashed", [False, True])
def test_a_free_variant_is_not_billed_at_the_paid_rate(ledger, reconcile, model, has_crashed):
    hold = ledger.reserve("acme", model=f"openrouter/{model}", input_tokens=1000, max_output_tokens=100)
    (ledger.heartbeat if has_crashed else ledger.settle)(
        hold.id, provider_request_id="gen-0", **{"usage_so_far" if has_crashed else "usage": Usage(input_tokens=1000)}
    )
    text = f"{SHORT_OPENROUTER}gen-0,{DAY} 12:00:00,0,1000,100,{model},free"
    assert reconcile("openrouter", text).matched == 1
    assert (spent(ledger), owed(ledger)) == (0, 0)
    assert found(reconcile("openrouter", text)) == []


@on_sqlite
def test_an_empty_cost_is_not_zero_beside_a_zero_for_own_keys(ledger, reconcile):
    make_calls(ledger, "openrouter")
    assert found(reconcile("openrouter", OPENROUTER.replace("0.0045", ""))) == []


@on_sqlite
def test_a_day_that_an_export_has_only_in_part_is_skipped(ledger, reconcile):
    make_calls(ledger, "openai")
    afternoon = OPENAI_USAGE.replace(WHOLE_DAY, period(MIDNIGHT + timedelta(hours=13), 11)).splitlines()
    minute = ANTHROPIC_TOKENS.replace("12:00", "12:07")
    for result in (reconcile("openai", f"{afternoon[0]}\n{afternoon[2]}"), reconcile("anthropic", minute)):
        assert (result.days, result.skipped_days, result.findings) == ([], [DAY], [])


@on_sqlite
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OPENROUTER, "export of openrouter, not of openai"),
        (OPENAI_USAGE.replace("gpt-4o-mini-2024-07-18", "").replace("gpt-5-2025-08-07", ""), "grouped by model"),
        (OPENAI_USAGE.replace(WHOLE_DAY, period(MIDNIGHT + timedelta(hours=8))), "Line 3.*another day of UTC"),
        (OPENAI_COST.replace("usd", "eur"), "Line 3.*USD"),
        (OPENAI_COST.replace("line_item", "item"), "export of openai, but it has no column line_item"),
    ],
    ids=["another provider's", "no models", "days of another zone", "euros", "a missing column"],
)
def test_an_export_that_cannot_be_compared_says_why(reconcile, text, message):
    with pytest.raises(InvalidRequest, match=message):
        reconcile("openai", text)


@on_sqlite
def test_anthropics_tokens_without_their_cache_writes_are_refused(reconcile):
    header = "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_read"
    with pytest.raises(InvalidRequest, match="no column usage_input_tokens_cache_write"):
        reconcile("anthropic", f"{header},usage_output_tokens\n2026-12-24,claude-haiku-4-5,1,0,1\n")


@on_sqlite
@with_settings(columns={"day": "when", "cost": "cents"}, cost_unit="cents", timezone="Asia/Tokyo")
def test_settings_for_other_files_do_not_reach_an_export(ledger, reconcile):
    make_calls(ledger, "anthropic")
    result = reconcile("anthropic", ANTHROPIC_COST)
    assert (result.days, result.findings) == ([DAY], [])


@on_sqlite
def test_a_day_that_was_booked_twice_under_a_display_name_is_put_right(ledger, reconcile, monkeypatch):
    ledger.record("acme", model="anthropic/claude-opus-4-5", usage=Usage(output_tokens=40_000))
    text = f"usage_date_utc,model,token_type,cost_usd\n{DAY},Claude Opus 4.5,output,1.00"
    with monkeypatch.context() as earlier:  # Release 0.1.0 took the name for a model of its own.
        earlier.setattr(ModelNames, "_candidates", lambda self, name: {f"anthropic/{name}": name})
        reconcile("anthropic", text)
    assert owed(ledger) == usd(2)
    reconcile("anthropic", text)
    assert owed(ledger) == usd(1)


SHORT_ANTHROPIC = (
    "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_write_5m,"
    "usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens\n"
)


@pytest.mark.sqlite_is_enough
def test_missed_cache_writes_that_last_an_hour_are_booked_at_their_own_rate(ledger, reconcile):
    usage = Usage(input_tokens=80_000, cache_write_tokens=80_000, cache_write_1h_tokens=30_000)
    ledger.record("acme", model="anthropic/claude-opus-4-5", usage=usage)
    text = f"{SHORT_ANTHROPIC}{DAY},claude-opus-4-5,0,50000,130000,0,0"
    assert found(reconcile("anthropic", text)) == [("variance", "booked", 0, usd(1))]


@pytest.mark.sqlite_is_enough
def test_the_tokens_of_a_free_refusal_are_not_booked(ledger, reconcile):
    refusal = {"type": "message", "content": [], "stop_reason": "refusal", "usage": {"input_tokens": 100_000}}
    assert ledger.record("acme", model="anthropic/claude-fable-5", response=refusal).cost == 0
    text = f"{SHORT_ANTHROPIC}{DAY},claude-fable-5,100000,0,0,0,0"
    assert found(reconcile("anthropic", text)) == [("ambiguous", "reported", 0, 0)]


@on_sqlite
@pytest.mark.parametrize(
    ("usage", "column", "cost"),
    [
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, None, 21_000),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, "0.01", 11_000),
        ({}, None, 1000),
    ],
    ids=["only the fee", "fee and inference", "no cost in the answer"],
)
def test_openrouters_row_sets_the_price_unless_it_may_be_only_a_fee(ledger, reconcile, usage, column, cost):
    answer = {"id": "gen-0", "usage": {"prompt_tokens": 1000, "completion_tokens": 100} | usage}
    charge = ledger.record("acme", model="openrouter/openai/gpt-4o", response=answer)
    header, row = SHORT_OPENROUTER.strip(), f"gen-0,{DAY} 12:00:00,0.001,1000,100,openai/gpt-4o,standard"
    reconcile("openrouter", f"{header},byok_usage_inference\n{row},{column}" if column else f"{header}\n{row}")
    charge = ledger.get_charge(charge.id)
    assert (charge.cost, charge.amount, charge.estimated) == (cost, cost * 3 // 2, False)
