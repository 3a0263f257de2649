"""Choosing the reports and days of one provider's reconciliation, and comparing them in order."""

import asyncio
import glob
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Protocol

from tillbook.config.reconcile import ReportSource
from tillbook.core.accounts.catching_up import catch_up_accounts
from tillbook.db.database import Progress
from tillbook.engine import Services, price_books
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.pricing.book import PriceBook
from tillbook.reconcile.jobs import totals
from tillbook.reconcile.jobs.calls import Matcher
from tillbook.reconcile.jobs.erased import ErasedCalls
from tillbook.reconcile.jobs.findings import Findings
from tillbook.reconcile.jobs.keeping import KeptFindings, Manner
from tillbook.reconcile.provider_reports import anthropic, openai
from tillbook.reconcile.provider_reports.files import ReportFile
from tillbook.reconcile.provider_reports.names import ModelNames
from tillbook.reconcile.provider_reports.reported import ReportedCall
from tillbook.reconcile.provider_reports.staging import Staging
from tillbook.reconcile.provider_reports.totals import Report
from tillbook.reconcile.queries.calls import BillQueries
from tillbook.reconcile.records import AGREEMENTS, Agreement, Reconciliation

_APIS = {"openai": (openai.fetch, date.min), "anthropic": (anthropic.fetch, anthropic.FIRST_DAY)}
_DAY = timedelta(days=1)


class Terms(Protocol):
    """What a run needs to know of the operation that asks for it."""

    provider: str
    since: date | None
    until: date | None
    complete: bool
    dry_run: bool
    ask_first: bool
    actor: str


