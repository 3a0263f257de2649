"""However a provider splits and rounds a day's cost, only a real difference is booked."""

from hypothesis import given
from hypothesis import strategies as st

from tillbook.reconcile.records import Figures
from tillbook.reconcile.rules.counterparts import by_model

CENT = 10_000
COST = st.integers(0, 50 * CENT)
# For each model: the cost of its tokens, that of its searches, and whether the report's name for it is known.
DAYS = st.lists(st.tuples(COST, st.just(0) | COST, st.booleans()), min_size=1, max_size=4)


def in_cents(cost):
    return Figures(cost=round(cost / CENT) * CENT, rounding=CENT // 2)


def booked(day, missed=0, *, limit=0):
    """The first model has `missed` more in the report than we have."""
    ours = {f"p/{n}": Figures(calls=1, cost=tokens + searches) for n, (tokens, searches, _) in enumerate(day)}
    reported = {
        f"p/{n}" if is_known else f"p/Name {n}": in_cents(tokens + (0 if n else missed))
        for n, (tokens, _, is_known) in enumerate(day)
    }
    if all_searches := sum(searches for _, searches, _ in day):
        reported[""] = in_cents(all_searches)
    found = by_model(reported, ours, {name: limit for name in reported if "Name" in name})
    return [figures.cost - found[name].cost for name, figures in reported.items()]


@given(DAYS, st.sampled_from([0, None]))
def test_a_day_that_agrees_books_nothing(day, limit):
    assert not any(booked(day, limit=limit))


@given(DAYS, st.integers(10 * CENT, 1000 * CENT))
def test_a_complete_report_books_what_we_missed_and_no_more(day, missed):
    assert abs(sum(booked(day, missed, limit=None)) - missed) <= (len(day) + 1) * CENT


@given(DAYS, st.integers(10 * CENT, 1000 * CENT))
def test_a_report_that_is_not_complete_never_books_more_than_we_missed(day, missed):
    assert -CENT <= sum(booked(day, missed)) <= missed + (len(day) + 1) * CENT
