"""When background work runs. Each job has its own task, and is safe to run in several processes at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tillbook.config import Config
from tillbook.core.accounts.jobs import catch_up_accounts
from tillbook.core.clock_watch import ClockWatch
from tillbook.core.earnings.jobs.late_earnings import accrue_repaid_calls
from tillbook.core.earnings.jobs.setbacks import Setbacks
from tillbook.core.outbox.jobs.deliveries import Deliveries, Destination
from tillbook.core.outbox.jobs.stored_settles import StoredSettles
from tillbook.core.outbox.queries import Outbox
from tillbook.db.clock import Clock
from tillbook.db.database import Database
from tillbook.engine.queue import Engine
from tillbook.errors import TillbookError
from tillbook.payments.jobs import errands, rates
from tillbook.payments.jobs.cashier import Cashier
from tillbook.payments.jobs.refills import start_refills
from tillbook.payments.rails.registry import Rails
from tillbook.payments.reconciling.queries import RailQueries
from tillbook.payments.reconciling.reconciler import RailReconciler, RailReport
from tillbook.payments.restores.catching_up import Restores
from tillbook.payments.restores.guard import Guard
from tillbook.payments.restores.watch import RestoreWatch
from tillbook.payments.rules.errands import destination, row_id
from tillbook.reconcile.bookkeeper import Bookkeeper
from tillbook.upkeep.jobs import purge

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
    def __init__(
        self, database: Database, engine: Engine, clock: Clock, config: Config, rails: Rails, revoked_file: Path | None
    ) -> None:
        outbox, listeners = Outbox(database), _destinations(config)
        self.settles = StoredSettles(engine, outbox, clock)
        self.setbacks = Setbacks(database, engine)
        self.cashier = cashier = Cashier(rails, database, engine, clock)
        self._deliveries = deliveries = Deliveries(engine, outbox, clock)
        self.restores = Restores(RestoreWatch(database), engine, clock, rails.names, self._read_rail, revoked_file)
        self.guard = guard = Guard(self.restores, cashier, RailQueries(database))
        cashier.on_forgotten = guard.on_forgotten
        self._rails = {to.name: to for to in errands.destinations(cashier, guard)}

        watch = ClockWatch(clock, engine)
        upkeep = [
            Job("Checking the clock", 5, watch.check),
            Job("Watching for a restore", 5, self.restores.keep_watch),
            Job("Booking stored settles", 0.25, self.settles.start_due),
            Job("Expiry", 1, lambda: catch_up_accounts(engine, cashier.queries, clock.sure_until() or clock())),
            Job("Earnings on repaid debt", 60, partial(accrue_repaid_calls, engine, cashier.queries)),
            Job("Passing reversals on to owners", 60, self.setbacks.sweep),
            Job("The inbox", 10, watch.when_sure(cashier.inbox.sweep)),
            Job("Closing mended review items", 10, cashier.reviews.sweep),
            Job("Reminding of unpriced usage", 3600, cashier.reviews.remind),
            Job("Restating budgets in currencies", 60, partial(rates.restate_budgets, database)),
            Job("Purging", 3600, watch.when_sure(lambda: purge(database, clock()))),
        ]
        if any(rail.saves_cards for rail in rails.incoming.values()):
            upkeep.append(Job("Refills", 0.5, watch.when_sure(partial(start_refills, cashier))))
        downloads = []
        if source := config.rates:
            downloads.append(Job("Updating rates", 3600, lambda: rates.update(database, source, clock())))
        self.bookkeeper = bookkeeper = Bookkeeper(database, engine, clock, config)
        self.rail_reconciler = RailReconciler(database, cashier, bookkeeper.runs)
        books = [
            Job(f"Reconciling {name}", 60, partial(bookkeeper.reconcile_hourly, name))
            for name, provider in config.reconcile.items()
            if provider.has_reports
        ]
        books += [
            Job(f"Reconciling with {rail}", 60, watch.when_sure(partial(self.rail_reconciler.run_daily, rail)))
            for rail in rails.names
        ]
        if config.price_updates:
            books.append(Job("Updating prices", 60, partial(bookkeeper.update_prices_hourly, config.price_updates)))
        if config.audit_every_hours:
            books.append(Job("The audit", 60, partial(bookkeeper.audit_when_due, config.audit_every_hours)))
        routing = [Job("Routing events", 0.5, partial(deliveries.fan_out, listeners))] if listeners else []
        to_rails, to_listeners = (
            [Job(f"Delivery to {to.name}", 0.5, partial(deliveries.deliver, to)) for to in destinations]
            for destinations in (self._rails.values(), listeners)
        )
        to_rails = [job._replace(work=watch.when_sure(job.work)) for job in to_rails]
        refills = [
            Job(f"Delivery to {to.name}", 0.5, watch.when_sure(partial(deliveries.deliver_urgently, to)))
            for to in errands.for_refills(cashier, guard)
        ]
        self._stages = [
            *([job] for job in upkeep),
            refills,
            *([job] for job in books),
            to_rails,
            routing,
            to_listeners,
            downloads,
        ]
        self.jobs = [job for stage in self._stages for job in stage]

    async def run_due(self) -> None:
        """In stages, so that each finds what the one before has left."""
        for stage in self._stages:
            await asyncio.gather(*(job.work() for job in stage))
            await self.settles.finish()

    async def run_errand(self, rail: str, about: str) -> None:
        """Now, for a caller who is waiting. If that fails, the job tries again."""
        if to := self._rails.get(destination(rail)):
            await self._deliveries.deliver_one(to, row_id(about))

    async def _read_rail(self, rail: str) -> RailReport:
        return await self.rail_reconciler.run(rail)


def _destinations(config: Config) -> list[Destination]:
    """The senders are slow to import, and most processes have no use for them."""
    destinations = []
    if config.webhooks:
        from tillbook.alerts import webhooks

        for name, webhook in config.webhooks.items():
            destinations.append(Destination(f"webhook-{name}", webhook.events, partial(webhooks.send, webhook)))
    if config.mail:
        from tillbook.alerts import mail

        destinations.append(Destination("mail", config.mail.events, partial(mail.send, config.mail)))
    return destinations
