"""Pricing mistakes that other billing systems have shipped."""

from datetime import UTC, datetime

import pytest

from tests.support import MINI, chat_response
from tillbook import InsufficientCredit, InvalidRequest, UnknownModel, Usage, usd

SONNET = "anthropic/claude-sonnet-4-5"


def message(model="claude-sonnet-4-5", **usage):
    return {"type": "message", "model": model, "usage": usage}


def gemini(model="gemini-2.5-flash", queries=(), **usage):
    candidates = [{"groundingMetadata": {"webSearchQueries": list(queries)}}]
    return {"modelVersion": model, "usageMetadata": usage, "candidates": candidates}


def quantities(priced):
    return {line.unit: line.quantity for line in priced.lines}


def settled(ledger, model, response, **terms):
    hold = ledger.reserve("acme", model=model, input_tokens=10_000, max_output_tokens=1_000, **terms)
    return ledger.settle(hold.id, response=response)


CHAT = {"prompt_tokens": 1000, "completion_tokens": 300, "completion_tokens_details": {"reasoning_tokens": 200}}
RESPONSES = {"input_tokens": 1000, "output_tokens": 300, "output_tokens_details": {"reasoning_tokens": 200}}
CACHED = {"cached_tokens": 600}
THINKING = {"output_tokens_details": {"thinking_tokens": 200}}


@pytest.mark.parametrize(
    ("model", "response"),
    [
        ("openai/gpt-5", {"usage": CHAT | {"prompt_tokens_details": CACHED}}),
        ("openai/gpt-5", {"usage": RESPONSES | {"input_tokens_details": CACHED}}),
        ("groq/openai/gpt-oss-120b", {"usage": CHAT | {"prompt_tokens_details": CACHED, "queue_time": 0.1}}),
        ("deepseek/deepseek-chat", {"usage": CHAT | {"prompt_cache_hit_tokens": 600, "prompt_tokens_details": CACHED}}),
        ("x-ai/grok-4", {"usage": CHAT | {"completion_tokens": 100, "prompt_tokens_details": CACHED}}),
        (SONNET, message(input_tokens=400, cache_read_input_tokens=600, output_tokens=300, **THINKING)),
        (
            "google/gemini-2.5-flash",
            gemini(
                promptTokenCount=1000, cachedContentTokenCount=600, candidatesTokenCount=100, thoughtsTokenCount=200
            ),
        ),
    ],
)
def test_cached_and_reasoning_tokens_are_charged_once(offline, model, response):
    priced = offline.price(model, response=response)
    assert quantities(priced) == {"input_tokens": 400, "cache_read_tokens": 600, "output_tokens": 300}


def test_cache_writes_are_priced_by_lifetime(offline):
    lifetimes = {"ephemeral_5m_input_tokens": 60_000, "ephemeral_1h_input_tokens": 40_000}
    response = message(input_tokens=0, cache_creation_input_tokens=100_000, cache_creation=lifetimes)
    assert offline.price(response=response).amount == 465_000


@pytest.mark.parametrize(
    ("uncached", "amount"), [(50_000, 150_000 + 45_000 + 15_000), (50_001, 300_006 + 90_000 + 22_500)]
)
def test_the_whole_prompt_picks_the_tier_which_reprices_the_whole_call(offline, uncached, amount):
    response = message(input_tokens=uncached, cache_read_input_tokens=150_000, output_tokens=1_000)
    assert offline.price(response=response).amount == amount


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("requested", "served", "amount"),
    [(None, "priority", 3_500), (None, "Priority ", 3_500), ("priority", "default", 2_100), ("priority", None, 3_500)],
)
def test_the_tier_that_was_served_sets_the_price(funded, requested, served, amount):
    assert settled(funded, MINI, chat_response(service_tier=served), service_tier=requested).amount == amount


@pytest.mark.parametrize(
    ("labels", "amount"),
    [
        ({"service_tier": "batch"}, 37_500),
        ({"service_tier": "standard", "speed": "fast"}, 150_000),
        ({"service_tier": "standard", "speed": "standard"}, 75_000),
        ({"service_tier": "platinum", "speed": "warp"}, 75_000),
    ],
)
def test_anthropic_batch_and_fast_rates(offline, labels, amount):
    response = message("claude-opus-4-8", input_tokens=10_000, output_tokens=1_000, **labels)
    assert offline.price(response=response).amount == amount


