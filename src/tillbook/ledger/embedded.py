"""A ledger's machinery in this process: its database, its engine and its background work."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from tillbook.config import Config
from tillbook.errors import InvalidRequest, Unavailable
from tillbook.jobs.schedule import Schedule
from tillbook.pricing.book import PriceBook
from tillbook.providers import catalog
from tillbook.rules.commands import CatchUp, Command, Result
from tillbook.rules.records import AccountState
from tillbook.store import price_books
from tillbook.store.audit import Audit, audit
from tillbook.store.database import database_at
from tillbook.store.engine import Engine
from tillbook.store.forks import ForkAware, abandon
from tillbook.store.queries import Queries


class Embedded(ForkAware):
    """Opens on first use, and again on first use after a fork."""

    def __init__(self, url: str, config: Config, clock: Callable[[], datetime] | None, background: bool) -> None:
        self._database = database_at(url)
        self._settings = config.pricing.settings() if config.pricing else None
        self._clock = clock
        self._wants_background = background
        self._prices: PriceBook | None = None
        self._is_prepared = self._is_closed = False
        self._engine: Engine | None = None
        self._background: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self.watch_forks()

    def now(self) -> datetime:
        if self._clock is None:
            return datetime.now(UTC)
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise InvalidRequest("The clock must return a datetime with a time zone.", field="clock")
        return now.astimezone(UTC)

    async def open(self) -> Engine:
        if self._is_closed:
            raise Unavailable("This ledger is closed.")
        if self._engine is None:
            async with self._opening:
                if self._engine is None:
                    await self._prepare()
                    self._engine = Engine(self._database, self.now)
                    if self._wants_background:
                        work = Schedule(self._database, self._engine, self.now).run_forever()
                        self._background = asyncio.create_task(work, context=contextvars.Context())
        if self._engine.loop is not asyncio.get_running_loop():
            raise RuntimeError("An AsyncLedger belongs to the event loop that opened it. Threads share a Ledger.")
        return self._engine

    async def close(self) -> None:
        """Finish what was accepted, and let go of the database."""
        self._is_closed = True
        async with self._opening:
            if self._background:
                self._background.cancel()
                await asyncio.wait([self._background])
            if self._engine:
                await self._engine.finish()
            await self._database.close()

    async def run(self, command: Command[Result]) -> Result:
        return await (await self.open()).submit(command)

    async def submit(self, command: Command[Result]) -> asyncio.Future[Result]:
        return (await self.open()).submit(command)

    def run_unattended(self, command: Command[Result]) -> None:
        """For tidying up that expiry would otherwise do, so a failure needs no answer."""
        if self._engine:
            with suppress(Unavailable):
                self._engine.submit(command).cancel()

    async def queries(self) -> Queries:
        await self.open()
        return Queries(self._database)

    async def account(self, id: str) -> AccountState:
        """As of now: whatever has fallen due is booked first."""
        queries = await self.queries()
        account = await queries.account(id)
        if account.is_due(self.now()):
            await self.run(CatchUp(account=id))
            return await queries.account(id)
        return account

    async def prices(self) -> PriceBook:
        await self.open()
        self._prices = await price_books.current(self._database, self._prices)
        assert self._prices
        return self._prices

    async def update_prices(self) -> tuple[PriceBook, bool]:
        await self.open()
        return await price_books.revise(self._database, self.now(), catalog.installed, new_catalog=True)

    async def run_due(self) -> None:
        await Schedule(self._database, await self.open(), self.now).run_due()

    async def audit(self) -> Audit:
        await self.open()
        return await audit(self._database)

    def after_fork_in_child(self) -> None:
        abandon(self._engine, self._background, self._opening)
        self._engine, self._background, self._opening = None, None, asyncio.Lock()

    async def _prepare(self) -> None:
        if self._is_prepared:
            return
        try:
            now = self.now()
            await self._database.migrate()
            await price_books.revise(self._database, now, catalog.installed, settings=self._settings)
        except BaseException:
            await self._database.close()
            raise
        self._is_prepared = True
