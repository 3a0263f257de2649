"""Which of the operator's settings stand after a direct change or a file."""

import pytest

from tests.in_memory.till import SMALL, card, provider
from tests.support import NOON
from tillbook.prices.records.files import Origin, PricingFile
from tillbook.prices.rules.edits import Setting, own_price, with_news, with_settings, with_whole_file
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.cards import Match
from tillbook.pricing.models import StatedLimits

MINE, TIERS = card("mine"), ((0, 100),)


def book(**settings):
    providers = {"p": provider(card("small"), aliases=Match("equals", "pp"))}
    return PriceBook(1, NOON, "", Settings(**settings), providers)


def file(saved=None, **settings):
    return PricingFile(Settings(**settings), saved and Origin("host", "path", saved))


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ({"floor": 5}, ("markup_bps", "", 0), {"floor": 5}),
        ({"floor": 5, "markup_bps": 1}, ("floor", "", None), {"markup_bps": 1}),
        ({"markups": {"small": 1}}, ("markups", "pp/SMALL", 2), {"markups": {"pp/SMALL": 2}}),
        ({"markups": {"gone/A": 1, "*": 2}}, ("markups", "gone/a", None), {"markups": {"*": 2}}),
        ({"discounts": {"pp": TIERS}}, ("discounts", "p", None), {}),
        ({"aliases": {"pp/a/b": SMALL}}, ("models", "p/A/b", MINE), {"models": {"p/A/b": MINE}}),
        ({"models": {"p/a": MINE}}, ("aliases", "pp/a", SMALL), {"aliases": {"pp/a": SMALL}}),
        ({"models": {"p/a": MINE}}, ("aliases", "p/a", None), {"models": {"p/a": MINE}}),
        ({"limits": {SMALL: StatedLimits(5)}}, ("models", SMALL, None), {"limits": {SMALL: StatedLimits(5)}}),
    ],
)
def test_a_change_replaces_the_setting_of_the_same_subject_in_any_spelling(before, change, after):
    assert with_settings(book(**before), Setting(*change)) == Settings(**after)


def test_two_spellings_of_one_name_both_stay_so_that_they_can_be_refused():
    twice = Settings(markups={"small": 1, SMALL: 2, "pp/small": 3}, discounts={"p": TIERS, "pp": TIERS})
    assert with_whole_file(book(), twice, []) == twice


@pytest.mark.parametrize("named", [{"models": {"own/a": MINE}}, {"aliases": {"own/a": SMALL}}])
def test_a_markup_is_known_under_any_spelling_of_a_name_that_only_one_side_prices(named):
    bare, full = {"markups": {"a": 1}}, {"markups": {"own/a": 2}}
    assert with_whole_file(book(**named, **bare), Settings(**named, **full), []) == Settings(**named, **full)
    assert with_whole_file(book(**named, **full), Settings(**bare), []) == Settings(**named, **bare)
    assert with_whole_file(book(**full), Settings(**named, **bare), []) == Settings(**named, **bare)


def test_a_whole_file_decides_what_any_file_has_had_and_leaves_direct_changes():
    in_force = book(floor=1, markup_bps=2, overrun="absorb", markups={"small": 3})
    taken = [file(floor=1, markups={SMALL: 4}), file()]
    assert with_whole_file(in_force, Settings(markup_bps=5), taken) == Settings(markup_bps=5, overrun="absorb")


@pytest.mark.parametrize(
    ("taken", "in_force", "given", "saved", "floor"),
    [
        pytest.param([], 7, 1, None, 1, id="the first file"),
        pytest.param([1], 1, 2, None, 2, id="a new value"),
        pytest.param([1], 1, 0, None, 0, id="a removed value"),
        pytest.param([1], 7, 1, 9, 7, id="an unchanged value leaves a direct change"),
        pytest.param([1, 2], 7, 3, None, 3, id="a new value beats a direct change"),
        pytest.param([1, 2], 7, 1, None, 7, id="an old value in a copy does not"),
        pytest.param([1, 2], 7, 1, 9, 1, id="an old value that was edited back does"),
        pytest.param([1, 2], 2, 1, None, 1, id="an old value counts if nothing overruled the file"),
    ],
)
def test_only_what_is_new_in_a_file_is_taken(taken, in_force, given, saved, floor):
    files = [file(1, floor=earlier) for earlier in taken]
    found = with_news(book(floor=in_force, markup_bps=5), file(saved, floor=given), files)
    assert found == Settings(floor=floor, markup_bps=5)


def test_an_own_price_is_that_of_the_very_name_in_any_letter_case():
    settings = Settings(models={"p/Mine": MINE}, aliases={"p/a": SMALL})
    found = [own_price(settings, name) for name in ("P/mine", "p/A", "mine")]
    assert found == [Setting("models", "p/Mine", MINE), Setting("aliases", "p/a", SMALL), None]
