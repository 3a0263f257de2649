"""When background work runs. Each job has its own task, and is safe to run in several processes at once."""

import asyncio
from functools import partial

from tillbook.config import Config
from tillbook.core.accounts.catching_up import catch_up_all
from tillbook.core.earnings.jobs.late_earnings import accrue_repaid_calls
from tillbook.core.earnings.jobs.setbacks import Setbacks
from tillbook.core.earnings.queries import EarningQueries
from tillbook.core.jobs.clock_watch import ClockWatch
from tillbook.core.outbox.jobs.deliveries import Destination
from tillbook.core.outbox.jobs.stored_settles import StoredSettles
from tillbook.core.outbox.queries import Outbox
from tillbook.engine.jobs import Job
from tillbook.engine.services import Services
from tillbook.payments.jobs import rates
from tillbook.payments.jobs.errands import Errands
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.registry import Rails
from tillbook.payments.reconciling.reconciler import RailReconciler
from tillbook.payments.restores.catching_up import Restores
from tillbook.prices.jobs.updates import update_prices_hourly
from tillbook.reconcile.jobs.start import reconcile_hourly
from tillbook.reviews.jobs import ReviewUpkeep
from tillbook.upkeep.audit_runs import audit_when_due
from tillbook.upkeep.jobs import purge


class Schedule:
    def __init__(self, services: Services) -> None:
        database, engine, clock, config = services.database, services.engine, services.clock, services.config
        rails, router, errands, listeners = (
            services[Rails],
            services[FactRouter],
            services[Errands],
            _destinations(config),
        )
        self.settles = StoredSettles(engine, Outbox(database), clock)
        deliveries, reviews = errands.deliveries, ReviewUpkeep(database, engine, clock)
        watch = ClockWatch(clock, engine)
        upkeep = [
            Job("Checking the clock", 5, watch.check),
            Job("Watching for a restore", 5, services[Restores].keep_watch),
            Job("Booking stored settles", 0.25, self.settles.start_due),
            Job("Expiry", 1, partial(catch_up_all, services)),
            Job("Earnings on repaid debt", 60, partial(accrue_repaid_calls, engine, EarningQueries(database))),
            Job("Passing reversals on to owners", 60, services[Setbacks].sweep),
            Job("The inbox", 10, watch.when_sure(router.inbox.sweep)),
            Job("Closing mended review items", 10, reviews.sweep),
            Job("Reminding of unpriced usage", 3600, reviews.remind),
            Job("Restating budgets in currencies", 60, partial(rates.restate_budgets, database)),
            Job("Purging", 3600, watch.when_sure(lambda: purge(database, clock()))),
        ]
        if any(rail.saves_cards for rail in rails.incoming.values()):
            upkeep.append(Job("Refills", 0.5, watch.when_sure(services[Errands].start_refills)))
        downloads = []
        if source := config.rates:
            downloads.append(Job("Updating rates", 3600, lambda: rates.update(database, source, clock())))
        books = [
            Job(f"Reconciling {name}", 60, partial(reconcile_hourly, services, name))
            for name, provider in config.reconcile.items()
            if provider.has_reports
        ]
        books += [
            Job(f"Reconciling with {rail}", 60, watch.when_sure(partial(services[RailReconciler].run_daily, rail)))
            for rail in rails.names
        ]
        if config.price_updates:
            books.append(Job("Updating prices", 60, partial(update_prices_hourly, services, config.price_updates)))
        if config.audit_every_hours:
            books.append(Job("The audit", 60, partial(audit_when_due, services, config.audit_every_hours)))
        routing = [Job("Routing events", 0.5, partial(deliveries.fan_out, listeners))] if listeners else []
        to_rails, to_listeners = (
            [Job(f"Delivery to {to.name}", 0.5, partial(deliveries.deliver, to)) for to in destinations]
            for destinations in (errands.to_rails.values(), listeners)
        )
        to_rails = [job._replace(work=watch.when_sure(job.work)) for job in to_rails]
        refills = [
            Job(f"Delivery to {to.name}", 0.5, watch.when_sure(partial(deliveries.deliver_urgently, to)))
            for to in errands.for_refills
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
