"""Markup, floor, models of one's own, models' names and price books."""

import msgspec
import pytest

from tests.support import MINI, chat_response
from tillbook import InvalidRequest, Ledger, UnknownModel, Usage, usd
from tillbook.providers import catalog

USAGE = Usage(input_tokens=10_000, output_tokens=1_000)
OWN = {
    "local/llama": {"input_mtok": "0.20", "output_mtok": "0.60"},
    "local/cheap": {"input_mtok": "0.001", "output_mtok": "0", "web_searches_kcount": "0"},
    "local/free": {"input_mtok": "0"},
    "local/long": {"input_mtok": {"base": "1", "tiers": [{"start": 9_999, "price": "2"}]}, "output_mtok": "1"},
    "openai/gpt-4o": {"input_mtok": "1", "output_mtok": "1"},
}


@pytest.fixture(scope="module")
def reseller():
    config = {"pricing": {"markup_bps": 550, "floor_per_mtok": "0.01", "models": OWN}}
    with Ledger(":memory:", config=config, background=False) as ledger:
        yield ledger


@pytest.mark.parametrize(
    ("model", "cost", "amount"),
    [
        (MINI, 2_100, 1_583 + 633),
        ("local/llama", 2_600, 2_743),
        ("LLaMA", 2_600, 2_743),
        ("local/long", 21_000, 22_155),
        ("openai/gpt-4o-2024-08-06", 11_000, 11_605),
        ("local/cheap", 10, 110),
        ("local/free", 0, 0),
        ("google/gemma-3", 0, 0),
    ],
)
def test_cost_and_amount_with_markup_and_floor(reseller, model, cost, amount):
    priced = reseller.price(model, usage=USAGE)
    assert (priced.cost, priced.amount) == (cost, amount)


def test_the_floor_is_for_tokens_only(reseller):
    assert reseller.price("local/cheap", usage=Usage(web_searches=1_000_000)).amount == 0


def test_a_cost_alone_is_marked_up_and_an_amount_is_final(reseller):
    assert reseller.price(cost=1_001).amount == 1_057
    assert reseller.price(cost=1_001, amount=5).amount == 5


@pytest.mark.parametrize(("tokens", "amount"), [(0, 0), (1, 1), (9, 1), (10, 2), (16, 2)])
def test_a_line_rounds_half_up_and_a_call_costs_at_least_one(offline, tokens, amount):
    assert offline.price(MINI, usage=Usage(input_tokens=tokens)).amount == amount


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("gpt-4o-mini", MINI),
        ("OpenAI/GPT-4o-mini-2024-07-18", MINI),
        ("claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4-5"),
        ("vertex/gemini-2.5-pro", "google/gemini-2.5-pro"),
        ("models/gemini-2.5-pro", "google/gemini-2.5-pro"),
        ("openrouter/openai/gpt-4o", "openrouter/openai/gpt-4o"),
    ],
)
def test_names_of_a_model(offline, name, model):
    assert offline.price(name, usage=USAGE).model == model


@pytest.mark.parametrize(
    ("name", "cause"),
    [("antropic/claude-sonnet-4-5", "No price"), ("openai/", "No price"), ("qwen/qwen3-32b", "Several providers")],
)
def test_a_name_is_never_guessed(offline, name, cause):
    with pytest.raises(UnknownModel, match=cause):
        offline.price(name, usage=USAGE)


@pytest.mark.parametrize(("served", "model"), [("gpt-4o", "openai/gpt-4o"), ("canary-7", MINI)])
def test_the_served_model_sets_the_price_if_it_is_known(offline, served, model):
    assert offline.price(MINI, response=chat_response(model=served)).model == model


@pytest.mark.parametrize(
    "counts", [{"input_tokens": 1.0}, {"input_tokens": -1}, {"input_tokens": 10**12 + 1}, {"cache_read_tokens": 1}]
)
def test_impossible_usage_is_refused(counts):
    with pytest.raises(InvalidRequest, match="input_tokens"):
        Usage(**counts)


def test_settings_are_stored_and_outlive_the_configuration(url):
    for config, amount in [({"pricing": {"markup_bps": 1000}}, 2_310), (None, 2_310), ({"pricing": {}}, 2_100)]:
        with Ledger(url, config=config, background=False) as ledger:
            assert ledger.price(MINI, usage=USAGE).amount == amount


@pytest.mark.parametrize("config", [{"pricing": {"markup_bps": 1000}}])
def test_a_new_catalog_applies_once_it_is_stored_and_never_to_open_holds(funded, url, monkeypatch):
    assert not funded.update_prices().changed
    hold = funded.reserve("acme", model=MINI, amount=usd("1"))
    providers = catalog.installed()[1]
    dearer = msgspec.Raw(bytes(providers["openai"].cards).replace(b"[150000,", b"[250000,"))
    upgraded = providers | {"openai": msgspec.structs.replace(providers["openai"], cards=dearer)}
    monkeypatch.setattr(catalog, "installed", lambda: ("a later release", upgraded))

    with Ledger(url, background=False) as restarted:
        assert restarted.price(MINI, usage=USAGE).amount == 2_310
        update = restarted.update_prices()
    assert (update.changed, update.price_book, update.source) == (True, 2, "a later release")
    assert funded.charge("acme", model=MINI, usage=USAGE).amount == 3_410
    assert funded.settle(hold.id, usage=USAGE).amount == 2_310
