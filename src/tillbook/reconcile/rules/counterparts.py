"""Finding our counterpart to each of a day's reported figures.

A provider does not split a day as we do. It lists a call's searches under no model, may use a name that we do not know,
may give one cost for all models, and rounds. Compared name by name, a day that agrees would book differences. So each
reported figure gets a counterpart, and only what the two differ by is booked.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.money.amounts import cents
from tillbook.reconcile.records import ROUNDING, Figures

NO_CALLS = Figures(counts=dict.fromkeys(TOKENS, 0), cost=0)

_TOTALS = ("input_tokens", "output_tokens")
_MOST_OWN_ROUNDING = cents(1)
"""The rounding of many calls mostly cancels out, and must not hide a real difference."""


def by_day(reported: Mapping[str, Figures], ours: Mapping[str, Figures], whole: str) -> dict[str, Figures]:
    """Return the counterparts on a day whose whole cost is reported as `whole`. Only that cost is compared."""
    total = Figures(sum(own.calls for own in ours.values()), {}, sum(own.cost or 0 for own in ours.values()))
    found = {name: agreeing(figures) for name, figures in reported.items()}
    if abs(_shortfall(reported[whole], total)) > _rounding(reported[whole], total):
        found[whole] = total
    return found


def by_model(
    reported: Mapping[str, Figures], ours: Mapping[str, Figures], unmatched: Mapping[str, int | None]
) -> dict[str, Figures]:
    """Return the counterparts on a day that is reported by model.

    `unmatched` has the names that match no model, each with the most that may be booked for it, if there is a limit.
    """
    loose = sorted(name for name in reported if not name or name in unmatched)
    models = {name: ours.get(name, NO_CALLS) for name in sorted({*reported, *ours}.difference(loose))}
    costs = _counterpart_costs(reported, models, loose)
    has_loose_tokens = any(reported[name].counts.get(unit) for name in unmatched for unit in _TOTALS)
    found = {}
    for name, figures in reported.items():
        own = models.get(name) or (agreeing(figures) if name in unmatched else NO_CALLS)
        if has_loose_tokens and _has_fewer_tokens(figures, own):
            own = replace(own, counts=own.counts | figures.counts)  # The rest may be under the unmatched name.
        if figures.cost is not None:
            cost, limit = costs[name], unmatched.get(name)
            if limit is not None:
                cost = figures.cost - max(0, min(limit, figures.cost - cost))
            own = replace(own, cost=cost)
        found[name] = own
    return found


def regrouped(
    reported: Mapping[str, Figures], ours: Mapping[str, Figures], wider_names: Callable[[str], list[str]]
) -> dict[str, Figures]:
    """Return our figures, with each model's cost moved to the name under which the report has it.

    An operator may price a snapshot or a fine-tuned model by its full name, while a report of costs names its family.
    """
    found = dict(ours)
    for name, own in sorted(ours.items()):
        if not own.cost or reported.get(name, NO_CALLS).cost:
            continue
        for wider in wider_names(name):
            theirs, family = reported.get(wider, NO_CALLS), found.get(wider, NO_CALLS)
            if -_shortfall(theirs, family) > own.cost // 2:  # The move brings the family closer to its reported cost.
                found[wider] = replace(family, calls=family.calls + own.calls, cost=(family.cost or 0) + own.cost)
                found[name] = agreeing(reported.get(name, Figures()))
                break
    return found


def agreeing(reported: Figures) -> Figures:
    """Return a counterpart that leaves nothing to book."""
    return Figures(counts=reported.counts, cost=reported.cost)


def _counterpart_costs(
    reported: Mapping[str, Figures], ours: Mapping[str, Figures], loose: list[str]
) -> dict[str, int]:
    """Return our cost for each name. Cost under `loose` names first pays for what our models cost beyond their rows."""
    theirs = {name: figures.cost for name, figures in reported.items() if figures.cost is not None}
    loose = [name for name in loose if name in theirs]
    shortfall = {name: _shortfall(reported.get(name, Figures()), own) for name, own in ours.items()}
    rounding = {name: _rounding(reported.get(name, Figures()), own) for name, own in ours.items()}
    pool = sum(max(0, theirs[name]) for name in loose)
    pool_rounding = sum(reported[name].rounding for name in loose)

    least = sum(max(0, shortfall[name] - rounding[name]) for name in ours if name in theirs)
    most = sum(max(0, shortfall[name] + rounding[name]) for name in ours)
    # The pool is explained if our models' extra cost comes to as much, give or take everybody's rounding.
    is_explained = least - pool_rounding <= pool <= most + pool_rounding

    costs, left = {}, pool
    for name in sorted(ours, key=lambda name: name not in theirs):
        taken = min(left, shortfall[name]) if shortfall[name] > rounding[name] else 0
        left, rest = left - taken, shortfall[name] - taken
        agrees = abs(rest) <= rounding[name] or (is_explained and rest > 0)
        costs[name] = theirs.get(name, 0) + (0 if agrees else rest)
    used = pool if is_explained else pool - left
    if "" in loose and theirs[""] <= most + reported[""].rounding:
        used = max(used, theirs[""])  # The nameless cost is explained, even if an unmatched name's is not.
    for name in loose:
        costs[name] = min(used, max(0, theirs[name]))
        used -= costs[name]
    return costs


def _has_fewer_tokens(reported: Figures, ours: Figures) -> bool:
    return any(reported.counts[unit] < ours.counts.get(unit, 0) for unit in _TOTALS if unit in reported.counts)


def _shortfall(reported: Figures, ours: Figures) -> int:
    return (ours.cost or 0) - (reported.cost or 0)


def _rounding(reported: Figures, ours: Figures) -> int:
    """Return how far two costs may be apart and still agree. If the tokens differ too, any difference is real."""
    if any(reported.counts[unit] != ours.counts.get(unit) for unit in _TOTALS if unit in reported.counts):
        return 0
    return reported.rounding + min(ours.calls * ROUNDING, _MOST_OWN_ROUNDING)
