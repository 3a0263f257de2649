import pytest

from tillbook.reconcile.records import Figures
from tillbook.reconcile.rules.midnight import nearest


def figures(input, cached, cost):
    return Figures(1, {"input_tokens": input, "cache_read_tokens": cached}, cost)


OURS, LEAVING, ARRIVING = figures(1000, 400, 900), figures(300, 100, 200), figures(50, 20, 40)


@pytest.mark.parametrize(
    ("reported", "counterpart"),
    [
        (figures(800, 350, 750), figures(800, 350, 750)),
        (figures(0, 0, 0), figures(700, 300, 700)),
        (figures(5000, 2000, 5000), figures(1050, 420, 940)),
        (figures(1050, 450, None), figures(1020, 420, 900)),
        (Figures(counts={"input_tokens": 1040}), figures(1040, 400, 900)),
    ],
)
def test_our_figures_move_only_as_far_as_the_calls_around_midnight_allow(reported, counterpart):
    assert nearest(reported, OURS, LEAVING, ARRIVING) == counterpart


def test_without_such_calls_nothing_moves():
    for ours in (Figures(), figures(5, 2, 7)):
        for reported in (figures(0, 0, -9), figures(9, 3, 9)):
            expected = {"input_tokens": 0, "cache_read_tokens": 0} | ours.counts
            assert nearest(reported, ours, Figures(), Figures()) == Figures(ours.calls, expected, ours.cost or 0)
