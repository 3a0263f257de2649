"""Comparing a provider's daily totals with ours."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from tillbook.bills.reported import ReportedTotal
from tillbook.errors import UnknownModel
from tillbook.jobs.findings import Findings
from tillbook.pricing.book import PriceBook
from tillbook.rules.account_records import AccountState
from tillbook.rules.bill_commands import ReconcileTotal
from tillbook.rules.bill_records import Figures
from tillbook.rules.records import SERVICE
from tillbook.rules.rollups import TOKENS
from tillbook.store import price_books
from tillbook.store.bill_queries import BillQueries
from tillbook.store.database import Database

_NO_CALLS = Figures(counts=dict.fromkeys(TOKENS, 0), cost=0)

_Key = tuple[str, str]
"""An account and a model."""


class Cell(NamedTuple):
    day: str
    account: str
    model: str


@dataclass
class _Sum:
    calls: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    cost: Fraction | None = None

    def add(self, calls: int, counts: Mapping[str, int], cost: Fraction | int | None) -> None:
        self.calls += calls
        self.counts.update(counts)
        if cost is not None:
            self.cost = (self.cost or Fraction()) + cost

    def figures(self) -> Figures:
        return Figures(self.calls, dict(self.counts), None if self.cost is None else round(self.cost))


class Report:
    """One file's or one download's totals, for the whole service and for each account that has its own key."""

    def __init__(self, prices: PriceBook, provider: str, accounts: Mapping[str, str], made_at: datetime) -> None:
        self._prices, self._provider, self._accounts = prices, provider, accounts
        self.made_at = made_at
        self.days: dict[date, dict[_Key, _Sum]] = defaultdict(lambda: defaultdict(_Sum))
        self.complete: set[date] = set()
        """The days on which what it lacks did not happen."""
        self.has_costs_apart = False
        """In rows of their own, so that usage without one was free, or is paid for under another name."""
        self.rows = 0
        self.has_cost = self.has_models = False

    def add(self, row: ReportedTotal) -> None:
        self.rows += 1
        self.has_cost |= row.cost is not None
        self.has_models |= bool(row.model)
        model = f"{self._provider}/{row.model}" if row.model else ""
        with suppress(UnknownModel):
            model = model and self._prices.models.served(row.model, (), self._provider).name
        # What has no model, such as searches, may be part of calls that the account has paid for.
        own = [self._accounts[key] for key in row.keys if model and key in self._accounts][:1]
        for account in (SERVICE, *own):
            self.days[row.day][account, model].add(row.calls, row.counts, row.cost)

    def figures(self, day: date, ours: Collection[_Key], stored: Collection[_Key]) -> dict[Cell, Figures]:
        """A complete day also has the models that only we, or earlier reports, have.

        An account that the day does not name may have had other keys then, so it is left alone, unless the model that
        an earlier report had for it is gone altogether.
        """
        sums = self.days[day]
        found = {key: total.figures() for key, total in sums.items()}
        if day in self.complete:
            named = {SERVICE, *(account for account, _ in sums)}
            for account, model in {*ours, *stored}.difference(sums):
                if account in named or ((account, model) in stored and (SERVICE, model) not in sums):
                    found[account, model] = _NO_CALLS
        for (account, model), figures in found.items():
            if self.has_costs_apart and self.has_cost and not account and figures.cost is None:
                found[account, model] = replace(figures, cost=0)
        return {Cell(day.isoformat(), *key): figures for key, figures in found.items()}


async def compare(
    database: Database,
    findings: Findings,
    provider: str,
    reports: Mapping[date, Report],
    mapped: Sequence[AccountState],
) -> None:
    """Earlier comparisons are made again too, since a call that is corrected explains its part of a variance."""
    queries = BillQueries(database)
    stored = {Cell(v.day, v.account, v.model): v for v in await queries.variances(provider)}
    if not (stored or reports):
        return
    since = min([*(cell.day for cell in stored), *(day.isoformat() for day in reports)])
    ours: dict[str, dict[_Key, _Sum]] = defaultdict(lambda: defaultdict(_Sum))
    opened = {account.id: account.created_at.date() for account in mapped}
    for account in {SERVICE, *opened, *(cell.account for cell in stored)}:
        for row in await queries.days(account, provider, since):
            ours[row.period][account, row.model].add(row.calls, {u: getattr(row, u) for u in TOKENS}, row.cost)

    reported = {cell: (variance.reported, variance.reported_at) for cell, variance in stored.items()}
    for day, report in reports.items():
        our_day, earlier = ours[day.isoformat()], {cell[1:] for cell in stored if cell.day == day.isoformat()}
        for cell, figures in report.figures(day, our_day, earlier).items():
            is_before_its_time = day < opened.get(cell.account, day) and cell[1:] not in our_day
            if not is_before_its_time and (cell not in reported or reported[cell][1] <= report.made_at):
                reported[cell] = figures, report.made_at

    corrections, books = [], await price_books.history(database)
    for cell, (figures, made_at) in sorted(reported.items()):
        total = ours[cell.day].get((cell.account, cell.model))
        our_figures, before = total.figures() if total else _NO_CALLS, stored.get(cell)
        is_known = before and (before.reported, before.reported_at, before.ours) == (figures, made_at, our_figures)
        if not is_known or (before and before.review_id):
            end = datetime.combine(date.fromisoformat(cell.day) + timedelta(days=1), time(), UTC)
            corrections.append(
                ReconcileTotal(
                    **cell._asdict(),
                    provider=provider,
                    reported=figures,
                    reported_at=made_at,
                    ours=our_figures,
                    price_book=max((book.number for book in books if book.created_at < end), default=1),
                )
            )
    await findings.run(corrections)
