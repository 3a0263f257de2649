"""Reconciling with the rails. Each record of a rail's history is booked as its webhook would have been."""

import logging
from collections.abc import AsyncIterator, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.jobs.runs import Runs
from tillbook.db.records import EPOCH
from tillbook.errors import InvalidRequest, Outage, Refusal, TillbookError, Unavailable
from tillbook.money.amounts import format_usd
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.jobs.service import PaymentService
from tillbook.payments.operations.facts import HoldReversal
from tillbook.payments.rails.rail import Window
from tillbook.payments.reconciling.matching import Match, RecordMatcher
from tillbook.payments.records import facts
from tillbook.payments.rules.clawbacks import local_change

log = logging.getLogger("tillbook")

EVERY = timedelta(days=1)
OVERLAP = timedelta(days=1)
"""A run reads this far back into the previous one, because a rail's lists lag and its clock may differ from ours."""
MOST_FINDINGS = 50

History = Callable[[Window], AsyncIterator[facts.Fact]]
Kind = Literal["payment", "refund", "dispute", "invoice", "payout", "top-up"]


class RailFinding(Struct, frozen=True):
    """A record of the rail's that the ledger lacked."""

    outcome: Literal["booked", "unplaced"]
    kind: Kind
    id: str


class RailReport(Struct, kw_only=True):
    """What one reconciliation with a rail found."""

    rail: str
    since: datetime
    until: datetime
    read: int = 0
    """The number of records of payments, refunds, disputes and payouts. A rail may list several about the same one."""
    booked: int = 0
    unplaced: int = 0
    """The number of records that wait for a person."""
    not_ours: int = 0
    """The number of records that were skipped as another ledger's, or as the merchant's other sales."""
    findings: list[RailFinding] = []
    """The first 50 records that were booked or could not be placed."""
    gap: str | None = None
    """A note on what the rail's settings keep a run from reading. The run has not failed."""
    error: str | None = None
    """The reason why the run is incomplete. What was booked stays, and the next run reads the same stretch again."""

    def add(self, later: "RailReport") -> None:
        """Add the report on a later part of the same file."""
        for count in ("read", "booked", "unplaced", "not_ours"):
            setattr(self, count, getattr(self, count) + getattr(later, count))
        for finding in later.findings:
            _note(self, finding)
        self.until, self.error = later.until, self.error or later.error


class RailReconciler(PaymentService):
    async def run(self, rail: str) -> RailReport:
        """Read what is new at a rail. A failure raises `Outage` or, if it will last until a person acts, `Refusal`."""
        return await self._run_now(await self._new_report(rail, None))

    async def run_and_report(self, rail: str, since: datetime | None, history: History | None = None) -> RailReport:
        """Read a rail, or the `history` that an operator brings in its place. A failure goes into the report."""
        report = await self._new_report(rail, since)
        try:
            await self._run_now(report, history)
        except (Outage, Refusal) as error:
            report.error = str(error)
        return report

    async def run_daily(self, rail: str) -> None:
        """Run a day after the last complete run, and then every hour until another one is complete."""
        read_until, now = await self._queries.read_until(rail), self._clock()
        if not now - EVERY < read_until < now + EVERY:
            work = partial(self._reconcile, await self._new_report(rail, None))
            await self._services[Runs].when_due(1, "rails", rail, work)

    async def _run_now(self, report: RailReport, history: History | None = None) -> RailReport:
        return await self._services[Runs].at_once("rails", report.rail, partial(self._reconcile, report, history))

    async def _new_report(self, rail: str, since: datetime | None) -> RailReport:
        now = self._clock()
        if since and since > now:
            raise InvalidRequest("since must not be in the future.", field="since")
        since = max(EPOCH, since or await self._unread_since(rail, now))
        incoming = self._rails.incoming.get(rail)
        return RailReport(rail=rail, since=since, until=now, gap=incoming.history_gap if incoming else None)

    async def _unread_since(self, rail: str, now: datetime) -> datetime:
        return min(await self._queries.read_until(rail), now) - OVERLAP

    async def _reconcile(self, report: RailReport, history: History | None = None) -> RailReport:
        leaves_no_gap, failure = report.since <= await self._unread_since(report.rail, report.until), None
        try:
            async for fact in (history or self._rails.any_named(report.rail).history)(self._window(report)):
                report.read += 1
                try:
                    await self._take(report, fact)
                except Unavailable:
                    raise
                except Exception as error:  # One record must not keep the others out.
                    failure = failure or _explained(error, "The {} {} could not be booked. ".format(*_name(fact)))
        except Exception as error:
            failure = _explained(error)
        if failure:
            raise failure
        if leaves_no_gap:
            await self._queries.mark_read(report.rail, report.until)
        return report

    async def _take(self, report: RailReport, fact: facts.Fact) -> None:
        after = before = await self._services[RecordMatcher].match(report.rail, fact)
        if before in (Match.NEW, Match.RESTATED):
            if isinstance(fact, facts.PayoutSeen):
                fact = replace(fact, asked_at=fact.asked_at or report.until)
            elif isinstance(fact, facts.Reversal):
                await self._hold_if_adjusted(report, fact)
            await self._services[FactRouter].observe(report.rail, fact)
            after = await self._services[RecordMatcher].match(report.rail, fact)
        if after is Match.NOT_OURS:
            report.not_ours += 1
        elif after is Match.UNPLACED:
            report.unplaced += 1
            _note(report, RailFinding("unplaced", *_name(fact)))
        elif after is Match.KNOWN and before is Match.NEW:
            report.booked += 1
            _note(report, RailFinding("booked", *_name(fact)))

    async def _hold_if_adjusted(self, report: RailReport, fact: facts.Reversal) -> None:
        """Hold a reversal that is found late, if a person has adjusted the balance in the same direction since."""
        payment = await self._queries.find_payment(fact.payment_id)
        if payment is None or (isinstance(fact, facts.Refunded) and fact.is_the_ledgers):
            return
        change = local_change(payment, fact)
        adjustments = await self._queries.adjustments(payment.account, max(report.since, payment.created_at))
        if alike := [entry for entry in adjustments if entry.amount * change < 0]:
            why = (
                f"adjustments of {format_usd(sum(entry.amount for entry in alike))} to {payment.account!r} may be "
                f"for the same money. The latest was on {alike[-1].booked_at:%Y-%m-%d}."
            )
            await self._engine.submit(HoldReversal(account=payment.account, rail=report.rail, fact=fact, why=why))

    def _window(self, report: RailReport) -> Window:
        def read_only_until(at: datetime) -> None:
            report.until = min(report.until, at)

        rail = report.rail
        payments, top_ups = partial(self._queries.payments_since, rail), partial(self._queries.top_ups_since, rail)
        return Window(report.since, report.until, payments, top_ups, self._queries.find_payment, read_only_until)


def _note(report: RailReport, finding: RailFinding) -> None:
    if len(report.findings) < MOST_FINDINGS and finding not in report.findings:
        report.findings.append(finding)


def _name(fact: facts.Fact) -> tuple[Kind, str]:
    match fact:
        case facts.Paid() | facts.Doubt():
            return "payment", fact.payment_id
        case facts.SubscriptionNews():
            return "payment", str(fact.paid_invoice)
        case facts.Refunded():
            return "refund", str(fact.id or fact.own_id)
        case facts.Disputed():
            return "dispute", fact.id
        case facts.InvoiceChanged():
            return "invoice", fact.reference
        case facts.PayoutSeen():
            return "payout", fact.payout
    return "top-up", fact.top_up


def _explained(error: Exception, context: str = "") -> Outage | Refusal:
    if isinstance(error, Refusal):
        return Refusal(f"{context}{error}")
    if isinstance(error, Outage | TillbookError):
        return Outage(f"{context}{error}")
    log.error("Reconciling with a rail failed.", exc_info=error)
    return Outage(f"{context}An unexpected {type(error).__name__} is in the log.")
