"""What providers bill and genai-prices leaves out, and how the corrections meet other catalogs."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.till import has
from tests.in_memory.till import provider as provider_of_cards
from tests.pricing.catalogs import ONE, TWO, USAGE, lab, model, provider, saved, updater
from tests.support import NOON
from tillbook import Ledger, UnknownModel, Usage
from tillbook.prices.rules.adoption import blended
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.corrections import EarlierTiers, MissingModel, corrected
from tillbook.pricing.price import OtherModel, Used, price
from tillbook.providers import catalog, corrections

BOOK = PriceBook(1, NOON, "", Settings(), catalog.installed()[1])
THOUSAND = {"input_tokens": 1_000, "output_tokens": 1_000}
MILLION = {"input_tokens": 10**6, "output_tokens": 10**6}
LONG = {"input_tokens": 100_000, "output_tokens": 1_000}
CACHED = {"input_tokens": 100_000, "cache_read_tokens": 100_000}
AUDIO = {"input_tokens": 1_000, "input_audio_tokens": 1_000}
WRITTEN = {"input_tokens": 1_000, "cache_write_tokens": 1_000}
SEARCHED = THOUSAND | {"web_searches": 1}
FOR_12_HOURS = dict.fromkeys(("input_tokens", "cache_write_tokens", "cache_write_12h_tokens"), 100_000)
FOR_AN_HOUR = dict.fromkeys(("input_tokens", "cache_write_tokens", "cache_write_1h_tokens"), 1_000)


def quote(name, counts, at="2026-12-25T12:00", book=BOOK, **served):
    moment = datetime.fromisoformat(at).replace(tzinfo=UTC)
    return price(book, 0, Used(usage=Usage(**counts), model=name, **served), moment)


def book_of(*providers):
    return PriceBook(1, NOON, "", Settings(), corrections.attached(catalog.parse(json.dumps(providers))))


@pytest.mark.parametrize(
    ("name", "counts", "terms", "cost"),
    [
        ("anthropic/claude-opus-5", THOUSAND, {"region": "us"}, 33_000),
        ("anthropic/claude-opus-5", THOUSAND, {"region": "global"}, 30_000),
        ("anthropic/claude-opus-5", THOUSAND, {"region": "not_available", "service_tier": "standard"}, 30_000),
        ("anthropic/claude-opus-5", THOUSAND, {"region": "US", "service_tier": "fast"}, 66_000),
        ("anthropic/claude-opus-5", THOUSAND, {"region": "us", "service_tier": "batch"}, 16_500),
        ("anthropic/claude-opus-5", CACHED | {"web_searches": 1}, {"region": "us"}, 55_000 + 10_000),
        ("anthropic/claude-opus-5", FOR_AN_HOUR, {"region": "us", "service_tier": "fast"}, 22_000),
        ("anthropic/claude-haiku-5-5", {"input_tokens": 200_000}, {"region": "us"}, 110_000),
        ("anthropic/claude-opus-4-1", THOUSAND, {"service_tier": "batch"}, 45_000),
        ("vertex/claude-opus-5", THOUSAND, {"region": "us-east5"}, 33_000),
        ("vertex/claude-sonnet-5", THOUSAND, {"region": "eu", "service_tier": "batch"}, 6_600),
        ("vertex/gemini-2.5-pro", THOUSAND, {}, 11_250),
        ("vertex_ai/gemini-2.5-pro", {"input_tokens": 300_000}, {"at": "2027-06-01"}, 750_000),
        ("vertex/gemini-2.5-pro", THOUSAND, {"service_tier": "batch"}, 5_625),
        ("vertex/gemini-2.5-pro", THOUSAND, {"service_tier": "priority"}, 20_250),
        ("vertex/gemini-2.5-pro", {"web_searches": 1}, {}, 35_000),
        ("google/gemini-2.5-pro", THOUSAND, {"region": "global"}, 11_250),
        ("google/gemini-2.5-pro", THOUSAND, {}, 4_500),
        (None, THOUSAND, {"provider": "vertex", "served_model": "gemini-2.5-pro"}, 11_250),
        ("vertex/gemini-2.5-flash", AUDIO, {}, 1_000),
        ("gemini/gemini-2.5-flash", AUDIO, {}, 300),
        ("vertex/gemini-3.8-flash", LONG, {"at": "2027-01-01"}, 157_500),
        ("mistral/mistral-large-latest", THOUSAND, {"at": "2026-08-21"}, 2_000),
        ("mistral/mistral-large-2411", THOUSAND, {"at": "2026-05-31"}, 8_000),
        ("openai/gpt-6-sol", THOUSAND, {"region": "eu"}, 13_200),
        ("google/gemini-3.8-flash", LONG, {"service_tier": "priority"}, 141_750),
        ("google/gemini-3.8-flash", LONG, {"service_tier": "priority", "at": "2027-01-01"}, 283_500),
        ("google/gemini-3.8-flash", LONG | {"web_searches": 1}, {"service_tier": "flex"}, 39_375 + 14_000),
        ("google/gemini-3.1-pro-preview", CACHED, {"service_tier": "flex"}, 20_000),
        ("google/gemini-3.1-pro-preview", {"input_tokens": 300_000}, {"service_tier": "priority"}, 2_160_000),
        ("google/gemini-3.5-flash-lite", CACHED, {"service_tier": "priority"}, 5_000),
        ("google/gemini-3.7-flash", LONG, {"service_tier": "batch"}, 39_375),
        ("openai/gpt-4o", THOUSAND, {"service_tier": "batch", "at": "2026-10-01"}, 6_250),
        ("openai/gpt-4o", THOUSAND, {"service_tier": "priority", "at": "2026-10-01"}, 21_250),
        ("openai/gpt-5.6-sol", THOUSAND, {"service_tier": "batch", "at": "2026-08-01"}, 17_500),
        ("openai/gpt-5.6-sol", THOUSAND, {"service_tier": "batch", "at": "2026-09-01"}, 12_000),
        ("openai/gpt-5.6-sol", THOUSAND, {"service_tier": "batch"}, 17_500),
        ("azure/gpt-4o", THOUSAND, {"service_tier": "batch", "region": "global"}, 6_250),
        ("groq/llama-3.3-70b-versatile", THOUSAND, {"service_tier": "flex"}, 1_380),
        ("groq/llama-3.3-70b-versatile", THOUSAND, {"service_tier": "on_demand"}, 1_380),
        ("openai/gpt-6.1-terra", FOR_12_HOURS, {}, 250_000),
        ("openai/gpt-6.2-sol", FOR_12_HOURS, {"service_tier": "batch"}, 250_000),
        ("openai/gpt-6-sol", FOR_12_HOURS, {"service_tier": "flex", "at": "2026-10-01"}, 250_000),
        ("openai/gpt-6.2-sol", FOR_12_HOURS | {"input_tokens": 300_000}, {}, 800_000 + 1_000_000),
        ("openai/gpt-5", {"code_executions": 4}, {"service_tier": "flex"}, 120_000),
        ("openai/gpt-5.3-codex", {"web_searches": 1}, {}, 10_000),
        ("openai/gpt-4o-search-preview", THOUSAND, {}, 37_500),
        ("openai/gpt-4o-mini-search-preview-2025-03-11", THOUSAND | {"web_searches": 1}, {}, 25_750),
        ("openai/gpt-4o-mini", THOUSAND, {}, 750),
        ("openai/gpt-5-search-api", THOUSAND, {}, 21_250),
        ("openai/ft:gpt-4o-2024-08-06:acme::x1", CACHED, {}, 187_500),
        ("openai/ft:gpt-4o-mini-2024-07-18:acme::x1", CACHED, {}, 15_000),
        ("openai/ft:gpt-4o-mini-2024-07-18:acme::x1", CACHED, {"service_tier": "batch"}, 7_500),
        ("openai/ft:gpt-4.1-mini-2025-04-14:acme::x1", CACHED, {}, 20_000),
        ("openai/gpt-4o-audio-preview", THOUSAND | {"output_audio_tokens": 1_000}, {}, 82_500),
        ("github-copilot/gemini-4-carbon", THOUSAND, {}, 24_000),
        ("github-copilot/gemini-4-carbon", THOUSAND, {"at": "2026-11-30"}, 12_000),
    ],
)
def test_a_call_costs_what_its_provider_bills(name, counts, terms, cost):
    has(quote(name, counts, **terms), cost=cost, unpriced=())


@pytest.mark.parametrize(
    ("name", "at", "cost"),
    [
        ("deepseek-v4-pro", "2026-12-26T07:00", 2_640_000),  # Saturday
        ("deepseek-v4-pro", "2026-12-27T02:00", 2_640_000),  # Sunday
        ("deepseek-v4-pro", "2026-12-28T02:00", 5_280_000),
        ("deepseek-v4-pro", "2026-12-28T05:00", 2_640_000),
        ("deepseek-v4-pro", "2027-01-01T07:00", 2_640_000),  # A public holiday
        ("deepseek-v4-pro", "2026-08-22T07:00", 5_280_000),  # The last Saturday with peak rates
        ("deepseek-v4-pro", "2026-08-14T07:00", 1_305_000),  # Before there were peak rates
        ("deepseek-v4-flash", "2026-09-01T07:00", 1_760_000),
        ("deepseek-v4-flash", "2026-09-12T07:00", 750_000),
        ("deepseek-flash", "2026-12-25T07:00", 1_500_000),
        ("deepseek-flash", "2026-12-26T07:00", 750_000),
        ("deepseek-chat", "2026-12-26T07:00", 1_370_000),
    ],
)
def test_deepseeks_peak_rates_are_for_working_days(name, at, cost):
    assert quote(f"deepseek/{name}", MILLION, at).cost == cost

    # An update with a held change lays a card's schedules out in another way.
    listed = BOOK.providers["deepseek"]
    rewritten = provider_of_cards(*(blended(card, card, ()) for card in listed.decoded().values()))
    updated = replace(BOOK, providers={"deepseek": replace(listed, cards=rewritten.cards)})
    assert quote(f"deepseek/{name}", MILLION, at, updated).cost == cost


@pytest.mark.parametrize(
    ("name", "served", "cost"),
    [
        ("bedrock/global.anthropic.claude-opus-5", "claude-opus-5", 30_000),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", 18_000),
        ("bedrock/global.openai.gpt-6-sol", "openai.gpt-6-sol", 12_000),
        ("bedrock/global.anthropic.claude-fable-5-2", "claude-opus-5", 30_000),
        ("bedrock/us.anthropic.claude-opus-5", "claude-opus-5", 33_000),
        ("bedrock/global.anthropic.claude-opus-5", "us.anthropic.claude-opus-5", 33_000),
        ("bedrock/us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", 21_600),
        ("openrouter/openai/gpt-oss-20b:free", "openai/gpt-oss-20b", 0),
        ("fireworks/kimi-k3-us", "accounts/fireworks/models/kimi-k3", 27_000),
    ],
)
def test_a_profile_in_the_requested_name_sets_the_price_of_a_bare_served_name(name, served, cost):
    assert quote(name, THOUSAND, served_model=served).cost == cost


def test_a_call_to_govcloud_keeps_its_region_through_a_correction(funded):
    name, usage = "bedrock/us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(**THOUSAND)
    charge = funded.record("acme", model=name, usage=usage)
    has(charge, cost=21_600, region="us-gov", unpriced=None)
    assert funded.correct(charge.id, usage=Usage(input_tokens=1_000), reason="recount").cost == 3_600


@pytest.mark.parametrize(
    ("name", "said", "region", "cost"),
    [
        ("vertex/gemini-2.5-pro", {}, "vertex", 11_250),
        ("google/gemini-2.5-pro", {"trafficType": "ON_DEMAND"}, "vertex", 11_250),
        ("google/gemini-2.5-pro", {}, None, 4_500),
    ],
)
def test_the_name_or_the_response_says_that_vertex_served_a_call(offline, name, said, region, cost):
    usage = {"promptTokenCount": 1_000, "candidatesTokenCount": 1_000, **said}
    hold = offline.reserve("acme", model=name, input_tokens=1_000, max_output_tokens=1_000)
    assert hold.amount == (4_500 if said else cost)
    charge = offline.settle(hold.id, response={"modelVersion": "gemini-2.5-pro", "usageMetadata": usage})
    has(charge, model="google/gemini-2.5-pro", region=region, cost=cost, estimated=False)
    twice = Usage(input_tokens=2_000, output_tokens=2_000)
    assert offline.correct(charge.id, usage=twice, reason="recount").cost == 2 * cost


def test_a_response_from_vertex_does_not_undo_the_location_of_its_hold(offline):
    usage = {"promptTokenCount": 100_000, "trafficType": "ON_DEMAND"}
    hold = offline.reserve("acme", model="vertex/gemini-3.8-flash", input_tokens=100_000, region="eu")
    has(offline.settle(hold.id, response={"usageMetadata": usage}), region="eu", cost=82_500)


@pytest.mark.parametrize(
    ("name", "prompt", "answer", "yuan"),
    [
        ("glm-5.1", 31_999, 1_000, (6, 1.3, 24)),
        ("glm-5.1", 32_000, 1_000, (8, 2, 28)),
        ("glm-5-turbo", 32_000, 10, (7, 1.8, 26)),
        ("glm-5", 32_000, 10, (6, 1.5, 22)),
        ("glm-4.7", 1_000, 199, (2, 0.4, 8)),
        ("glm-4.7", 1_000, 200, (3, 0.6, 14)),
        ("glm-4.7", 32_000, 10, (4, 0.8, 16)),
        ("glm-4.7", 32_000, 200, (4, 0.8, 16)),
        ("glm-4.5-air", 1_000, 199, (0.8, 0.16, 2)),
        ("glm-4.5-air", 1_000, 200, (0.8, 0.16, 6)),
        ("glm-4.5-air", 32_000, 200, (1.2, 0.24, 8)),
        ("glm-5.2", 32_000, 200, (8, 2, 28)),
    ],
)
def test_zhipus_rates_follow_the_lengths_of_prompt_and_answer(offline, name, prompt, answer, yuan):
    found = quote(f"zhipuai/{name}", {"input_tokens": prompt, "cache_read_tokens": 1, "output_tokens": answer})
    # The catalog converts at 7.25 yuan to the dollar, and rounds to three decimals.
    assert [line.cost_rate * 7.25 / 10**6 for line in found.lines] == pytest.approx(yuan, rel=0.005)
    assert found.unpriced == ()
    hold = offline.reserve("acme", model=f"zhipuai/{name}", input_tokens=prompt, max_output_tokens=answer)
    assert hold.amount >= found.cost


@pytest.mark.parametrize(
    ("name", "counts", "doubted", "sure"),
    [
        ("deepseek/deepseek-v4-pro", THOUSAND, {"at": "2028-01-03T07:00"}, {"at": "2027-12-31T07:00"}),
        ("deepseek/deepseek-flash", THOUSAND, {"at": "2028-01-03T02:00"}, {"at": "2028-01-03T05:00"}),
        ("deepseek/deepseek-flash", THOUSAND, {"at": "2031-10-01T02:00"}, {"at": "2028-01-02T02:00"}),
        ("deepseek/deepseek-chat", THOUSAND, {}, {"served_model": "deepseek-v4-flash"}),
        ("mistral/mistral-large-latest", THOUSAND, {}, {"served_model": "mistral-large-2512"}),
        ("mistral/magistral-medium-latest", THOUSAND, {}, {"at": "2026-07-31"}),
        ("mistral/mistral-medium", THOUSAND, {}, {"at": "2026-08-31"}),
        ("x-ai/grok-code-fast-1", THOUSAND, {}, {"reported_cost": 3_000}),
        ("openai/gpt-5.5-pro", MILLION, {"service_tier": "batch"}, {}),
        ("openai/gpt-5.5", MILLION, {"service_tier": "priority"}, {"service_tier": "priority", "counts": LONG}),
        ("openai/gpt-6-astra-healthcare", WRITTEN, {}, {"counts": THOUSAND}),
        ("openai/gpt-6.2-sol-healthcare", WRITTEN, {"service_tier": "fast"}, {}),
        (
            "openai/gpt-6.2-sol",
            THOUSAND,
            {"service_tier": "ultrafast", "at": "2027-03-01T07:59"},
            {"service_tier": "ultrafast", "at": "2027-03-01T08:00"},
        ),
        ("google/gemini-2.5-pro", SEARCHED, {}, {"at": "2026-11-30"}),
        ("google/gemini-4-neon", WRITTEN, {"at": "2027-01-12", "region": "vertex"}, {"at": "2027-01-12"}),
        ("meta/muse-ember-1.1", THOUSAND, {"at": "2026-12-10"}, {}),
        ("github-copilot/gemini-4-argon", THOUSAND, {}, {"at": "2026-11-30"}),
        ("groq/openai/gpt-oss-120b", THOUSAND, {"at": "2026-11-15"}, {}),
        ("groq/openai/gpt-oss-safeguard-20b", CACHED, {"service_tier": "batch"}, {}),
        ("perplexity/sonar-pro", THOUSAND, {}, {"reported_cost": 24_000}),
        ("perplexity/perplexity/sonar", SEARCHED, {"service_tier": "default"}, {"service_tier": "fast"}),
        ("openrouter/mistralai/mistral-large-4-0", THOUSAND, {}, {"service_tier": "mistral/eu"}),
        ("openrouter/meta/muse-ember", WRITTEN, {}, {"counts": THOUSAND}),
        ("together/together/Tev1-4B-experimental", {"input_tokens": 1_000}, {}, {"reported_cost": 40}),
        ("zai/glm-5.3-flash", THOUSAND, {"at": "2026-09-09T16:00"}, {"at": "2026-09-09T15:59"}),
    ],
)
def test_a_call_whose_price_is_in_doubt_is_marked_and_its_neighbour_is_not(name, counts, doubted, sure):
    assert len(quote(name, counts, **doubted).unpriced) == 1
    assert quote(name, **{"counts": counts} | sure).unpriced == ()


def test_a_mark_and_prices_by_length_give_way_to_a_catalog_that_has_the_price():
    tiered = {"input_mtok": {"base": 1, "tiers": [{"start": 50_000, "price": 3}]}}
    later = book_of(
        provider("github-copilot", model("gemini-4-argon", {"input_mtok": 4, "output_mtok": 20})),
        provider("zhipuai", model("GLM-5", tiered)),
    )
    has(quote("github-copilot/gemini-4-argon", THOUSAND, book=later), cost=24_000, unpriced=())
    assert quote("zhipuai/glm-5", {"input_tokens": 40_000}, book=later).cost == 40_000


def test_other_models_share_the_calls_region_and_profile():
    advisor = (OtherModel("claude-opus-5", Usage(**THOUSAND)),)
    assert quote("anthropic/claude-sonnet-5", {}, other_models=advisor, region="us").cost == 33_000
    assert quote("bedrock/global.anthropic.claude-fable-5-2", {}, other_models=advisor).cost == 30_000


@pytest.mark.parametrize(
    ("name", "counts", "terms", "mark"),
    [
        ("openai/gpt-4o", THOUSAND, {"service_tier": "scale"}, "service tier scale"),
        ("openai/gpt-6.3-astra", THOUSAND, {"service_tier": "ultrafast"}, "service tier ultrafast"),
        ("anthropic/claude-opus-5", THOUSAND, {"service_tier": "priority"}, "service tier priority"),
        ("anthropic/claude-opus-5", THOUSAND, {"region": "eu"}, "region eu"),
        ("azure/claude-opus-5", THOUSAND, {"region": "us"}, "region us"),
        ("openai/gpt-4o", FOR_12_HOURS, {}, "cache_write_12h_tokens"),
    ],
)
def test_a_premium_that_nobody_priced_is_a_mark(name, counts, terms, mark):
    assert quote(name, counts, **terms).unpriced == (mark,)
    assert quote(name, counts, reported_cost=5, **terms).unpriced == ()


@pytest.mark.parametrize(("tier", "marks"), [("scale", ("service tier scale",)), ("made-up", ())])
def test_a_tier_that_was_only_asked_for_is_a_mark_only_if_providers_have_one_of_that_name(tier, marks):
    assert price(BOOK, 0, Used(usage=USAGE), NOON, ["openai/gpt-4o"], tier).unpriced == marks


def test_a_catalogs_own_price_wins_and_a_correction_follows_its_standard_rates():
    standard = {"input_mtok": 10, "cache_read_mtok": 1}
    priority = {"prices": {"input_mtok": 30}, "when": {"service_tier": "priority"}}
    from_2027 = [priority | {"constraint": {"start_date": "2027-02-01"}}]
    written = {"input_mtok": 1, "cache_write_mtok": 2, "cache_write_12h_mtok": 3, "code_executions_kcount": 7}
    tuned = model("tuned", {"input_mtok": 9}, match={"starts_with": "ft:gpt-4.1"})
    later = book_of(
        provider("google", model("gemini-3.8-flash", standard, price_variants=from_2027, context_window=7)),
        provider("openai", model("gpt-6-sol", written), tuned),
        provider("github-copilot", model("gemini-4-carbon", {"input_mtok": 3, "output_mtok": 10})),
    )
    half_cached = {"input_tokens": 2_000, "cache_read_tokens": 1_000}
    for at, cost in (("2027-01-31", 18_000 + 1_800), ("2027-02-01", 30_000 + 1_000)):
        assert quote("google/gemini-3.8-flash", half_cached, at, later, service_tier="priority").cost == cost
    assert quote("openai/gpt-6-sol", FOR_12_HOURS | {"code_executions": 1}, book=later).cost == 307_000
    assert quote("openai/ft:gpt-4.1-2025-04-14:a", THOUSAND, book=later).cost == 9_000
    assert quote("github-copilot/gemini-4-carbon", THOUSAND, book=later).cost == 13_000
    assert later.models.named("google/gemini-3.8-flash").card.context_window == 7


def test_every_correction_changes_some_model_of_the_installed_catalog():
    idle = {one for of_provider in corrections.shipped().values() for one in map(repr, of_provider)}
    for id, of_provider in corrections.shipped().items():
        listed = BOOK.providers[id]
        cards = [card for source in (id, *listed.resells) for card in BOOK.providers[source].decoded().values()]
        for one in of_provider:
            if isinstance(one, MissingModel):
                is_used = BOOK.models.named(f"{id}/{one.id}").card.id == one.id
            else:
                is_used = repr(one) in idle and any(corrected(card, "", [one]) != card for card in cards)
            idle -= {repr(one)} if is_used else set()
    assert idle == set()


@pytest.mark.parametrize(
    ("name", "max_output_tokens", "context_window"),
    [
        ("anthropic/claude-opus-5", 128_000, 1_000_000),
        ("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", 64_000, 200_000),
        ("vertex/claude-opus-4-1@20250805", 32_000, 200_000),
        ("openrouter/anthropic/claude-opus-4.8", 128_000, 1_000_000),
        ("openai/gpt-4o-2024-08-06", 16_384, 128_000),
        ("openai/gpt-4o-2024-05-13", 4_096, 128_000),
        ("azure/gpt-5.2", 128_000, 400_000),
        ("azure/gpt-5.2-chat", 16_384, 400_000),
        ("openai/gpt-5-chat-latest", 16_384, 400_000),
        ("bedrock/openai.gpt-5.4", 128_000, 1_050_000),
        ("gemini/gemini-2.5-pro", 65_535, 1_048_576),
        ("deepseek/deepseek-v4-pro", 393_216, 1_000_000),
        ("deepseek/deepseek-chat", 8_192, 64_000),
        ("deepseek/deepseek-reasoner", 65_536, 64_000),
        ("vertex/gemini-4-argon", 65_536, 1_048_576),
        ("vertex/claude-sonnet-4-6", 64_000, 1_000_000),
        ("bedrock/us.anthropic.claude-sonnet-4-6", 64_000, 1_000_000),
        ("anthropic/claude-sonnet-4-6", 128_000, 1_000_000),
        ("azure/deepseek-v4-pro", None, 1_000_000),
        ("groq/llama-3.3-70b-versatile", 32_768, 131_072),
        ("mistral/mistral-small-latest", None, 262_144),
    ],
)
def test_a_model_has_its_limits_under_each_of_its_names(name, max_output_tokens, context_window):
    has(BOOK.models.named(name).card, max_output_tokens=max_output_tokens, context_window=context_window)


def test_a_ledger_without_corrections_gets_them_once_and_its_calls_keep_their_books(url, clock, monkeypatch, tmp_path):
    source, listed = catalog.installed()
    call = {"model": "anthropic/claude-opus-5", "usage": Usage(**THOUSAND), "region": "us"}
    with monkeypatch.context() as as_released:
        as_released.setattr(corrections, "shipped", dict)
        published = {id: replace(one, corrections=()) for id, one in listed.items()}
        as_released.setattr(catalog, "installed", lambda: (source, published))
        with Ledger(url, clock=clock, background=False) as old:
            old.create_account("acme", credit_limit="unlimited")
            charge, hold = old.record("acme", **call), old.reserve("acme", amount=50_000, model=call["model"])

    for _ in range(2):
        with Ledger(url, clock=clock, background=False) as ledger:
            assert [book.source for book in ledger.price_books()] == [source, "new corrections"]
    with Ledger(url, clock=clock, background=False) as ledger:
        assert "anthropic/*" in [change.model for change in ledger.price_changes()]
        assert (ledger.get_charge(charge.id).cost, ledger.settle(hold.id, **call).cost) == (30_000, 30_000)
        assert not ledger.update_prices().changed
        has(ledger.record("acme", **call), cost=33_000, estimated=False)
        ledger.roll_back_prices()
        assert ledger.price(**call).cost == 33_000
        dearer = provider("anthropic", model("claude-opus-5", {"input_mtok": 6, "output_mtok": 25}))
        for change in ledger.update_prices(file=saved([dearer], tmp_path)).held:
            ledger.resolve_review(change.review_id, book=True)
        assert ledger.price(**call).cost == 34_100


def test_two_releases_of_one_day_do_not_take_turns(url, monkeypatch):
    older = corrections.shipped()
    newer = older | {"deepseek": older["deepseek"][1:]}
    for shipped in (older, newer, older, newer):
        monkeypatch.setattr(corrections, "shipped", lambda: shipped)  # noqa: B023
        with Ledger(url, background=False) as ledger:
            sources = [book.source for book in ledger.price_books()[1:]]
    assert sources == ["new corrections"]


def test_corrections_of_a_later_release_are_kept():
    edition = max(one.checked for of_provider in corrections.shipped().values() for one in of_provider)
    for checked, is_kept in ((edition + timedelta(days=1), True), (date(2026, 1, 1), False)):
        stored = {"openai": replace(BOOK.providers["openai"], corrections=(EarlierTiers(source="", checked=checked),))}
        assert (corrections.attached(stored) == stored) is is_kept


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("prices", "unknown"),
    [
        ({"input_mtok": 1, "thoughts_kcount": 5}, "thoughts_kcount"),
        ({"input_mtok": 1, "thoughts": {"deep": 5}}, "thoughts"),
        ([{"prices": {"input_mtok": 1}}, {"prices": {"input_mtok": 5}, "constraint": {"moon": "full"}}], "by moon"),
    ],
)
def test_an_unknown_price_marks_its_model_and_stops_no_other_update(ledger, tmp_path, prices, unknown):
    update = updater(ledger, tmp_path)
    result = update(lab(model("three", prices), output_mtok=12))
    assert [(change.model, unknown in change.change) for change in result.unknown] == [("lab/three", True)]
    has(ledger.price(ONE, usage=USAGE), cost=2_200, unpriced=())
    has(ledger.price("lab/three", usage=Usage(input_tokens=9)), cost=9, unpriced=(f"the catalog's price {unknown}",))


@pytest.mark.sqlite_is_enough
def test_a_model_whose_prices_become_unknown_is_never_free_or_silently_cheap(ledger, tmp_path):
    update = updater(ledger, tmp_path)
    update(lab(model("pro", {"thoughts_kcount": 5}), input_mtok=None, imput_mtok=1))
    has(ledger.price(ONE, usage=USAGE), cost=2_000, unpriced=("the catalog's price imput_mtok",))
    with pytest.raises(UnknownModel, match="priced by thoughts_kcount"):
        ledger.price("lab/pro", usage=USAGE)
    assert ledger.price(TWO, usage=USAGE, served_model="pro").unpriced
    update()
    assert ledger.price(ONE, usage=USAGE).unpriced == ()
