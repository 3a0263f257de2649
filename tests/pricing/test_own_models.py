"""The operator's aliases and limits."""

import pytest

from tests.in_memory.till import has
from tests.support import NOON
from tillbook import InvalidRequest, Ledger, Usage
from tillbook.config.pricing import Pricing
from tillbook.prices.rules.changes import settings_changes
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.price import Used, price
from tillbook.providers import catalog

OWN = {"input_mtok": "1", "output_mtok": "1"}


def book(**pricing):
    return PriceBook(1, NOON, "", Pricing(**pricing).settings(), catalog.installed()[1])


def quote(prices, model, **served):
    return price(prices, 0, Used(usage=Usage(input_tokens=1_000), model=model, **served), NOON)


@pytest.mark.parametrize(
    ("name", "entry", "limits", "cost"),
    [
        ("openai/gpt-4o", OWN, (16_384, 128_000), 1_000),
        ("openai/gpt-4o", OWN | {"max_output_tokens": 9}, (9, 128_000), 1_000),
        ("openai/gpt-4o", {"context_window": "8000"}, (16_384, 8_000), 2_500),
        ("gemini/gemini-3.8-flash", {"max_output_tokens": 9}, (9, 1_000_000), 750),
        ("local/mine", OWN | {"max_output_tokens": 9, "context_window": 99}, (9, 99), 1_000),
    ],
)
def test_an_entry_keeps_the_limits_and_prices_that_it_does_not_state(name, entry, limits, cost):
    prices = book(models={name: entry})
    for spelled in (name, name.partition("/")[2]):
        card = prices.models.named(spelled).card
        assert (card.max_output_tokens, card.context_window, quote(prices, spelled).cost) == (*limits, cost)


def test_an_alias_has_its_own_name_and_the_prices_and_limits_of_its_model():
    aliases = {"Azure/Prod": "azure/gpt-4.1", "azure/eu": "azure/zoned", "bedrock/app": "anthropic/claude-opus-5"}
    prices = book(aliases=aliases, models={"azure/zoned": OWN})
    has(quote(prices, "azure/prod"), model="azure/Prod", cost=2_000)
    has(quote(prices, "prod", service_tier="batch"), model="azure/Prod", cost=1_000)
    has(quote(prices, None, provider="azure", served_model="prod"), model="azure/Prod")
    has(quote(prices, "azure/eu", served_model="gpt-4.1-2025-04-14"), model="azure/eu", cost=1_000)
    has(quote(prices, "aws/app"), model="aws/app", cost=5_000)
    assert prices.models.named("azure/prod").card.max_output_tokens == 32_768


def test_an_aliased_call_is_held_settled_and_corrected_under_its_alias():
    with Ledger(":memory:", config={"pricing": {"aliases": {"azure/prod": "azure/gpt-4.1"}}}) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        hold = ledger.reserve("acme", model="azure/prod", input_tokens=1_000, max_output_tokens=10)
        charge = ledger.settle(hold.id, usage=Usage(input_tokens=1_000), served_model="gpt-4.1-2025-04-14")
        has(charge, model="azure/prod", amount=2_000)
        has(ledger.correct(charge.id, usage=Usage(input_tokens=500), reason="recount"), model="azure/prod", cost=1_000)


@pytest.mark.parametrize(
    ("pricing", "cause"),
    [
        ({"aliases": {"azure/prod": "azure/gpt-99"}}, "No price is known for 'azure/gpt-99'"),
        ({"aliases": {"azure/a": "azure/b", "azure/b": "azure/a"}}, "No price is known for 'azure/b'"),
        ({"aliases": {"prod": "azure/gpt-4.1"}}, 'must be named "provider/model"'),
        ({"aliases": {"azure/a": "azure/gpt-4.1"}, "models": {"azure/A": OWN}}, "both prices and an alias"),
        ({"models": {"local/mine": {"max_output_tokens": 9}}}, "No price is known for 'local/mine'"),
        ({"models": {"openai/gpt-4o": {"max_output_tokens": 0}}}, "max_output_tokens must be a whole number"),
    ],
)
def test_a_wrong_alias_or_limit_is_refused_with_its_cause(pricing, cause):
    with pytest.raises(InvalidRequest, match=cause), Ledger(":memory:", config={"pricing": pricing}) as ledger:
        ledger.price_books()


def test_a_new_alias_or_limit_is_described_in_the_configurations_words():
    new = Pricing(aliases={"a/b": "c/d"}, models={"c/d": {"context_window": 9}}).settings()
    described = [text for _, text in settings_changes(Settings(), new)]
    assert described == ['aliases."a/b" none → c/d', 'models."c/d".context_window none → 9']
