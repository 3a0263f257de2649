"""When background work runs. Every job is safe to run in several processes at once."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import datetime

from tillbook.errors import TillbookError
from tillbook.jobs.expiry import catch_up_accounts
from tillbook.jobs.purge import purge
from tillbook.store.database import Database
from tillbook.store.engine import Engine
from tillbook.store.queries import Queries

TICK = 1.0
PURGE_EVERY = 3600.0

log = logging.getLogger("tillbook")


class Schedule:
    def __init__(self, database: Database, engine: Engine, clock: Callable[[], datetime]) -> None:
        self._database = database
        self._engine = engine
        self._clock = clock

    async def run_due(self, *, purging: bool = True) -> None:
        await catch_up_accounts(self._engine, Queries(self._database), self._clock())
        if purging:
            await purge(self._database, self._clock())

    async def run_forever(self) -> None:
        next_purge, last_failure = 0.0, ""
        while True:
            await asyncio.sleep(TICK)
            purging = time.monotonic() >= next_purge
            try:
                await self.run_due(purging=purging)
            except Exception as error:
                # An outage is worth one line in the log, not one a second.
                if str(error) != last_failure:
                    log.warning("Background work failed: %s", error, exc_info=not isinstance(error, TillbookError))
                last_failure = str(error)
            else:
                last_failure = ""
                if purging:
                    next_purge = time.monotonic() + PURGE_EVERY
