"""What differs between two catalogs, and taking some of it."""

from datetime import date, time

import pytest
from msgspec.structs import replace

from tests.in_memory.till import card, far_from_utc, provider, rates
from tests.support import NOON
from tillbook.prices.rules.adoption import adopted, blended, same_names, with_change
from tillbook.prices.rules.changes import card_changes, changes_between, settings_changes
from tillbook.pricing.book import Settings
from tillbook.pricing.cards import MILLION, Match, Rate, RateCard, Schedule
from tillbook.pricing.corrections import Limits

NEXT_YEAR, NIGHT = date(2027, 1, 1), (time(22), time(6))


def flat(id="m", match=None, **prices):
    return RateCard(id, (Schedule(rates(**{f"{unit}_tokens": n for unit, n in prices.items()})),), match=match)


def catalog(*cards, **more):
    return {"p": provider(*cards, **more)}


def cards(providers):
    return list(providers["p"].decoded().values())


def drastic(old, new):
    return {change.unit.removesuffix("_tokens") for change in card_changes("p/m", old, new) if change.is_drastic}


def test_a_change_says_when_each_rate_differs():
    old = flat(input=1)
    later, night = Schedule(rates(input_tokens=3), NEXT_YEAR), Schedule(rates(input_tokens=4), None, NIGHT, "flex")
    [change] = card_changes("p/m", old, new := replace(old, standard=(*old.standard, later), variants=(night,)))
    assert (change.model, change.card) == ("p/m", new)
    assert str(change) == (
        "input_mtok $1.00 → $3.00 (from 2027-01-01, 06:00 to 22:00 UTC); $1.00 → $4.00 (flex, 22:00 to 06:00 UTC)"
    )
    tiered = RateCard("m", (Schedule({"web_searches": Rate(10**10, ((2000, 2 * 10**10), (3000, 0)))}),))
    assert list(map(str, card_changes("p/m", old, tiered))) == [
        "input_mtok $1.00 → none",
        "web_searches_kcount none → $10.00, $20.00 above 2,000 tokens, $0.00 above 3,000 tokens",
    ]


@pytest.mark.parametrize(
    ("old", "new", "units"),
    [
        ({"input": 2, "output": 2}, {"input": 3.99, "output": 1.01}, set()),
        ({"input": 2, "output": 2}, {"input": 4, "output": 1}, {"input", "output"}),
        ({"input": 2, "output": 0}, {"input": 0, "output": 1}, {"input", "output"}),
        ({"input": 2, "output": 2}, {"input": 2}, {"output"}),
        ({"input": 2, "output": 0}, {"input": 2}, set()),
        ({"input": 2, "cache_read": 0}, {"input": 2}, {"cache_read"}),
        ({"input": 2}, {"input": 2, "output": 9}, set()),
        ({"input": 0}, {"input": 0, "cache_read": 0}, set()),
        ({"input": 2}, {"input": 2, "cache_read": 1.5}, set()),
        ({"input": 2}, {"input": 2, "cache_read": 1, "output": 2}, {"cache_read", "output"}),
        ({"input": 2}, {"input": 4, "output": 2}, {"input"}),
        ({"input": 1, "output": 2}, {"input": 2, "output_text": 2}, {"input", "output", "output_text"}),
        ({"input": 2, "cache_write": 8}, {"input": 2, "cache_write": 8, "cache_write_1h": 9}, set()),
    ],
)
def test_a_rate_that_doubles_halves_or_goes_is_drastic_and_so_are_the_units_that_come_with_it(old, new, units):
    assert drastic(flat(**old), flat(**new)) == units


def test_a_tier_is_compared_from_its_first_token():
    def tiered(*tiers):
        return RateCard("m", (Schedule({"input_tokens": Rate(10, tiers)}),))

    assert drastic(tiered(), tiered((5, 20), (6, 10))) == drastic(tiered((5, 20)), tiered()) == {"input"}
    assert drastic(tiered((0, 30)), RateCard("m", (Schedule({"input_tokens": Rate(30)}),))) == {"input"}


@pytest.mark.parametrize(
    ("id", "match", "price", "instead_of"),
    [
        ("m-2", None, 2, "p/m"),
        ("m-2", None, 1.5, None),
        ("n", Match("or", clauses=(Match("equals", "x"), Match("equals", "m"))), 2, "p/m"),
        ("n", Match("regex", "m"), 2, None),
    ],
)
def test_a_new_model_is_drastic_if_it_takes_a_name_from_one_at_far_other_rates(id, match, price, instead_of):
    old = flat(match=Match("starts_with", "m"), input=1)
    [change] = changes_between(catalog(old), catalog(old, flat(id, match, input=price)))
    assert (change.model, change.is_drastic, change.instead_of) == (f"p/{id}", bool(instead_of), instead_of)
    assert str(change) == f"new model: input_mtok ${price:.2f}" + (" (priced as p/m until now)" if instead_of else "")


def test_a_new_providers_models_are_new_and_one_that_is_gone_is_no_change():
    old = catalog(flat("q/m", input=1))
    dated = RateCard("m", (*flat(input=1).standard, replace(flat(input=2, output=3).standard[0], since=NEXT_YEAR)))
    changes = changes_between(old, {"p": provider(), "q": provider(dated, flat("free"))})
    assert [(change.rates, str(change)) for change in changes] == [
        ((), "new model: input_mtok $2.00, output_mtok $3.00"),
        ((), "new model: free"),
    ]


