"""Bringing earlier rates back, and mending a bad book with later ones."""

from datetime import date

import pytest
from msgspec.structs import replace

from tests.in_memory.till import card, has
from tests.prices.rules.books import book, flat, rates_of, with_provider
from tillbook import InvalidRequest
from tillbook.prices.rules.rollback import mended, one_model, priced_by, rolled_back_to, whole_book, with_corrections_of
from tillbook.pricing.book import Settings
from tillbook.pricing.cards import Match
from tillbook.pricing.corrections import Limits
from tillbook.pricing.models import StatedLimits

INPUT = ["input_tokens"]
WIDE = Match("starts_with", "a")


def test_only_a_rollbacks_source_names_the_book_that_came_back():
    sources = ("rollback to 12", "rollback of p/a to 3", "price of rollback to 3")
    assert list(map(rolled_back_to, sources)) == [12, 3, None]


def test_a_whole_book_gets_the_earlier_rates_and_settings_and_keeps_names_limits_and_newer_models():
    was, facts = card("A", unknown_prices=("x",)), {"match": WIDE, "context_window": 5}
    now = with_provider(book(flat("A", 5, **facts), flat("New", 1), floor=2), "q", flat("m", 1))
    restored, kept = whole_book(now, book(was, floor=1))
    assert restored == with_provider(book(replace(was, **facts), flat("New", 1), floor=1), "q", flat("m", 1))
    assert kept == ["p/New", "q/m"]


def test_a_whole_book_keeps_the_own_prices_and_aliases_of_names_that_would_have_no_price():
    needed = {"models": {"o/m": flat("m", 3)}, "aliases": {"o/x": "o/m"}, "limits": {"o/m": StatedLimits(5)}}
    now = book(flat("a", 1), **needed | {"models": needed["models"] | {"p/a": flat("a", 7)}})
    assert whole_book(now, book(flat("a", 1))) == (book(flat("a", 1), **needed), ["o/m", "o/x"])


@pytest.mark.parametrize("name", ["p/lab/A", "shop/lab/A"])
def test_one_model_gets_its_makers_earlier_rates_and_all_else_stays(name):
    now, earlier = book(flat("lab/A", 5), flat("b", 5), floor=2), book(flat("lab/A", 1), flat("b", 1))
    assert one_model(now, earlier, name) == book(flat("lab/A", 1), flat("b", 5), floor=2)


@pytest.mark.parametrize(
    ("now", "earlier", "listed"),
    [
        ({"models": {"p/a": flat("a", 7)}}, {}, 1),
        ({}, {"models": {"p/a": flat("a", 7)}}, 5),
        ({"models": {"p/a": flat("a", 7)}}, {"aliases": {"p/a": "shop/home"}}, 5),
    ],
)
def test_one_model_gets_its_earlier_own_price_or_else_its_earlier_list_price(now, earlier, listed):
    restored = one_model(book(flat("a", 5), **now), book(flat("a", 1), **earlier), "p/a")
    assert restored == book(flat("a", listed), **earlier)


def test_a_name_that_means_an_own_price_or_a_correction_is_not_rolled_back_in_the_catalog():
    now = book(flat("a", 5, match=WIDE), models={"p/a": flat("a", 7)})
    assert one_model(now, book(flat("a", 1, match=WIDE)), "p/a-2") == now


@pytest.mark.parametrize(
    ("now", "earlier"),
    [
        (book(flat("a-2", 5)), book()),
        (book(flat("a-2", 5)), book(flat("a", 1, match=WIDE))),
        (book(models={"p/a-2": flat("a-2", 5)}), book(flat("a-2", 1))),
    ],
)
def test_a_rollback_that_would_leave_a_model_without_its_price_is_refused(now, earlier):
    with pytest.raises(InvalidRequest, match=r"book 3 has no price for p/a-2.*`tillbook prices set`") as refusal:
        one_model(now, replace(earlier, number=3), "p/a-2")
    assert refusal.value.field == "model"


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("p/A", "p/a"),
        ("shop/a", "p/a"),
        ("shop/home", "shop/home"),
        ("o/x", "p/a"),
        ("o/MINE", "o/mine"),
        ("shop/b", "shop/b"),
        ("p/none", None),
    ],
)
def test_rates_are_kept_under_the_name_of_an_own_price_a_target_or_a_maker(name, source):
    own = {"o/Mine": flat("Mine", 1), "shop/b": flat("b", 1)}
    assert priced_by(book(flat("A", 1), flat("b", 1), models=own, aliases={"o/x": "shop/a"}), name) == source


@pytest.mark.parametrize("name", ["p/lab/a", "shop/lab/a", "o/x"])
def test_a_mended_book_takes_only_the_bad_units_of_the_one_model(name):
    alias = {"aliases": {"o/x": "p/lab/a"}}
    bad, later = book(flat("lab/a", 50, 2), flat("b", 1), **alias), book(flat("lab/a", 5, 3), flat("b", 2), **alias)
    found = mended(bad, later, name, INPUT)
    assert (rates_of(found, name), rates_of(found, "p/b")) == ((5, 2), (1, 9))


@pytest.mark.parametrize(
    ("bad", "later", "right"),
    [
        ({"models": {"p/a": flat("a", 50, 4)}}, {"models": {"p/a": flat("a", 5, 6)}}, (5, 4)),
        ({}, {"models": {"p/a": flat("a", 5, 6)}}, (5, 2)),
        ({"models": {"p/a": flat("a", 50, 4)}}, {}, (1, 2)),
        ({"aliases": {"p/a": "shop/home"}}, {"aliases": {"p/a": "p/b"}}, (7, 9)),
    ],
)
def test_a_bad_own_price_or_alias_is_mended_at_the_list_prices_of_its_time(bad, later, right):
    books = book(flat("a", 1, 2), flat("b", 7), **bad), book(flat("a", 3, 3), flat("b", 8), **later)
    assert rates_of(mended(*books, "p/a", INPUT), "p/a") == right


def test_a_model_that_another_stood_in_for_is_added_to_the_mended_book():
    stand_in = flat("a", 50, match=WIDE)
    later = book(flat("a-2", 5, 3), flat("a", 1, match=WIDE))
    assert mended(book(stand_in), later, "p/a-2", INPUT) == book(flat("a-2", 5, 3), stand_in)


def test_an_alias_of_a_model_that_only_the_later_book_knows_keeps_the_floor_and_overrun_of_its_time():
    bad = book(flat("a", 50), aliases={"o/x": "p/a"}, floor=1, overrun="absorb")
    found = mended(bad, later := book(flat("b", 5), aliases={"o/x": "p/b"}, floor=2), "o/x", INPUT)
    has(found, providers=later.providers, settings=Settings(aliases={"o/x": "p/b"}, floor=1, overrun="absorb"))


def test_later_corrections_reach_back_without_later_rates():
    limits = (Limits(source="", checked=date(2026, 1, 1), context_window=5),)
    bad = with_provider(book(flat("a", 1)), "gone", corrections=limits)
    found = with_corrections_of(bad, with_provider(book(), "p", flat("a", 2), corrections=limits))
    assert found == with_provider(bad, "p", flat("a", 1), corrections=limits)
