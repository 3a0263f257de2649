"""The geometry of a bar chart, in percent, so that its SVG fits any width and its text keeps its size."""

from collections.abc import Sequence
from datetime import date
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from tillbook.money.currencies import PAR
from tillbook.web.queries import Spend

_LINES = 4


class Bar(NamedTuple):
    day: date
    spend: Spend
    left: float
    amount: float
    cost: float


class Chart(NamedTuple):
    bars: list[Bar]
    width: float
    lines: list[tuple[float, int]]
    """The grid lines, each with its height and its amount."""
    labels: list[Bar]
    total: Spend


def daily_chart(days: Sequence[date], spent: Sequence[Spend], *, with_cost: bool = True, rate: int = PAR) -> Chart:
    """Lay out a chart with lines at round amounts in the currency of `rate`. Without `with_cost`, no cost shows."""
    by_day = {spend.name: spend if with_cost else spend._replace(cost=0) for spend in spent}
    spends = [by_day.get(day.isoformat(), Spend("", 0, 0, 0, 0)) for day in days]
    highest = max(max(spend.amount, spend.cost) for spend in spends)
    steps = (Fraction(digit * 10**power * PAR, rate * 10**6) for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step >= 1 and step * _LINES >= highest)
    lines = max(1, -(-highest // step))
    slot, top = 100 / len(days), float(step * lines)
    bars = [
        Bar(day, spend, (position + 0.15) * slot, 100 * spend.amount / top, 100 * spend.cost / top)
        for position, (day, spend) in enumerate(zip(days, spends, strict=True))
    ]
    every = max(2, len(days) // 4)
    total = Spend("", *(sum(figures) for figures in list(zip(*spends, strict=True))[1:]))
    heights = [(100 * line / lines, round(step * line)) for line in range(lines + 1)]
    return Chart(bars, 0.7 * slot, heights, bars[::-1][every // 2 :: every], total)