def test_compaction_is_billed_on_top_of_the_totals(offline):
    answer = {"input_tokens": 23_000, "output_tokens": 1_000}
    iterations = [{"type": "compaction", "input_tokens": 80_000, "output_tokens": 3_500}, {"type": "message", **answer}]
    assert offline.price(response=message(**answer, iterations=iterations)).amount == 376_500


def test_an_unreported_overlap_of_cache_and_audio_prices_each_token_once(offline):
    audio = [{"modality": "AUDIO", "tokenCount": 80}]
    priced = offline.price(response=gemini(promptTokenCount=100, cachedContentTokenCount=90, promptTokensDetails=audio))
    assert quantities(priced) == {"input_audio_tokens": 10, "cache_read_tokens": 20, "cache_audio_read_tokens": 70}


@pytest.mark.parametrize(("model", "searches"), [("gemini-3-flash-preview", 2), ("gemini-2.5-flash", 1)])
def test_gemini_searches(offline, model, searches):
    priced = offline.price(response=gemini(model, queries="aba", promptTokenCount=10))
    assert quantities(priced)["web_searches"] == searches


def test_the_models_prefix_names_the_same_model(offline):
    priced = offline.price(response=gemini("models/gemini-2.5-pro", promptTokenCount=1_000))
    assert priced == offline.price("google/gemini-2.5-pro", usage=Usage(input_tokens=1_000))


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("model", "change", "before", "after"),
    [
        ("deepseek/deepseek-chat", datetime(2026, 12, 25, 16, 30, tzinfo=UTC), 2_700, 1_350),
        ("openai/o3", datetime(2025, 6, 10, tzinfo=UTC), 100_000, 20_000),
    ],
)
def test_the_rate_is_that_at_the_time_of_the_hold(ledger, clock, model, change, before, after):
    clock.now, usage = change, Usage(input_tokens=10_000)
    clock.advance(seconds=-1)
    ledger.set_credit_limit("acme", "unlimited")
    hold = ledger.reserve("acme", model=model, input_tokens=10_000)
    clock.advance(seconds=1)
    assert ledger.settle(hold.id, usage=usage).amount == before
    assert ledger.charge("acme", model=model, usage=usage).amount == after


@pytest.mark.parametrize(
    ("usage", "details"),
    [
        (CHAT, {"prompt_tokens_details": None, "prompt_cache_hit_tokens": None}),
        (CHAT, {"prompt_tokens_details": {"cached_tokens": None, "audio_tokens": None}}),
        (RESPONSES, {"input_tokens_details": None}),
        (RESPONSES, dict.fromkeys(["cache_creation", "cache_read_input_tokens", "server_tool_use", "iterations"])),
    ],
)
def test_null_details_are_the_same_as_absent(offline, usage, details):
    assert offline.price(MINI, response={"usage": usage | details}).amount == 330


def test_a_unit_without_a_rate_is_flagged_and_the_rest_is_booked(funded):
    usage = Usage(input_tokens=10_000, web_searches=1)
    assert funded.charge("acme", model="groq/llama-3.3-70b-versatile", usage=usage).amount == 5_900
    [review] = funded.reviews()
    assert "web_searches" in review.message


@pytest.mark.sqlite_is_enough
def test_an_unknown_model_is_refused_at_reserve(funded):
    with pytest.raises(UnknownModel, match="no-such-model"):
        funded.reserve("acme", model="openai/no-such-model", input_tokens=10)
    assert funded.balance("acme").held == 0


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("debt", [0, usd("1")])
def test_a_free_model_needs_no_credit(ledger, debt):
    ledger.record("acme", amount=debt)
    assert settled(ledger, "google/gemma-3", gemini("gemma-3", promptTokenCount=10)).amount == 0
    with pytest.raises(InsufficientCredit):
        ledger.reserve("acme", model=MINI, input_tokens=10)


@pytest.mark.sqlite_is_enough
def test_a_pricing_error_does_not_block_the_release(funded):
    hold = funded.reserve("acme", amount=usd("1"))
    with pytest.raises(UnknownModel):
        funded.settle(hold.id, response=chat_response(model="no-such-model"))
    with pytest.raises(InvalidRequest, match="no usage"):
        funded.settle(hold.id, response={"model": "gpt-4o-mini"})
    assert funded.release(hold.id).state == "released"
    assert funded.balance("acme").available == usd("10")


def test_one_search_at_ten_dollars_a_thousand(offline):
    [line] = offline.price(response=message(input_tokens=0, server_tool_use={"web_search_requests": 1})).lines
    assert (line.unit, line.rate, line.amount) == ("web_searches", 10_000_000_000, 10_000)
