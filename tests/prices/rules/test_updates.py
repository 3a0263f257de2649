"""Which changes of a catalog go ahead, and how two books differ."""

from datetime import date

from msgspec.structs import replace

from tests.in_memory.till import card
from tests.prices.rules.books import book, flat, with_provider
from tillbook.prices.records.results import Impact, PriceChange
from tillbook.prices.rules.changes import changes_between, settings_in_words
from tillbook.prices.rules.updates import change_id, describe, differences, sort_changes, undone_by, unknown_prices
from tillbook.pricing.book import Settings
from tillbook.pricing.corrections import Limits
from tillbook.pricing.models import StatedLimits


def changes(old, new):
    return list(changes_between(old.providers, new.providers))


def test_a_drastic_change_is_held_and_a_catalog_is_new_only_if_something_goes_ahead():
    old, new = book(flat("a", 2, 2)), book(flat("a", 3, 4))
    mild, drastic = changes(old, new)
    taken = book(flat("a", 3, 2))
    assert sort_changes(old, new.providers) == ([mild], [drastic], taken.providers)
    assert sort_changes(taken, new.providers) == ([], [drastic], None)
    wider = book(flat("a", 2, 2, context_window=5)).providers
    assert sort_changes(old, wider) == ([], [], wider)


def test_a_rate_that_was_rolled_back_is_held_for_that_model_and_unit_whichever_rate_it_replaces():
    undone = undone_by(replace(book(flat("a", 12, 10)), undone=("earlier",)), book(flat("a", 10, 10)))
    assert (len(undone), "earlier" in undone) == (2, True)
    now = replace(book(flat("a", 11, 11), flat("b", 11)), undone=undone)
    _, held, _ = sort_changes(now, book(flat("a", 12, 12), flat("b", 12)).providers)
    assert [(change.model, change.unit) for change in held] == [("p/a", "input_tokens")]
    assert sort_changes(now, book(flat("a", 13, 11)).providers)[1] == []


def test_the_ids_of_changes_stay_as_they_are_because_books_and_reviews_store_them():
    old, new = book(flat("a", 2)), book(flat("a", 3), card("new"))
    ids = list(map(change_id, changes(old, new)))
    assert (ids, undone_by(new, old)) == (["bab7df543672864c", "48d15a9a10846f85"], ("b0a6732aa2dee9d7",))
    assert sort_changes(replace(old, undone=tuple(ids)), new.providers)[1] == changes(old, new)


def test_two_books_differ_in_rates_corrections_models_and_settings():
    limits = (Limits(source="", checked=date(2026, 1, 1)),)
    old, new = book(flat("a", 2), flat("gone", 1)), with_provider(book(markup_bps=5), "q", corrections=limits)
    assert differences(old, with_provider(new, "p", flat("a", 3), corrections=limits)) == [
        PriceChange(model="p/a", unit="input_tokens", change="input_mtok $2.00 → $3.00"),
        PriceChange(model="p/*", unit=None, change="new corrections from Tillbook"),
        PriceChange(model="p/gone", unit=None, change="model removed"),
        PriceChange(model="[pricing]", unit="markup_bps", change="markup_bps 0 → 5"),
    ]
    assert describe(changes(old, book(flat("a", 3)))[0], Impact(1)).last_week == Impact(1)


def test_each_price_that_this_release_cannot_apply_is_named():
    [found] = unknown_prices(book(flat("A", 1, unknown_prices=("moon_kcount",))).providers)
    assert (found.model, found.unit, found.change.split()[0]) == ("p/A", None, "moon_kcount")


def test_the_settings_in_force_are_listed_in_the_configurations_words():
    own = {"models": {"o/m": flat("m", 1)}, "aliases": {"o/x": "o/m"}, "limits": {"o/m": StatedLimits(5)}}
    assert settings_in_words(Settings(**own)) == {
        "markup_bps": "0",
        "overrun": "bill",
        "default_max_output_tokens": "4096",
        "earnings_mature_days": "30",
        "floor_per_mtok": "$0.00",
        'aliases."o/x"': "o/m",
        'models."o/m".max_output_tokens': "5",
        'models."o/m"': "input_mtok $1.00, output_mtok $9.00",
    }
