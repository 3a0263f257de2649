"""Our calls that were billed as a sum of money or were free refusals, and so have no tokens to compare.

A report has their tokens, which would look like usage that we missed. So what they may explain is not booked.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.db.records import SERVICE
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.records import ROUNDING, Figures, Uncounted

_ANY_MODEL = ""


class UncountedCalls:
    """A day's calls without tokens that may have gone to one provider."""

    def __init__(self, calls: Iterable[Uncounted], provider: str, names: ModelNames) -> None:
        self._models: set[tuple[str, str]] = set()
        """The accounts and models that have such calls."""
        self._paid: set[tuple[str, str]] = set()
        """The accounts and models whose calls may explain a cost, which a free refusal does not."""
        self._unplaced_cost = 0
        """The cost of the calls that do not name the provider as the price book does. Our totals lack it."""
        for call in calls:
            if (found := names.possible_model(call.model or "")) is not None:
                self._models.add((call.account, found))
                if not call.is_waived:
                    self._paid.add((call.account, found))
                # A call that has only a price has not been booked as the house's cost yet.
                if call.cost or call.is_waived:
                    self._models.add((SERVICE, found))
                if not (call.model or "").startswith(f"{provider}/"):
                    self._unplaced_cost += call.cost

    def widened(self, account: str, reported: Mapping[str, Figures], ours: Mapping[str, Figures]) -> dict[str, Figures]:
        """Return the counterparts, raised to the reported figures wherever these calls may explain the difference."""
        found, unplaced = dict(ours), self._unplaced_cost
        for model, own in sorted(ours.items()):
            theirs = reported[model]
            keys = {(account, model), (account, _ANY_MODEL)}
            excess = max(0, (theirs.cost or 0) - (own.cost or 0))
            if account == SERVICE and theirs.cost is not None:
                # The house goes by a reported cost, and what it has booked for these calls is known.
                if unplaced and excess:
                    taken = excess if excess <= unplaced + theirs.rounding + ROUNDING else unplaced
                    found[model], unplaced = replace(own, cost=(own.cost or 0) + taken), max(0, unplaced - taken)
            elif keys & self._models and _has_more_tokens(theirs, own):
                found[model] = replace(own, counts=own.counts | theirs.counts)
            elif keys & self._paid and excess and not any(map(theirs.counts.get, TOKENS)):
                found[model] = replace(own, cost=theirs.cost)
        return found


def _has_more_tokens(reported: Figures, ours: Figures) -> bool:
    return any(reported.counts.get(unit, 0) > ours.counts.get(unit, 0) for unit in TOKENS)
