"""Allowing for an account's calls that its provider may count on another day than we do.

Such a call is missing from one day's report and is extra in another's. The account must not pay for it a second time.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.pricing.price import quantities_of
from tillbook.pricing.usage import TOTALS_OF, UNITS
from tillbook.reconcile.records import HOUR_LONG_WRITES, Figures

_COMPARED = [unit for unit in UNITS if unit in (*TOKENS, HOUR_LONG_WRITES)]


def nearest(reported: Figures, ours: Figures, leaving: Figures, arriving: Figures) -> Figures:
    """Return our figures, moved as near to the reported ones as the calls that may leave or join the day allow."""
    units = [unit for unit in _COMPARED if unit in reported.counts]
    theirs, own, less, more = (_parts(figures.counts, units) for figures in (reported, ours, leaving, arriving))
    parts = {unit: min(max(theirs[unit], own[unit] - less[unit]), own[unit] + more[unit]) for unit in units}
    counts = {total: sum(n for unit, n in parts.items() if total in (unit, *TOTALS_OF[unit])) for total in units}
    cost = ours.cost or 0
    if reported.cost is not None:
        cost = min(max(reported.cost, cost - (leaving.cost or 0)), cost + (arriving.cost or 0))
    return replace(ours, counts=ours.counts | counts, cost=cost)


def _parts(counts: Mapping[str, int], units: list[str]) -> dict[str, int]:
    """Count each token under one unit only, so that a cached token cannot stand in for one at the full price."""
    return quantities_of({unit: counts.get(unit, 0) for unit in units}, units)
