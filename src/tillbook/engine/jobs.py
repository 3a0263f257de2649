"""Background work. Each job has its own task, and is safe to run in several processes at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar

from tillbook.db.database import PartlyDown
from tillbook.errors import TillbookError

Item = TypeVar("Item")

log = logging.getLogger("tillbook")


class Job(NamedTuple):
    name: str
    every_seconds: float
    work: Callable[[], Awaitable[object]]

    async def run_forever(self) -> None:
        # A short life, such as a script's, is over before any job starts.
        wait, last_failure = min(1, self.every_seconds), ""
        while True:
            await asyncio.sleep(wait)
            try:
                await self.work()
            except PartlyDown:  # The cluster has logged which worker is down.
                wait = min(60, self.every_seconds)
            except Exception as error:
                # An outage is worth one line in the log, not one a second.
                if str(error) != last_failure:
                    log.warning("%s failed: %s", self.name, error, exc_info=not isinstance(error, TillbookError))
                wait, last_failure = min(60, self.every_seconds), str(error)
            else:
                wait, last_failure = self.every_seconds, ""


async def work_through(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], at_once: int) -> None:
    """Do the work for each item, a few at a time, so that a slow one does not hold up the others."""
    left = iter(items)

    async def take_the_next() -> None:
        for item in left:
            await work(item)

    await asyncio.gather(*(take_the_next() for _ in range(at_once)))
