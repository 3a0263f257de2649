"""Our counterpart to each of a day's reported figures, at the edges of what is explained."""

import pytest

from tests.in_memory.till import LARGE, OTHER, SMALL, price_book
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.records import Figures, Uncounted
from tillbook.reconcile.rules.counterparts import NO_CALLS, by_day, by_model, regrouped
from tillbook.reconcile.rules.uncounted import UncountedCalls


def used(cost=None, *, calls=0, rounding=0, **tokens):
    return Figures(calls, {f"{kind}_tokens": count for kind, count in tokens.items()}, cost, rounding)


def about(cost, rounding):
    return used(cost, rounding=rounding)


def day(figures):
    """A number stands for a cost alone."""
    return {name: used(each) if isinstance(each, int) else each for name, each in figures.items()}


@pytest.mark.parametrize(("cost", "agrees"), [(985, False), (986, True), (1014, True), (1015, False)])
def test_a_whole_days_cost_is_compared_with_all_our_calls_within_both_sides_rounding(cost, agrees):
    ours = {"a": used(600, calls=2, input=10), "b": used(400, calls=1), "c": used()}
    found = by_day({"*": about(cost, 5), "a": used(3, calls=1, input=7)}, ours, "*")
    assert found == {"*": used(cost) if agrees else used(1000, calls=3), "a": used(3, input=7)}


@pytest.mark.parametrize(
    ("reported", "ours", "booked"),
    [
        (about(108, 2), used(100, calls=2), 0),
        (about(109, 2), used(100, calls=2), 9),
        (about(92, 2), used(100, calls=2), 0),
        (about(91, 2), used(100, calls=2), -9),
        (used(10_100), used(100, calls=5000), 0),
        (used(10_101), used(100, calls=5000), 10_001),
        (used(101, input=5), used(100, calls=1, input=5, output=1), 0),
        (used(101, input=5, output=2), used(100, calls=1, input=5, output=1), 1),
        (used(101, input=0), used(100, calls=1), 1),
        (used(0), used(), 0),
        (used(1), used(), 1),
    ],
)
def test_rounding_explains_a_small_difference_unless_the_tokens_differ_too(reported, ours, booked):
    assert reported.cost - by_model({"a": reported}, {"a": ours}, {})["a"].cost == booked


@pytest.mark.parametrize(
    ("reported", "ours", "booked"),
    [
        # The nameless cost pays for what our models cost beyond their rows, in the order of their names.
        ({"a": 70, "": 30}, {"a": 100}, {}),
        ({"a": 70, "": 31}, {"a": 100}, {"": 1}),
        ({"a": 70, "": 29}, {"a": 100}, {"a": -1}),
        ({"a": 70, "b": 80, "": 35}, {"a": 100, "b": 100}, {"b": -15}),
        ({"a": 101, "b": 70, "": 30}, {"a": 100, "b": 100}, {"a": 1}),
        ({"a": 100, "": 1}, {"a": 100}, {"": 1}),
        ({"a": 70, "": -5}, {"a": 100}, {"a": -30, "": -5}),
        ({"a": 70, "": used(input=5)}, {"a": 100}, {"a": -30}),
        # Models that the report lacks come last.
        ({"b": 70, "": 30}, {"a": 100, "b": 100}, {}),
        ({"b": 70, "": 20}, {"a": 100, "b": 100}, {"b": -10}),
        ({"b": 70, "": 131}, {"a": 100, "b": 100}, {"": 1}),
        ({"a": 5}, {}, {"a": 5}),
        # Everybody's rounding counts.
        ({"a": about(70, 2), "": about(25, 3)}, {"a": 100}, {}),
        ({"a": about(70, 2), "": about(24, 3)}, {"a": 100}, {"a": -6}),
        ({"a": about(70, 2), "": about(35, 3)}, {"a": 100}, {}),
        ({"a": about(70, 2), "": about(36, 3)}, {"a": 100}, {"": 6}),
        ({"a": about(98, 2), "": 5}, {"a": 100}, {"": 5}),
        ({"a": 100, "b": 70, "": about(27, 3)}, {"a": 100, "b": 100}, {}),
        ({"b": about(70, 2), "": about(25, 3)}, {"a": 100, "b": 100}, {}),
        ({"a": 99, "": about(0, 1)}, {"a": 100}, {}),
        # The name x matches no model.
        ({"x": 100}, {"a": 100}, {}),
        ({"x": 120}, {"a": 100}, {"x": 20}),
        ({"x": about(103, 3)}, {"a": 100}, {}),
        ({"": 30, "x": 90}, {"a": 100}, {"x": 20}),
        ({"": about(33, 3), "x": 90}, {"a": 30}, {"x": 90}),
        ({"": about(34, 3), "x": 90}, {"a": 30}, {"": 4, "x": 90}),
    ],
)
def test_cost_under_no_models_name_first_pays_for_our_calls(reported, ours, booked):
    reported = day(reported)
    found = by_model(reported, day(ours), {"x": None} if "x" in reported else {})
    differences = {name: theirs.cost - found[name].cost for name, theirs in reported.items() if theirs.cost is not None}
    assert {name: difference for name, difference in differences.items() if difference} == booked


