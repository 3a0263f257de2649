"""Comparing a provider's daily totals with ours."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta

from tillbook.core.accounts.records import AccountState
from tillbook.db.database import Database
from tillbook.db.records import SERVICE
from tillbook.engine import price_books
from tillbook.reconcile.jobs.findings import Findings
from tillbook.reconcile.jobs.our_totals import near_midnight, our_totals, with_hour_long_writes
from tillbook.reconcile.operations.totals import ReconcileTotal
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.provider_reports.reported import ALL_MODELS
from tillbook.reconcile.provider_reports.totals import Key, Report
from tillbook.reconcile.queries.calls import BillQueries
from tillbook.reconcile.records import HOUR_LONG_WRITES, Dated, Figures, Variance, merged
from tillbook.reconcile.rules import counterparts, midnight
from tillbook.reconcile.rules.uncounted import UncountedCalls


async def compare(
    database: Database,
    findings: Findings,
    provider: str,
    reports: Mapping[date, Sequence[Report]],
    mapped: Sequence[AccountState],
) -> None:
    """Compare the reported days, and the earlier ones again, since a corrected call explains part of a variance."""
    corrections: list[ReconcileTotal] = []
    async for comparison, price_book in _days(database, provider, reports, mapped):
        corrections += comparison.corrections(provider, price_book)
        comparison.report_unbooked(findings)
    await findings.run(corrections)


async def as_of_now(
    database: Database, provider: str, proposed: Sequence[ReconcileTotal], chosen: Collection[str]
) -> dict[str, ReconcileTotal]:
    """Set a bill's totals against our present sums, by variance. `proposed` has all the totals of their days."""
    found: dict[str, ReconcileTotal] = {}
    async for comparison, price_book in _days(database, provider, {}, (), proposed, chosen):
        found |= {total.variance_id: total for total in comparison.corrections(provider, price_book)}
    return found


async def _days(
    database: Database,
    provider: str,
    reports: Mapping[date, Sequence[Report]],
    mapped: Sequence[AccountState],
    proposed: Sequence[ReconcileTotal] = (),
    chosen: Collection[str] = (),
) -> AsyncIterator[tuple["_Day", int]]:
    """Yield each day's comparison with its price book. Proposed totals limit it to their own days."""
    queries = BillQueries(database)
    stored: dict[date, dict[Key, Variance]] = defaultdict(dict)
    for variance in await queries.variances(provider):
        stored[date.fromisoformat(variance.day)][variance.account, variance.model] = variance
    if not (days := sorted({date.fromisoformat(total.day) for total in proposed} or {*stored, *reports})):
        return
    names = ModelNames((await price_books.read(database)).models, provider)
    opened = {account.id: account.created_at.date() for account in mapped}
    accounts = {SERVICE, *opened, *(account for keys in stored.values() for account, _ in keys)}
    accounts.update(total.account for total in proposed)
    ours = await our_totals(queries, provider, names, accounts, days[0])

    books = await price_books.history(database)
    for day in days:
        own = {key: total.figures() for key, total in ours[day].items()}
        theirs: list[Mapping[str, int]]
        theirs = [total.counts for report in reports.get(day, ()) for total in report.days[day].values()]
        theirs += [variance.reported.counts for variance in stored[day].values()]
        theirs += [total.reported.counts for total in proposed]
        if any(HOUR_LONG_WRITES in counts for counts in theirs) and any(
            figures.counts.get("cache_write_tokens") for figures in own.values()
        ):
            own = await with_hour_long_writes(queries, provider, names, day, own)
        uncounted = UncountedCalls(await queries.uncounted(day), provider, names)
        comparison = _Day(day, names, own, uncounted, stored[day])
        for report in sorted(reports.get(day, ()), key=lambda report: report.made_at):
            comparison.add(report, {account for account, first_day in opened.items() if day <= first_day})
        for total in proposed:
            comparison.propose(total, is_chosen=total.variance_id in chosen)
        comparison.near_midnight = await near_midnight(queries, provider, names, day, comparison.accounts() - {SERVICE})
        end = datetime.combine(day + timedelta(days=1), time(), UTC)
        yield comparison, max((book.number for book in books if book.created_at < end), default=1)


