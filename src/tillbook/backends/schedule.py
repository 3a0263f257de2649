"""The background jobs, in order. Each has its own task, and is safe to run in several processes at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial

from tillbook.batch_jobs.jobs import BatchCollector
from tillbook.config import Config
from tillbook.core.accounts.catching_up import catch_up_all
from tillbook.core.budgets.jobs import PlanBudgets
from tillbook.core.calls.rollups.summing import Pace, sum_up
from tillbook.core.earnings.jobs.late_earnings import accrue_repaid_calls
from tillbook.core.earnings.jobs.setbacks import Setbacks
from tillbook.core.earnings.queries import EarningQueries
from tillbook.core.jobs.clock_watch import ClockWatch
from tillbook.core.journal.subtotals import add_subtotals
from tillbook.core.outbox.jobs.deliveries import Destination
from tillbook.core.outbox.jobs.stored_settles import StoredSettles
from tillbook.core.outbox.queries import Outbox
from tillbook.engine import Services
from tillbook.engine.jobs import Job
from tillbook.erasure.jobs.sweep import finish_abandoned
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.payments.jobs import rates
from tillbook.payments.jobs.errands import Errands
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.registry import Rails
from tillbook.payments.reconciling.reconciler import RailReconciler
from tillbook.payments.restores.catching_up import Restores
from tillbook.plans.billing.jobs import Collector
from tillbook.prices.jobs.updates import update_prices_hourly
from tillbook.reconcile.jobs.erased import rename_erased
from tillbook.reconcile.operations.runs import reconcile_hourly
from tillbook.reviews.jobs import ReviewUpkeep
from tillbook.statements.month_end import running_totals
from tillbook.upkeep.jobs import audit_when_due, purge


class Schedule:
    def __init__(self, services: Services) -> None:
        self.settles = StoredSettles(services.engine, Outbox(services.database), services.clock)
        self._watch = ClockWatch(services.clock, Outbox(services.database))
        self._stages = list(self._in_order(services))
        self.jobs = [job for stage in self._stages for job in stage]

    def add(self, jobs: Iterable[Job]) -> None:
        """Add a last stage, which is skipped while the clock may be wrong."""
        stage = [job._replace(work=self._watch.when_sure(job.work)) for job in jobs]
        self._stages.append(stage)
        self.jobs += stage

    async def run_due(self) -> None:
        """Run every job once, stage by stage, so that each finds the work that earlier stages have left."""
        for stage in self._stages:
            await asyncio.gather(*(job.work() for job in stage))
            await self.settles.finish()

    def _in_order(self, services: Services) -> Iterator[list[Job]]:
        """Yield the stages. A job that is wrapped in `if_sure` is skipped while the clock may be wrong."""
        database, engine, clock, config = services.database, services.engine, services.clock, services.config
        rails, router, errands = services[Rails], services[FactRouter], services[Errands]
        reviews, watch = ReviewUpkeep(database, engine, clock), self._watch
        deliveries, if_sure = errands.deliveries, watch.when_sure

        yield [Job("Checking the clock", 5, watch.check)]
        yield [Job("Watching for a restore", 5, services[Restores].keep_watch)]
        yield [Job("Booking stored settles", 0.25, self.settles.start_due)]
        yield [Job("Expiry", 1, partial(catch_up_all, services))]
        yield [Job("Earnings on repaid debt", 60, partial(accrue_repaid_calls, engine, EarningQueries(database)))]
        yield [Job("Passing reversals on to owners", 60, services[Setbacks].sweep)]
        yield [Job("Issuing invoices", 60, if_sure(services[Issuer].issue_all))]
        if any(rail.sends_invoices for rail in rails.incoming.values()):
            from tillbook.invoices.jobs.collector import InvoiceCollector

            yield [Job("Stripe invoices", 10, if_sure(services[InvoiceCollector].run))]
        yield [Job("Overdue invoices", 60, if_sure(services[Issuer].mark_overdue))]
        yield [Job("The inbox", 10, if_sure(router.inbox.sweep))]
        yield [Job("Closing mended review items", 10, reviews.sweep)]
        yield [Job("Reminding of unpriced usage", 3600, reviews.remind)]
        yield [Job("Restating budgets in currencies", 60, partial(rates.restate_budgets, database))]
        yield [Job("Copying plans' budgets", 60, services[PlanBudgets].sweep)]
        yield [Job("Adding up the journal", 120, partial(running_totals.bring_up_to_date, services))]
        yield [Job("Adding up accounts' entries", 60, partial(add_subtotals, database))]
        yield [Job("Summing calls", 10, partial(_sum_calls, services, Pace()))]
        yield [Job("Finishing erasures", 60, partial(finish_abandoned, services))]
        yield [Job("Renaming findings about erased calls", 3600, partial(rename_erased, database))]
        yield [Job("Purging", 3600, if_sure(lambda: purge(database, clock())))]

        if any(rail.saves_cards for rail in rails.incoming.values()):
            yield [Job("Refills", 0.5, if_sure(errands.start_refills))]
        yield [_delivery(to, if_sure(partial(deliveries.deliver_urgently, to))) for to in errands.for_refills]

        for name, provider in config.reconcile.items():
            if provider.has_reports:
                yield [Job(f"Reconciling {name}", 60, partial(reconcile_hourly, services, name))]
        for name in rails.names:
            yield [Job(f"Reconciling with {name}", 60, if_sure(partial(services[RailReconciler].run_daily, name)))]
        for name in config.upstreams():
            yield [Job(f"Batches at {name}", 10, if_sure(partial(services[BatchCollector].collect_due, name)))]
        if config.price_updates:
            yield [Job("Updating prices", 60, partial(update_prices_hourly, services, config.price_updates))]
        if config.audit_every_hours:
            yield [Job("The audit", 60, partial(audit_when_due, services, config.audit_every_hours))]

        if (collector := services[Collector]).rail:
            yield [Job("Polling for subscriptions' events", 15, if_sure(collector.poll))]
            yield [Job("Passing moves on to the rail", 5, if_sure(collector.pass_on_moves))]
            yield [_delivery(to, if_sure(partial(deliveries.deliver, to))) for to in collector.destinations]
        yield [_delivery(to, if_sure(partial(deliveries.deliver, to))) for to in errands.to_rails.values()]
        if listeners := _destinations(config):
            yield [Job("Routing events", 0.5, partial(deliveries.fan_out, listeners))]
            yield [_delivery(to, partial(deliveries.deliver, to)) for to in listeners]
        if source := config.rates:
            yield [Job("Updating rates", 3600, lambda: rates.update(database, source, clock()))]


async def _sum_calls(services: Services, pace: Pace) -> None:
    """Reading the time zone also keeps it current for the rules and the pages."""
    await sum_up(services.database, services.now(), await services.zone.read(), pace=pace)


def _delivery(to: Destination, work: Callable[[], Awaitable[object]]) -> Job:
    return Job(f"Delivery to {to.name}", 0.5, work)


def _destinations(config: Config) -> list[Destination]:
    """Return the destinations of alerts. Their senders are slow to import, and most processes need none."""
    destinations = []
    if config.webhooks:
        from tillbook.alerts import webhooks

        for name, webhook in config.webhooks.items():
            destinations.append(Destination(f"webhook-{name}", webhook.events, partial(webhooks.send, webhook)))
    if config.mail:
        from tillbook.alerts import mail

        destinations.append(Destination("mail", config.mail.events, partial(mail.send, config.mail)))
    return destinations
