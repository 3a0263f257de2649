"""Prometheus metrics. No label holds anything that a caller chose."""

import os
from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tillbook.backends.embedded import Embedded
from tillbook.core.outbox.queries import Outbox
from tillbook.core.outbox.records import EVENTS, SETTLES
from tillbook.errors import Unavailable
from tillbook.payments.restores.catching_up import Restores

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The variable that names the folder in which several workers add up their counts. It is set before they start."""

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)


class Metrics:
    def __init__(self, ledger: Embedded) -> None:
        self._ledger = ledger
        self._registry = CollectorRegistry()
        own = None if SHARED_FOLDER in os.environ else self._registry
        if own is None:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        requests = Histogram(
            "tillbook_request_seconds", "HTTP requests.", ["route", "status"], buckets=_SECONDS, registry=own
        )
        operations = Counter("tillbook_operations", "Operations, batched too.", ["op", "outcome"], registry=own)
        self.requests, self.operations = cache(requests.labels), cache(operations.labels)

    async def render(self) -> bytes:
        up = GaugeMetricFamily("tillbook_database_up", "Whether the database answered this scrape.")
        try:
            outbox = [*await self._outbox(), await self._restore()]
        except Unavailable:
            outbox = []
        up.add_metric([], bool(outbox))
        return generate_latest(self._registry) + generate_latest(_Fixed([up, *outbox]))

    async def _restore(self) -> Metric:
        behind = len(await self._ledger.services[Restores].rails_behind())
        return GaugeMetricFamily("tillbook_rails_behind", "Rails that a restored ledger has yet to read.", behind)

    async def _outbox(self) -> list[Metric]:
        pending, failing, dead, age = (
            GaugeMetricFamily(f"tillbook_outbox_{name}", about, labels=["destination"])
            for name, about in (
                ("pending_rows", "Rows that wait to be booked or delivered."),
                ("failing_rows", "Pending rows whose last try failed."),
                ("dead_rows", "Rows that need a person."),
                ("oldest_age_seconds", "The age of the oldest pending row or, for a rail, how long it is overdue."),
            )
        )
        backlog = {(row.destination, row.state): row for row in await Outbox(self._ledger.database).backlog()}
        config = self._ledger.config
        # With nowhere to send them, events are not late.
        unwanted = set() if config.webhooks or config.mail else {EVENTS}
        for destination in sorted({SETTLES, *(destination for destination, _ in backlog)} - unwanted):
            waiting, failed = backlog.get((destination, "pending")), backlog.get((destination, "dead"))
            pending.add_metric([destination], waiting.rows if waiting else 0)
            failing.add_metric([destination], waiting.failing if waiting else 0)
            dead.add_metric([destination], failed.rows if failed else 0)
            waited = (self._ledger.now() - waiting.waiting_since).total_seconds() if waiting else 0
            age.add_metric([destination], max(0, waited))
        return [pending, failing, dead, age]


class _Fixed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics
