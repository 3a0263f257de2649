"""The ledger's methods for prices, providers' bills and the books."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, Unpack

from msgspec.structs import replace

from tillbook.backends.arguments import Write
from tillbook.backends.embedded import Embedded
from tillbook.client.methods import Methods
from tillbook.config import Source, load_config
from tillbook.config.pricing import as_given
from tillbook.core.accounts.records import Account
from tillbook.core.calls.records.calls import Charge
from tillbook.core.journal.records import Entry, HouseEntry
from tillbook.db.database import Progress
from tillbook.engine.price_books import BookHeading
from tillbook.engine.queries import PAGE
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TillbookError
from tillbook.prices.jobs import sources as price_sources
from tillbook.prices.jobs.repricing import Repricing
from tillbook.prices.jobs.updates import PriceChange, PriceUpdate
from tillbook.prices.operations import books as price_operations
from tillbook.prices.operations.books import PriceSetting
from tillbook.reconcile.commands import OpenBalance, Opening, SetMarkup
from tillbook.reconcile.jobs.terms import Reconciliation
from tillbook.reconcile.records import Run
from tillbook.statements import operations as book_reads
from tillbook.statements.accounting import Statement, TrialBalance
from tillbook.statements.queries import Size
from tillbook.upkeep.audit import Audit

PathLike = str | os.PathLike[str]


class Deciding(Write, total=False):
    dry_run: bool


class BookMethods(Methods):
    # Prices

    async def set_markup(
        self, account: str, markup_bps: int | None, *, model: str = "*", **write: Unpack[Write]
    ) -> Account:
        """An account's own markup for a model, for `provider/*` or for everything. `None` removes it."""
        return await self._call(SetMarkup, account=account, markup_bps=markup_bps, model=model, **write)

    async def update_prices(
        self, *, file: PathLike | None = None, download: bool = False, dry_run: bool = False
    ) -> PriceUpdate:
        """Take list prices from the installed catalog, a file or a download. Drastic changes are held for approval."""
        given = {"catalog": price_sources.text_of(Path(file)), "source": Path(file).name} if file else {}
        return await self._call(price_operations.UpdatePrices, download=download, dry_run=dry_run, **given)

    async def held_prices(self) -> list[PriceChange]:
        """The changes that wait for approval, and what each would have done to the last seven days."""
        return (await self._call(price_operations.ListHeldPrices)).data

    async def price_books(self) -> list[BookHeading]:
        """Oldest first. The last is in force."""
        return (await self._call(price_operations.ListPriceBooks)).data

    async def price_changes(self, price_book: int | None = None) -> list[PriceChange]:
        """What a price book changed. By default, the one in force."""
        return (await self._call(price_operations.DiffPrices, price_book=price_book)).data

    async def price_settings(self) -> list[PriceSetting]:
        """Your own prices, markups, aliases and other settings that are in force."""
        return (await self._call(price_operations.ListPriceSettings)).data

    async def set_price(
        self,
        model: str,
        prices: Mapping[str, int | Mapping[str, Any]],
        *,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        **decision: Unpack[Deciding],
    ) -> PriceUpdate:
        """Give a model your own prices in micro-dollars, such as `{"input_mtok": usd("0.20")}`."""
        limits = {"max_output_tokens": max_output_tokens, "context_window": context_window}
        return await self._call(price_operations.SetPrice, model=model, prices=prices, **limits, **decision)

    async def remove_price(self, model: str, **decision: Unpack[Deciding]) -> PriceUpdate:
        """Remove your own prices and limits for a model. The catalog's apply again, if it has any."""
        return await self._call(price_operations.RemovePrice, model=model, **decision)

    async def set_alias(self, name: str, model: str, **decision: Unpack[Deciding]) -> PriceUpdate:
        """Price a deployment or a fine-tuned model as another model."""
        return await self._call(price_operations.SetAlias, name=name, model=model, **decision)

    async def remove_alias(self, name: str, **decision: Unpack[Deciding]) -> PriceUpdate:
        return await self._call(price_operations.RemoveAlias, name=name, **decision)

    async def set_default_markup(
        self, markup_bps: int | None, *, model: str = "*", **decision: Unpack[Deciding]
    ) -> PriceUpdate:
        """All accounts' markup for a model, for `provider/*` or for everything. `None` removes it."""
        return await self._call(price_operations.SetDefaultMarkup, markup_bps=markup_bps, model=model, **decision)

    async def apply_pricing(self, config: Source, **decision: Unpack[Deciding]) -> PriceUpdate:
        """Put a configuration's `[pricing]` into force, even if the ledger has moved on from it."""
        if (pricing := load_config(config).pricing) is None:
            raise InvalidRequest("The configuration has no [pricing] section.", field="config")
        return await self._call(price_operations.ApplyPricing, pricing=as_given(pricing), **decision)

    async def roll_back_prices(
        self,
        *,
        model: str | None = None,
        to: int | None = None,
        everything: bool = False,
        in_force: int | None = None,
        **decision: Unpack[Deciding],
    ) -> PriceUpdate:
        """Bring back one model's earlier prices, or a whole book's. By default, those from before the last change."""
        terms = {"model": model, "to": to, "everything": everything, "in_force": in_force}
        return await self._call(price_operations.RollBackPrices, **terms, **decision)

    async def reprice(
        self,
        price_book: int | None = None,
        *,
        through: int | None = None,
        model: str | None = None,
        dry_run: bool = True,
        actor: str | None = None,
    ) -> Repricing:
        """Correct the charges of a model's bad rate, or of bad books. Nothing is booked without `dry_run=False`."""
        which = {"price_book": price_book, "through": through, "model": model}
        return await self._call(price_operations.Reprice, **which, dry_run=dry_run, actor=actor)

    # Providers' bills

    async def reconcile(
        self,
        provider: str,
        *,
        file: PathLike | None = None,
        since: date | None = None,
        until: date | None = None,
        complete: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Reconciliation:
        """Compare a file, or else the configured reports, with the ledger, and correct it. Days are those of UTC."""
        asked = validated(
            book_reads.Reconcile,
            provider=provider,
            since=since,
            until=until,
            complete=complete,
            dry_run=dry_run,
            actor=actor,
        )
        if isinstance(self._backend, Embedded):
            await self._backend.open()
            terms = replace(asked.terms(), file=Path(file) if file else None)
            return await self._backend.bookkeeper.reconcile(terms, progress)
        if file:
            raise InvalidRequest("A file is reconciled with the database itself, not through a server.", field="file")
        return await self._backend.run(asked)

    def runs(self, kind: Literal["reconciliation", "prices", "audit", "rails"]) -> AsyncIterator[Run]:
        """Those of the last 30 days, newest first."""
        return self._all(book_reads.ListRuns, kind=kind)

    # The books

    async def statement(
        self,
        account: str | None = None,
        *,
        month: str | None = None,
        since: date | None = None,
        until: date | None = None,
        timezone: str | None = None,
    ) -> Statement:
        """How an account's credit, or everyone's, rolled forward in a month or from one day until before another."""
        period = {"month": month, "since": since, "until": until, "timezone": timezone}
        return await self._call(book_reads.GetStatement, account=account, **period)

    async def trial_balance(self) -> TrialBalance:
        return await self._call(book_reads.GetTrialBalance)

    async def size(self) -> Size:
        """How many accounts, entries and calls there are."""
        return await self._call(book_reads.GetSize)

    def journal(self, *, since: datetime | None = None, until: datetime | None = None) -> AsyncIterator[Entry]:
        """Every account's entries, by account and then oldest first."""
        return self._all(book_reads.ListJournal, since=since, until=until)

    def calls(self, *, since: datetime | None = None, until: datetime | None = None) -> AsyncIterator[Charge]:
        """Every account's calls, oldest first."""
        return self._all(book_reads.ListCalls, since=since, until=until)

    def transfers(self) -> AsyncIterator[HouseEntry]:
        """What moved between the house's own accounts."""
        return self._all(book_reads.ListTransfers)

    async def import_balances(
        self, file: PathLike, *, dry_run: bool = True, timezone: str | None = None, actor: str | None = None
    ) -> list[Opening]:
        """Opening balances from CSV. Nothing is booked without `dry_run=False`, nor if any row is refused."""
        from tillbook.core.credit.openings import read_openings

        if isinstance(self._backend, Embedded):
            timezone = timezone or self._backend.config.timezone
        rows = await asyncio.to_thread(read_openings, Path(file), timezone, actor)
        preview = await self._open([(line, replace(row, dry_run=True)) for line, row in rows])
        return preview if dry_run else await self._open(rows)

    async def audit(self, *, progress: Progress | None = None) -> Audit:
        """Check every stored counter against the journal."""
        if isinstance(self._backend, Embedded):
            await self._backend.open()
            return await self._backend.bookkeeper.runs.audit(progress)
        return await self._call(book_reads.RunAudit)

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