class Reconciler:
    """A run. One without an id is a dry run, which keeps nothing."""

    def __init__(
        self,
        services: Services,
        prices: PriceBook,
        terms: Terms,
        file: Path | None,
        run_id: str | None,
        *,
        is_scheduled: bool,
    ) -> None:
        self._database, self._engine, self._now = services.database, services.engine, services.now()
        self._prices, self._terms, self._file = prices, terms, file
        self._provider = prices.models.provider(terms.provider)
        sources = {prices.models.provider(name): source for name, source in services.config.reconcile.items()}
        self._source = sources.get(self._provider, ReportSource())
        self._queries = BillQueries(self._database)
        limit = self._source.approval_limit()
        manner: Manner = "asks first" if terms.ask_first else "scheduled" if is_scheduled else "books"
        self._run_id = run_id
        self._kept = KeptFindings(services, run_id, self._provider, manner, terms.actor, limit) if run_id else None
        self._findings = self._kept or Findings(self._engine, dry_run=True, actor=terms.actor, approval_above=limit)
        self._lookback = self._now - timedelta(days=self._source.lookback_days)
        self._since = terms.since or (date.min if file else self._lookback.date())
        self._until = terms.until or date.max
        self._names = ModelNames(prices.models, self._provider)
        self._reports: dict[date, list[Report]] = {}
        self._complete: set[date] = set()
        self._skipped: set[date] = set()
        self._rows = 0

    async def run(self, progress: Progress) -> Reconciliation:
        """Read every report to its end, and only then book the differences."""
        mapped = [await self._queries.account(account) for account in set(self._source.accounts.values())]
        self._began = await self._first_day()
        files = self._files()
        names = [path.name for path in files]
        if self._source.admin_key and not self._file:
            names.append("the usage API")
            await self._download()
        with closing(Staging()) as staging:
            for number, (path, made_at) in enumerate(files.items()):
                calls = self._read(path, made_at, staging, _part(progress, 0.4 * number / len(files), 0.4 / len(files)))
                # A little at a time, so that a cancelled run stops soon.
                while await _in_a_thread(staging.add, islice(calls, 20_000), number):
                    pass
            await _in_a_thread(staging.sort)
            await catch_up_accounts(self._engine, self._queries, self._now)
            times, erased = [*files.values()], await ErasedCalls.of(self._database)
            matcher = Matcher(self._queries, staging, self._findings, self._prices, self._provider, times, erased)
            await matcher.match(
                _part(progress, 0.4, 0.45 if self._complete else 0.6), will_find_absent=bool(self._complete)
            )
            for page in staging.agreed() if self._kept else ():
                await self._database.insert(AGREEMENTS, *(Agreement(id, times[file]) for id, file in page))
            if self._complete:
                await matcher.find_absent(self._complete, _part(progress, 0.85, 0.15))
        await totals.compare(self._database, self._findings, self._provider, self._reports, mapped)
        if self._kept:
            await self._kept.save()
        return Reconciliation(
            provider=self._provider,
            dry_run=self._terms.dry_run,
            rows=self._rows,
            matched=matcher.matched,
            days=sorted(self._complete.union(self._reports)),
            skipped_days=sorted(self._skipped.difference(self._complete, self._reports)),
            sums=self._findings.sums(),
            findings=self._findings.largest(),
            run_id=self._run_id,
            reports=names,
        )

    async def _first_day(self) -> date:
        """Return the day on which the ledger began. What a provider served before that is not compared."""
        created = (await price_books.history(self._database))[0].created_at.date()
        return min(created, date.fromisoformat(await self._queries.first_day() or created.isoformat()))

    def _files(self) -> dict[Path, datetime]:
        """Return the files to read, each with the time at which it was saved, newest first."""
        source, named = self._source, self._file
        if not (named or source.has_reports):
            raise InvalidRequest(f"Give a file, or set admin_key or files under [reconcile.{self._provider}].")
        paths = [named] if named else map(Path, glob.glob(source.files or ""))  # noqa: PTH207 (it may be absolute)
        try:
            saved = {path: datetime.fromtimestamp(path.stat().st_mtime, UTC) for path in paths}
        except OSError as error:
            raise InvalidRequest(f"Cannot read {error.filename}: {error.strerror}.", field="file") from None
        recent = [(path, at) for path, at in saved.items() if named or self._terms.since or at > self._lookback]
        return dict(sorted(recent, key=lambda file: (file[1], file[0]), reverse=True))

    async def _download(self) -> None:
        if self._provider not in _APIS:
            raise InvalidRequest(f"Only {' and '.join(_APIS)} have a usage API; {self._provider} needs files.")
        fetch, first_day = _APIS[self._provider]
        since, until = max(self._since, self._began, first_day), min(self._until, self._first_open_day(self._now))
        report = self._new_report(self._now)
        try:
            for row in await fetch(self._source, since, until) if since < until else ():
                report.add(row)
        except Outage as error:
            raise Unavailable(f"Nothing was reconciled: {error}") from None
        except Refusal as error:
            raise InvalidRequest(f"Nothing was reconciled: {error}") from None
        report.complete, report.has_costs_apart = set(_days(since, until)), True
        self._skipped.update(_days(max(since, until), min(self._until, self._now.date() + _DAY)))
        self._take(report)

    def _read(self, path: Path, made_at: datetime, staging: Staging, progress: Progress) -> Iterator[ReportedCall]:
        """Yield a file's calls, and note its totals and its days on the way."""
        report, days, has_calls = self._new_report(made_at), set(), False
        file = ReportFile(path, self._provider, self._source)
        for row in file.rows(progress):
            if isinstance(row, ReportedCall):
                has_calls = True
                if row.at:
                    days.add(day := row.at.date())
                if not row.at or self._since <= day < self._until:
                    self._rows += 1
                    yield row
                else:
                    staging.note_outside(row.provider_request_id)
            else:
                report.add(row)
        can_be_complete = not file.export or file.export.can_be_complete
        is_complete = can_be_complete and (self._terms.complete or self._source.complete)
        if file.export and report.has_counts and not report.has_models:
            raise InvalidRequest(
                f"{path.name} names no model, so its tokens have no price. Export it grouped by model."
            )
        if not file.export and report.rows and not report.has_models and not (is_complete and report.has_cost):
            raise InvalidRequest(
                f"{path.name} names no model, so its totals would count on top of our calls. "
                "Add a model column or, if it has each day's whole cost, say that it is complete."
            )
        if is_complete and (has_calls or report.rows):
            if self._terms.since and self._terms.until and self._file:
                days = set(_days(max(self._since, self._began), min(self._until, self._now.date() + _DAY)))
            elif has_calls and not days:
                raise InvalidRequest(f"{path.name} has no times, so say with since and until what it is complete for.")
            if has_calls:
                self._complete |= self._closed(days, made_at)
            else:
                report.complete = days.union(report.days)
        self._take(report)

    def _take(self, report: Report) -> None:
        self._rows += report.rows
        for day in self._closed(report.complete.union(report.days), report.made_at, report.partial_days()):
            self._reports.setdefault(day, []).append(report)

    def _closed(self, days: set[date], made_at: datetime, partial: Collection[date] = ()) -> set[date]:
        wanted = {day for day in days if self._since <= day < self._until}
        closed = {day for day in wanted if self._began <= day < self._first_open_day(made_at) and day not in partial}
        self._skipped |= wanted - closed
        return closed

    def _first_open_day(self, made_at: datetime) -> date:
        """Return the first day that a report may not have in full, given the time at which it was made."""
        return (min(made_at, self._now) - timedelta(hours=self._source.lag_hours)).date()

    def _new_report(self, made_at: datetime) -> Report:
        return Report(self._names, self._source.accounts, made_at)


async def _in_a_thread(work: Callable[..., object], *arguments: object) -> object:
    """Run the work in a thread. A cancelled run waits for the thread, so that it never closes the staging under it."""
    working = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        await asyncio.wait([working])
        raise


def _days(since: date, until: date) -> Iterator[date]:
    return (since + offset * _DAY for offset in range((until - since).days))


def _part(progress: Progress, start: float, length: float) -> Progress:
    return lambda done: progress(start + length * done)
