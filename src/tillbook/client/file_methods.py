"""The methods that read a caller's file or report progress. They cannot be generated from their operations."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Unpack

from msgspec.structs import replace

from tillbook.backends.embedded import Embedded
from tillbook.backends.keywords import Write
from tillbook.client.generated_async import AsyncMethods
from tillbook.config import Source, load_config
from tillbook.config.pricing import as_given
from tillbook.core.credit.operations.grants import OpenBalance, Opening
from tillbook.db.database import Progress
from tillbook.engine import PAGE
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TillbookError
from tillbook.payments.jobs.rates import rates_in
from tillbook.payments.operations.rates import UpdateRates
from tillbook.payments.operations.reconciling import ReconcileRails
from tillbook.payments.reconciling.reconciler import RailReport
from tillbook.payments.records.payments import ExchangeRate
from tillbook.plans.file import read_plans, settings_in
from tillbook.plans.operations.applying import AppliedPlans, ApplyPlans
from tillbook.prices import sources
from tillbook.prices.operations.books import UpdatePrices
from tillbook.prices.operations.decisions import ApplyPricing
from tillbook.prices.records.results import PriceUpdate
from tillbook.reconcile.operations.runs import Reconcile
from tillbook.reconcile.records import Reconciliation
from tillbook.upkeep.audit import Audit
from tillbook.upkeep.operations import RunAudit

PathLike = str | os.PathLike[str]


class Deciding(Write, total=False):
    dry_run: bool


class FileMethods(AsyncMethods):
    async def update_prices(
        self, *, file: PathLike | None = None, download: bool = False, dry_run: bool = False
    ) -> PriceUpdate:
        """Take list prices from the installed catalog, a file or a download. Drastic changes are held for approval."""
        given = {"catalog": sources.text_of(Path(file)), "source": Path(file).name} if file else {}
        return await self._call(UpdatePrices, download=download, dry_run=dry_run, **given)

    async def apply_pricing(self, config: Source, **decision: Unpack[Deciding]) -> PriceUpdate:
        """Put a configuration's `[pricing]` into force, even if the ledger has moved on from it."""
        if (pricing := load_config(config).pricing) is None:
            raise InvalidRequest("The configuration has no [pricing] section.", field="config")
        return await self._call(ApplyPricing, pricing=as_given(pricing), **decision)

    async def apply_plans(self, file: PathLike | Mapping[str, Any], **decision: Unpack[Deciding]) -> AppliedPlans:
        """Store the plans of a TOML file or a dict of the same shape, all or none. Other plans are left alone."""
        plans = settings_in(file if isinstance(file, Mapping) else read_plans(file))
        return await self._call(ApplyPlans, plans=plans, **decision)

    async def reconcile(
        self,
        provider: str,
        *,
        file: PathLike | None = None,
        since: date | None = None,
        until: date | None = None,
        complete: bool = False,
        dry_run: bool = False,
        ask_first: bool = False,
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Reconciliation:
        """Compare a file, or else the configured reports, with the ledger, and correct it. Days are those of UTC."""
        flags = {"complete": complete, "dry_run": dry_run, "ask_first": ask_first}
        actor = actor or self._backend.actor
        asked = validated(Reconcile, provider=provider, since=since, until=until, actor=actor, **flags)
        if isinstance(self._backend, Embedded):
            await self._backend.open()
            result = await asked.perform(self._backend.services, Path(file) if file else None, progress)
            await self._backend.log_change(asked, result)
            return result
        if file:
            raise InvalidRequest("A file is reconciled with the database itself, not through a server.", field="file")
        return await self._backend.run(asked)

    async def import_balances(
        self, file: PathLike, *, dry_run: bool = True, timezone: str | None = None, actor: str | None = None
    ) -> list[Opening]:
        """Import opening balances from CSV. Nothing is booked without `dry_run=False`, nor if any row is refused."""
        from tillbook.core.credit.openings import read_openings

        timezone = timezone or await self.timezone()
        rows = await asyncio.to_thread(read_openings, Path(file), timezone, actor)
        preview = await self._open([(line, replace(row, dry_run=True)) for line, row in rows])
        return preview if dry_run else await self._open(rows)

    async def audit(self, *, full: bool = True, progress: Progress | None = None) -> Audit:
        """Check every stored counter against the journal or, with `full=False`, what is new and a part of the past."""
        if isinstance(self._backend, Embedded):
            await self._backend.open()
            return await RunAudit(full=full).perform(self._backend.services, progress)
        return await self._call(RunAudit, full=full)

    async def _open(self, rows: Sequence[tuple[int, OpenBalance]]) -> list[Opening]:
        async def one(line: int, row: OpenBalance) -> Opening:
            try:
                return await self._backend.run(row)
            except TillbookError as error:
                raise type(error)(f"Line {line}: {error}", **vars(error)) from None

        openings: list[Opening] = []
        for start in range(0, len(rows), PAGE):
            openings += await asyncio.gather(*(one(*row) for row in rows[start : start + PAGE]))
        return openings

    async def reconcile_rails(
        self, rail: str | None = None, *, since: datetime | None = None, file: PathLike | None = None
    ) -> list[RailReport]:
        """Book what the rails have and the ledger lacks. By default it reads on from where the last run ended.

        A rail that could not be read to the end has an `error` in its report. A `file` is a report that was
        downloaded from Adyen, and is read in place of asking the rail.
        """
        # With a file, this only checks the arguments and begins the report.
        reports = (await self._call(ReconcileRails, rail=rail, since=since, rows=() if file else None)).data
        if file:
            from tillbook.payments.rails.adyen.reports import batches_in

            async for rows in batches_in(Path(file)):
                reports[0].add((await self._call(ReconcileRails, rail=rail, rows=rows)).data[0])
        return reports

    async def update_rates(self, file: PathLike | None = None) -> list[ExchangeRate]:
        """Take exchange rates from a file or, without one, from the configured source or the European Central Bank."""
        rates = None if file is None else await asyncio.to_thread(rates_in, file)
        return (await self._call(UpdateRates, rates=rates)).data