def test_settings_differ_in_the_configurations_words():
    old = Settings(markups={"p/*": 5}, models={"o/kept": flat(input=1), "o/gone": flat()})
    models = {"o/kept": flat(input=2), "o/new": flat(input=3)}
    assert list(
        settings_changes(old, Settings(floor=MILLION, discounts={"p": ((0, 1), (MILLION, 2))}, models=models))
    ) == [
        ("floor_per_mtok", "floor_per_mtok $0.00 → $1.00"),
        ('model_markup_bps."p/*"', 'model_markup_bps."p/*" 5 → none'),
        ("discount_bps.p", "discount_bps.p none → 1, 2 from $1.00"),
        ("models", "o/kept input_mtok $1.00 → $2.00"),
        ("models", "o/gone own prices removed"),
        ("models", "o/new new model: input_mtok $3.00"),
    ]


def test_a_blend_takes_the_others_rates_for_some_units_at_every_time_and_tier():
    other = card("m", 10)
    later = Schedule(rates(input_tokens=30, output_tokens=60), NEXT_YEAR, NIGHT)
    flex = Schedule(rates(output_tokens=1), service_tier="flex")
    blend = blended(
        card("m"), replace(other, standard=(*other.standard, later), variants=(*other.variants, flex)), ["input_tokens"]
    )
    next_year = NOON.replace(year=2027)
    for at, tier, input, output in [
        (NOON.replace(hour=23), "flex", 10, 2),
        (NOON, "batch", 5, 1),
        (next_year, None, 10, 2),
        (next_year.replace(hour=23), None, 30, 2),
    ]:
        assert blend.rates(at, tier) == rates(input_tokens=input, output_tokens=output)
    assert [variant.service_tier for variant in blend.variants] == ["batch", "batch"]


def test_held_changes_are_left_out_and_go_in_one_at_a_time():
    old = catalog(flat("M", input=1, output=1), flat("gone", input=1))
    new = catalog(flat("M", input=5, output=1.5), flat("new", input=1))
    input, output, model = changes_between(old, new)
    rest = adopted(old, new, [input, model])
    assert cards(rest) == [flat("M", input=1, output=1.5), flat("gone", input=1)]
    assert with_change(rest, output) == rest
    assert cards(with_change(old, output)) == cards(rest)
    done = with_change(with_change(rest, input), model)
    assert cards(done) == [flat("new", input=1), flat("M", input=5, output=1.5), flat("gone", input=1)]
    assert with_change(done, model) == done
    assert with_change(catalog(flat("new", input=2)), model) is None
    assert with_change(catalog(flat("M", input=2)), input) is with_change(catalog(), input) is None


def test_a_change_keeps_its_providers_names_or_makes_the_provider():
    [change] = changes_between({}, catalog(new := flat("lab/m", input=1)))
    assert with_change({}, change) == catalog(new)
    assert with_change(catalog(aliases=Match("equals", "x")), change) == catalog(new, aliases=Match("equals", "x"))


def test_a_model_that_stands_in_for_a_held_one_keeps_its_names():
    wide, narrow = flat("M", Match("starts_with", "m"), input=1), flat("M", Match("equals", "m"), input=1)
    old, new = catalog(wide), catalog(narrow, flat("m-2", input=9))
    assert cards(adopted(old, new, list(changes_between(old, new)))) == [wide]
    assert cards(adopted(old, new, [])) == cards(new)


def test_what_a_new_catalog_does_not_say_of_a_provider_stays():
    def names(text):
        return {"aliases": Match("equals", text), "makes": Match("contains", text), "resells": (text,)}

    old = catalog(**names("q")) | {"q": provider()}
    assert adopted(old, catalog(flat()), []) == catalog(flat(), **names("q")) | {"q": provider()}
    assert adopted(old, catalog(**names("r")) | {"r": provider()}, [])["p"] == provider(**names("r"))
    assert adopted({}, catalog(**names("r")), [])["p"].resells == ()


def test_catalogs_have_the_same_names_if_only_their_rates_differ():
    old = catalog(card("a"), card("b"))
    assert same_names(old, old)
    assert same_names(old, catalog(card("a"), card("b"), corrections=(Limits(source="", checked=NEXT_YEAR),)))
    assert same_names(old, catalog(card("a", 2), flat("b")))
    for new in (catalog(card("b"), card("a")), catalog(card("a"), card("b"), resells=("q",)), {"q": provider()}):
        assert not same_names(old, new)


def test_hours_are_those_of_utc_and_an_empty_span_is_none():
    old = flat(input=1)
    for daily, when in [((time(1), time(2)), ["01:00 to 02:00 UTC"]), ((time(1), time(1)), [])]:
        new = replace(old, standard=(*old.standard, Schedule(rates(input_tokens=2), daily=daily)))
        with far_from_utc():
            assert [rate.when for change in card_changes("p/m", old, new) for rate in change.rates] == when
    assert str(card_changes("p/m", flat(input=3), new)[0]) == "input_mtok $3.00 → $1.00"