@pytest.mark.parametrize(("cost", "limit", "booked"), [(120, 0, 0), (120, 5, 5), (120, 50, 20), (-5, 50, 0)])
def test_an_unmatched_name_books_no_more_than_its_limit_and_no_credit(cost, limit, booked):
    assert cost - by_model({"x": used(cost)}, {"a": used(100)}, {"x": limit})["x"].cost == booked


@pytest.mark.parametrize(
    ("unmatched", "reported", "counterpart"),
    [
        (used(output=3), used(input=9), used(7, calls=2, input=9, cache_read=1)),
        (used(output=3), used(input=10, output=0), None),
        (used(output=3), used(input=11), None),
        (used(output=0, cache_read=3), used(input=9), None),
    ],
)
def test_tokens_that_a_model_lacks_may_be_under_an_unmatched_name(unmatched, reported, counterpart):
    ours = used(7, calls=2, input=10, cache_read=1)
    found = by_model({"a": reported, "b": used(input=1), "": used(input=1), "x": unmatched}, {"a": ours}, {"x": 0})
    assert found == {"a": counterpart or ours, "b": NO_CALLS, "": NO_CALLS, "x": unmatched}


@pytest.mark.parametrize(
    ("reported", "family", "moved"),
    [
        ({"f": 151}, used(100, calls=3), {"f": used(201, calls=5), "a": used()}),
        ({"f": 150}, used(100, calls=3), {}),
        ({"f": 151, "a": 1}, used(100, calls=3), {}),
        ({"f": 51, "a": used(0, calls=1, input=5)}, used(), {"f": used(101, calls=2), "a": used(0, input=5)}),
        ({"g": 101}, used(), {"g": Figures(2, NO_CALLS.counts, 101), "a": used()}),
        ({"f": 101, "g": 101}, used(), {"f": used(101, calls=2), "a": used()}),
    ],
)
def test_a_models_cost_moves_to_the_first_wider_name_that_has_room_for_most_of_it(reported, family, moved):
    ours = {"0": used(0, calls=1), "a": used(101, calls=2), "f": family}
    assert regrouped(day(reported), ours, {"0": ["f"], "a": ["f", "g"], "f": []}.get) == ours | moved


def widened(calls, account, reported, ours):
    names = ModelNames(price_book().models, "p")
    return UncountedCalls(calls, "p", names).widened(account, day(reported), day(ours))


@pytest.mark.parametrize(
    ("call", "has_its_tokens", "has_its_cost"),
    [
        (Uncounted("acme", SMALL, 5), {"acme", ""}, {"acme"}),
        (Uncounted("acme", None, 0), {"acme"}, {"acme"}),
        (Uncounted("acme", SMALL, 0, is_waived=True), {"acme", ""}, set()),
        (Uncounted("acme", LARGE, 5), set(), set()),
        (Uncounted("acme", OTHER, 5), set(), set()),
    ],
)
@pytest.mark.parametrize("account", ["acme", "ann", ""])
def test_a_call_without_tokens_explains_an_excess_of_its_own_account_and_model(
    call, has_its_tokens, has_its_cost, account
):
    ours = used(10, calls=2, input=5, output=1)

    def counterpart(reported):
        return widened([call], account, {SMALL: reported}, {SMALL: ours})[SMALL]

    assert counterpart(used(input=6)) == (used(10, calls=2, input=6, output=1) if account in has_its_tokens else ours)
    assert counterpart(used(11)) == (used(11, calls=2, input=5, output=1) if account in has_its_cost else ours)
    for unexplained in (used(input=5), used(9), used(11, input=5), used()):
        assert counterpart(unexplained) == ours


@pytest.mark.parametrize(
    ("reported", "counterpart"), [(used(1), used(1)), (used(0), used()), (used(), used()), (used(output=1),) * 2]
)
def test_a_figure_that_we_lack_counts_as_nothing(reported, counterpart):
    assert widened([Uncounted("acme", SMALL, 5)], "acme", {SMALL: reported}, {SMALL: used()}) == {SMALL: counterpart}


@pytest.mark.parametrize(
    ("reported", "counterparts"),
    [
        ((about(25, 2), 7), (25, 0)),
        ((about(26, 2), 7), (20, 0)),
        ((14, 20), (14, 6)),
        ((19, 20), (19, 1)),
        ((9, 20), (10, 10)),
        ((20, 2), (20, 0)),
    ],
)
def test_the_cost_of_calls_that_name_no_provider_is_shared_out_once(reported, counterparts):
    calls = [Uncounted("acme", "small", 4), Uncounted("ann", None, 6), Uncounted("ann", SMALL, 50)]
    found = widened(calls, "", dict(zip((LARGE, SMALL), reported, strict=True)), {SMALL: used(), LARGE: 10})
    assert (found[LARGE].cost, found[SMALL].cost or 0) == counterparts
