"""When background work runs. Each job has its own task, and is safe to run in several processes at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from tillbook.config import Config
from tillbook.errors import TillbookError
from tillbook.jobs.deliveries import Deliveries, Destination
from tillbook.jobs.expiry import catch_up_accounts
from tillbook.jobs.purge import purge
from tillbook.jobs.stored_settles import StoredSettles
from tillbook.store.database import Database
from tillbook.store.engine import Engine
from tillbook.store.outbox import Outbox
from tillbook.store.queries import Queries

log = logging.getLogger("tillbook")


class Job(NamedTuple):
    name: str
    every: float
    """Seconds."""
    work: Callable[[], Awaitable[object]]

    async def run_forever(self) -> None:
        # A short life, such as a script's, is over before any job starts.
        wait, last_failure = min(1, self.every), ""
        while True:
            await asyncio.sleep(wait)
            try:
                await self.work()
            except Exception as error:
                # An outage is worth one line in the log, not one a second.
                if str(error) != last_failure:
                    log.warning("%s failed: %s", self.name, error, exc_info=not isinstance(error, TillbookError))
                wait, last_failure = min(60, self.every), str(error)
            else:
                wait, last_failure = self.every, ""


class Schedule:
    def __init__(self, database: Database, engine: Engine, clock: Callable[[], datetime], config: Config) -> None:
        outbox, destinations = Outbox(database), _destinations(config)
        deliveries = Deliveries(engine, outbox, clock)
        self.settles = StoredSettles(engine, outbox, clock)
        self._deliveries = [Job(f"Delivery to {to.name}", 0.5, partial(deliveries.deliver, to)) for to in destinations]
        self._upkeep = [
            Job("Booking stored settles", 0.25, self.settles.start_due),
            Job("Expiry", 1, lambda: catch_up_accounts(engine, Queries(database), clock())),
            *([Job("Routing events", 0.5, partial(deliveries.fan_out, destinations))] if destinations else []),
            Job("Purging", 3600, lambda: purge(database, clock())),
        ]
        self.jobs = self._upkeep + self._deliveries

    async def run_due(self) -> None:
        for job in self._upkeep:
            await job.work()
            await self.settles.finish()
        await asyncio.gather(*(job.work() for job in self._deliveries))


def _destinations(config: Config) -> list[Destination]:
    """The senders are slow to import, and most processes have no use for them."""
    destinations = []
    if config.webhooks:
        from tillbook.jobs import webhooks

        for name, webhook in config.webhooks.items():
            destinations.append(Destination(f"webhook-{name}", webhook.events, partial(webhooks.send, webhook)))
    if config.mail:
        from tillbook.jobs import mail

        destinations.append(Destination("mail", config.mail.events, partial(mail.send, config.mail)))
    return destinations
