"""Adding up one report's rows into daily totals."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from fractions import Fraction

from msgspec.structs import replace

from tillbook.core.calls.records.rollups import TOKENS
from tillbook.db.records import SERVICE
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.provider_reports.reported import ALL_MODELS, ReportedTotal
from tillbook.reconcile.records import Figures

Key = tuple[str, str]
"""An account and a model."""


@dataclass
class Sum:
    calls: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    cost: Fraction | None = None
    rounding: int = 0
    has_cost_with_counts: bool = False
    has_cost_alone: bool = False

    def add(self, calls: int, counts: Mapping[str, int], cost: Fraction | int | None, rounding: int = 0) -> None:
        self.calls += calls
        self.counts.update(counts)
        if cost is not None:
            self.cost = (self.cost or Fraction()) + cost
            self.rounding += rounding
            self.has_cost_with_counts |= bool(counts)
            self.has_cost_alone |= cost > 0 and not counts

    def figures(self) -> Figures:
        """Return the sum. Counts that explain only a part of the cost are left out, or the rest would look unused."""
        counts = {} if self.has_cost_with_counts and self.has_cost_alone else dict(self.counts)
        return Figures(self.calls, counts, None if self.cost is None else round(self.cost), self.rounding)


class Report:
    """The totals of one file or download, for the whole service and for each account that has its own key."""

    def __init__(self, names: ModelNames, accounts: Mapping[str, str], made_at: datetime) -> None:
        self._names, self._accounts = names, accounts
        self.made_at = made_at
        self.days: dict[date, dict[Key, Sum]] = defaultdict(lambda: defaultdict(Sum))
        self.complete: set[date] = set()
        """The days for which the report has everything, so that what it lacks did not happen."""
        self.has_costs_apart = False
        """Costs have rows of their own, so usage without such a row was free, or is paid for under another name."""
        self.rows = 0
        self.has_cost = self.has_counts = self.has_models = False
        self._period: tuple[datetime, datetime] | None = None

    def add(self, row: ReportedTotal) -> None:
        self.rows += 1
        sums = self.days[row.day]
        if row.period:
            start, end = self._period or row.period
            self._period = min(start, row.period[0]), max(end, row.period[1])
        if row.cost is None and not row.counts:
            return
        self.has_cost |= row.cost is not None
        self.has_counts |= bool(row.counts)
        self.has_models |= bool(row.model)
        model, own = row.model or "", []
        # What has no model, such as searches, may be part of calls that the account has paid for.
        if row.model and row.model != ALL_MODELS:
            model = self._names.full_name(row.model)
            own = [self._accounts[key] for key in row.keys if key in self._accounts][:1]
        for account in (SERVICE, *own):
            sums[account, model].add(row.calls, row.counts, row.cost, row.rounding)

    def partial_days(self) -> set[date]:
        """Return the days in the middle of which the report begins or ends."""
        return {edge.date() for edge in self._period or () if edge.hour or edge.minute}

    def figures(self, day: date, ours: Collection[Key], earlier: Collection[Key]) -> dict[Key, Figures]:
        """Return the report's figures for a day, with zeros for the models that it shows to be unused."""
        found = {key: total.figures() for key, total in self.days[day].items()}
        if (SERVICE, ALL_MODELS) in found:
            if len(found) == 1:
                return found
            # Beside rows that name a model, a row without a name is no total.
            rest, unnamed = found.pop((SERVICE, ALL_MODELS)), found.get((SERVICE, ""), Figures())
            found[SERVICE, ""] = replace(unnamed, cost=(unnamed.cost or 0) + (rest.cost or 0))
        for (account, model), figures in found.items():
            if self.has_costs_apart and self.has_cost and not account and figures.cost is None:
                found[account, model] = replace(figures, cost=0)
        gone = {key for key in earlier if "/" in key[1] and (key[0], self._names.respelled(key[1])) in found}
        if day in self.complete:
            gone |= self._lacking(found, ours, earlier)
        return dict.fromkeys(gone, self._nothing()) | found

    def _lacking(self, found: Collection[Key], ours: Collection[Key], earlier: Collection[Key]) -> set[Key]:
        """Return the models that only we, or earlier reports, have.

        An account that the day does not name may have had other keys then, so it is left alone, unless the model that
        an earlier report had for it is gone altogether.
        """
        named = {SERVICE, *(account for account, _ in found)}
        return {
            (account, model)
            for account, model in {*ours, *earlier}
            if account in named or ((account, model) in earlier and (SERVICE, model) not in found)
        }

    def _nothing(self) -> Figures:
        """Return an unused model's zeros. A report of costs says nothing about tokens, and the other way round."""
        return Figures(
            counts=dict.fromkeys(TOKENS, 0) if self.has_counts or not self.has_cost else {},
            cost=0 if self.has_cost or not self.has_counts else None,
        )
