"""Which rate card a name means."""

import pytest

from tests.in_memory.till import card, provider
from tillbook import UnknownModel
from tillbook.pricing.cards import Match
from tillbook.pricing.models import Models, provider_of

HOW = "Check the name, run `tillbook prices update`, or price it under [pricing.models]."
ONE = card("One", match=Match("starts_with", "one"))
CATALOG = {
    "shop": provider(card("two"), card("lab/three"), card("four", match=Match("contains", "four")), resells=("maker",)),
    "maker": provider(
        ONE, card("one-mini"), card("two-2026-01-31"), aliases=Match("equals", "mk"), makes=Match("starts_with", "one")
    ),
    "twin": provider(card("two"), card("one"), makes=Match("equals", "one")),
}


def models(*own):
    return Models(CATALOG, {name: card("own", 7) for name in own})


@pytest.mark.parametrize(
    ("match", "accepted"),
    [
        (Match("equals", "ab"), ["ab"]),
        (Match("starts_with", "ab"), ["ab", "abc"]),
        (Match("ends_with", "ab"), ["ab", "cab"]),
        (Match("contains", "c"), ["abc", "cab"]),
        (Match("regex", "b.$"), ["abc"]),
        (Match("or", clauses=(Match("equals", "ab"), Match("equals", "cab"))), ["ab", "cab"]),
        (Match("and", clauses=(Match("contains", "c"), Match("ends_with", "b"))), ["cab"]),
    ],
)
def test_each_kind_of_match(match, accepted):
    assert [name for name in ("ab", "abc", "cab") if match.accepts(name)] == accepted


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("MK/ONE-latest", "maker/One"),
        ("maker/models/one-mini", "maker/one-mini"),
        ("maker/two-20260131", "maker/two-2026-01-31"),
        ("shop/lab/three", "shop/lab/three"),
        ("shop/one", "shop/One"),
        ("One", "maker/One"),
        ("models/one", "maker/One"),
        ("Lab/Three", "shop/lab/three"),
        ("four-latest", "shop/four"),
    ],
)
def test_a_name_is_found_by_alias_pattern_date_reseller_or_maker(name, meant):
    assert models().named(name).name == meant


def test_a_reseller_does_not_pass_on_service_tiers():
    assert (models().named("maker/one").card, models().named("shop/one").card.variants) == (ONE, ())


def test_the_operators_own_models_come_first():
    own = models("maker/ONE", "local/lab/Mine")
    assert [own.named(name).name for name in ("one", "mk/one-latest")] == 2 * ["maker/ONE"]
    assert own.named("lab/mine") == own.named("LOCAL/lab/mine") == own.served("lab/MINE", [], "local")
    assert own.served("two", ["lab/mine"], None).name == "local/lab/Mine"
    assert own.named("lab/mine").card == card("own", 7)


@pytest.mark.parametrize(
    ("served", "requested", "at", "meant"),
    [
        ("ONE-mini", ["one"], None, "maker/one-mini"),
        ("two", ["maker/one", "twin/one"], "shop", "twin/two"),
        ("new", ["maker/one", "twin/one"], None, "maker/One"),
        ("two", [], "twin", "twin/two"),
        ("one", [], None, "maker/One"),
        ("two", ["lab/three"], None, "shop/two"),
        (None, ["twin/one"], None, "twin/one"),
    ],
)
def test_the_model_that_was_served_sets_the_price_or_else_the_one_requested(served, requested, at, meant):
    assert models().served(served, requested, at).name == meant


@pytest.mark.parametrize(
    ("served", "requested", "at", "message"),
    [
        (None, [], None, "Nothing says which model was used; pass model='provider/model'."),
        ("four", [], "twin", f"No price is known for 'four' at 'twin'. {HOW}"),
        ("one", [], "nobody", f"No price is known for 'one' at 'nobody'. {HOW}"),
        (None, ["twin/four"], None, f"No price is known for 'twin/four'. {HOW}"),
        (None, ["shpo/four"], None, f"No price is known for 'shpo/four'. {HOW}"),
        ("two", [], None, "Several providers serve 'two'; name one, such as shop/two, twin/two."),
    ],
)
def test_a_name_that_means_no_one_model_is_refused(served, requested, at, message):
    with pytest.raises(UnknownModel) as refusal:
        models().served(served, requested, at)
    assert str(refusal.value) == message


def test_a_refusal_suggests_at_most_six_models():
    with pytest.raises(UnknownModel, match=r"e/m, f/m\.$"):
        models(*(f"{letter}/m" for letter in "abcdefg")).named("m")


def test_patterns_and_providers_take_the_catalogs_spelling():
    assert [models().pattern(name) for name in ("*", "MK/*", "one")] == ["*", "maker/*", "maker/One"]
    assert [provider_of(name) for name in ("Shop/lab/three", "one", None)] == ["shop", "", ""]