class _Day:
    """The figures of all reports so far for one day, beside our own."""

    def __init__(
        self,
        day: date,
        names: ModelNames,
        ours: Mapping[Key, Figures],
        uncounted: UncountedCalls,
        stored: Mapping[Key, Variance],
    ) -> None:
        self._day, self._names, self._ours, self._stored = day, names, ours, stored
        self._uncounted = uncounted
        self.near_midnight: Mapping[Key, tuple[Figures, Figures]] = {}
        """The accounts' calls that may leave the day, and those that may join it."""
        self._reported = {key: Dated(variance.reported, variance.reported_at) for key, variance in stored.items()}
        self._given: set[Key] = set()
        """The keys that this run's reports name."""
        self._complete: set[Key] = set()
        """The keys that are named by a report which has the day's whole cost."""
        self._left_open: set[Key] = set()
        """The keys whose difference is not booked, because calls without tokens may explain it."""

    def add(self, report: Report, new_accounts: Collection[str]) -> None:
        """Take a report's figures. A new account's keys may have served others before it was created."""
        for key, figures in report.figures(self._day, self._ours, self._reported).items():
            if key[0] not in new_accounts or key in self._stored:
                news = Dated(figures, report.made_at)
                self._reported[key] = merged(self._reported.get(key, news), news)
                self._given.add(key)
                if self._day in report.complete and report.has_cost:
                    self._complete.add(key)

    def propose(self, total: ReconcileTotal, *, is_chosen: bool) -> None:
        if total.day == self._day.isoformat():
            key, news = (total.account, total.model), Dated(total.reported, total.reported_at)
            self._reported[key] = merged(self._reported.get(key, news), news)
            if is_chosen:
                self._given.add(key)
                self._complete.add(key)  # Otherwise an unmatched name would have had nothing to book.

    def accounts(self) -> set[str]:
        return {account for account, _ in self._reported}

    def corrections(self, provider: str, price_book: int) -> Iterator[ReconcileTotal]:
        for account in sorted(self.accounts()):
            for model, ours in sorted(self._counterparts(account).items()):
                (figures, made_at), before = self._reported[account, model], self._stored.get((account, model))
                is_known = before and (before.reported, before.reported_at, before.ours) == (figures, made_at, ours)
                if before and before.is_undecided:
                    is_known = (account, model) not in self._given
                if not is_known or (before and before.review_id):
                    yield ReconcileTotal(
                        day=self._day.isoformat(),
                        account=account,
                        model=model,
                        provider=provider,
                        reported=figures,
                        reported_at=made_at,
                        ours=ours,
                        price_book=price_book,
                    )

    def report_unbooked(self, findings: Findings) -> None:
        for account, model in sorted(self._given - self._complete):
            figures = self._reported[account, model].figures
            if not account and self._is_unmatched(model) and (figures.cost or any(figures.counts.values())):
                note = "The name matches no model, so it is not booked. Price it under [pricing.models]."
                findings.report("unseen", f"{self._day} {model}", cost=figures.cost or 0, note=note)
        for account, model in sorted(self._given & self._left_open):
            note = "Free refusals, or calls billed by amount or cost, may explain the excess, so it is not booked."
            findings.report("ambiguous", f"{self._day} {model}".strip(), account=account or None, note=note)

    def _counterparts(self, account: str) -> dict[str, Figures]:
        counted = self._counted(account)
        reported = {model: self._reported[account, model].figures for model in counted}
        for model, own in counted.items():
            if moved := self.near_midnight.get((account, model)):
                counted[model] = midnight.nearest(reported[model], own, *moved)
        found = self._uncounted.widened(account, reported, counted)
        self._left_open |= {(account, model) for model in found if found[model] != counted[model]}
        return found

    def _counted(self, account: str) -> dict[str, Figures]:
        dated = {model: news for (whose, model), news in self._reported.items() if whose == account}
        reported = {model: news.figures for model, news in dated.items()}
        ours = {model: figures for (whose, model), figures in self._ours.items() if whose == account}
        overtaken = {}
        if whole := dated.pop(ALL_MODELS, None):
            if all(news.figures.cost is None or news.cost_at < whole.cost_at for news in dated.values()):
                return counterparts.by_day(reported, ours, ALL_MODELS)
            overtaken[ALL_MODELS] = counterparts.agreeing(reported.pop(ALL_MODELS))
        unmatched = {model: self._limit((account, model)) for model in reported if self._is_unmatched(model)}
        ours = counterparts.regrouped(reported, ours, self._names.wider_names)
        return counterparts.by_model(reported, ours, unmatched) | overtaken

    def _is_unmatched(self, model: str) -> bool:
        return model not in ("", ALL_MODELS) and (SERVICE, model) not in self._ours and not self._names.is_known(model)

    def _limit(self, key: Key) -> int | None:
        """Return the most that may be booked for an unmatched name.

        Only a complete report shows that its cost is not that of our calls. What such a report booked stays.
        """
        if key[0]:
            return 0
        if key in self._complete:
            return None
        before = self._stored.get(key)
        return max(before.amount, before.waiting or 0) if before else 0
