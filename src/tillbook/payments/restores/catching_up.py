"""Noticing that the ledger was restored, and catching up with each rail."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import cast

from tillbook.access.revocations import RevokedList
from tillbook.engine.services import Services
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.payments.rails.registry import Rails
from tillbook.payments.reconciling.reconciler import RailReconciler, RailReport
from tillbook.payments.restores.change_counter import ChangeCounter
from tillbook.payments.restores.operations import NoteRestore
from tillbook.payments.restores.queries import CatchUpResult, Cause, RestoreQueries, RestoreState, ServerIdentity
from tillbook.payments.restores.report import RailProgress, Restore
from tillbook.payments.restores.revocations import Revocations

ONE_WAY = ("x402", "lightning")
"""No money goes back on these rails, so nothing waits for them."""

_SEEN_EVERY = timedelta(seconds=30)
_LONGEST_FAILOVER = timedelta(minutes=5)
"""A ledger that is older than this on a new timeline was recovered to an earlier time, or has lagged far behind."""
_AFTER_AN_OUTAGE, _AFTER_A_GAP = timedelta(seconds=15), timedelta(minutes=15)
_TOLD_AFTER = timedelta(minutes=15)
"""A catch-up that takes longer than this needs a person, whatever its cause."""
_UNREADABLE = "Not all of its history can be read."
_LAGGING = "So far it lists only what happened before"
_ONLY_REPORTS = ("adyen",)
"""These cannot be asked about a payment before it is refunded."""

log = logging.getLogger("tillbook")


class Restores:
    def __init__(self, services: Services) -> None:
        store, engine, clock = RestoreQueries(services.database), services.engine, services.clock
        rails, read_rail = services[Rails].names, services[RailReconciler].run
        self.store, self._engine, self._clock, self._rails, self._read_rail = store, engine, clock, rails, read_rail
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._rests_until: dict[tuple[int, str], datetime] = {}
        self._known, self._was_away = 0, False
        self.revocations = Revocations(services[RevokedList], store, engine)
        revoked_file = services[RevokedList].file
        self._tally = ChangeCounter(revoked_file and revoked_file.with_suffix(".tally"), store)

    async def open(self) -> None:
        """A ledger that takes no writes can still be read. Nothing is sent from it, since sending looks again."""
        with suppress(Unavailable):
            if await self._tally.has_gone_back(self._clock()):
                await self.count_a_change()
            watch = await self.notice("revocation" if await self.revocations.were_undone() else None)
            self._was_away = self._clock() - watch.seen_at > _LONGEST_FAILOVER

    async def count_a_change(self) -> None:
        """For what a restore must not undo unnoticed: money that leaves, or consent that ends."""
        if await self._tally.has_gone_back(self._clock()):
            await self.notice("copy")
        await self._tally.add(self._clock())

    async def notice(self, cause: Cause | None = None, since: datetime | None = None) -> RestoreState:
        """Look for the signs of a restore. With a `cause`, the caller has seen one."""
        now = self._clock()
        watch, place = await self.store.read(now), await self.store.place()
        if cause := _sign(watch, place, now) or cause:
            unfinished = None if watch.is_over else watch.since
            if unfinished and cause == "failover":
                cause = cast(Cause, watch.cause)
            since = min(filter(None, (since, unfinished, watch.seen_at)))
            # An operator who declares a restore that is under way already gets no second item for it.
            noticed_at = watch.noticed_at if unfinished and cause == "operator" else None
            if await self.store.begin(watch, place, cause, since, noticed_at or now) and cause != "upgrade":
                log.warning("%s", Restore(cause=cause, since=since).lines()[0])
            watch = await self.store.read(now)
            await self._tell(watch)
        elif any(part and not stored for part, stored in zip(place, watch.place, strict=True)):
            await self.store.note_seen(watch, place, watch.seen_at)
        if watch.number != self._known:  # Each machine has its own list, so each process does this.
            await self.revocations.repeat(await self.revocations.were_undone())
            self._known = watch.number
        return watch

    async def keep_watch(self) -> None:
        watch, now = await self.notice(), self._clock()
        if now - watch.seen_at > _SEEN_EVERY:
            await self.store.note_seen(watch, ServerIdentity(), now)
        if not watch.is_over:
            await self.catch_up()
            await self._end_if_done(watch)
        await self.read_after_an_absence()

    async def read_after_an_absence(self) -> None:
        """A ledger that was not running may be a snapshot, which lacks a chargeback. That is too unsure to wait for."""
        async with self._turns["absence"]:
            if self._was_away and self._rails:
                for rail in await self.store.used_rails(self._clock()):
                    if rail in self._rails:
                        with suppress(Outage, Refusal):
                            await self._read_rail(rail)
                self._was_away = False

    async def catch_up(self, rails: Collection[str] | None = None, *, at_once: bool = False) -> list[str]:
        """Read those of these rails that the ledger is behind. Answers with the ones that money still waits for.

        A rail that has just failed is left alone for a while, unless someone is waiting to have it read `at_once`.
        """
        if (watch := await self.notice()).is_over:
            return []
        wanted = [rail for rail in await self._behind(watch) if rails is None or rail in rails]
        were_read = await asyncio.gather(*(self._read(watch, rail, at_once) for rail in wanted if rail in self._rails))
        if any(were_read) or not self._is_resting(watch, "telling"):
            await self._tell(watch)
            self._rests_until[watch.number, "telling"] = self._clock() + _AFTER_A_GAP
        if self._rails:  # A process with no configuration cannot know that no other rail is set up.
            await self._end_if_done(watch)
        return [rail for rail in await self._behind(watch) if rail in wanted and rail not in ONE_WAY]

    async def confirm(self, rail: str, actor: str) -> None:
        await self.store.note_catch_up(
            watch := await self.notice(), CatchUpResult(rail, True, f"{actor} has confirmed it.")
        )
        await self._tell(watch)

    async def resume_refills(self) -> None:
        await self._tell(watch := await self.notice())  # Or else a crash could leave the doubting for afterwards.
        await self.store.trust_all_consents()
        await self._tell(watch)

    async def witness(self, rail: str, id: str, last_known: datetime) -> None:
        """The rail has this top-up, refund or payout of ours, and the ledger lacks it."""
        if await self.store.is_noted_as_lost(id):
            return
        async with self._turns["witness"]:
            if (watch := await self.notice()).is_over:
                watch = await self.notice("rail", last_known)
            await self.store.note_lost(watch, rail, id)
            if not watch.is_told:
                await self._tell(watch)

    async def rails_behind(self) -> list[str]:
        return await self._behind(await self.store.read(self._clock()))

    async def status(self) -> Restore:
        return await self._report(await self.notice())

    async def _read(self, watch: RestoreState, rail: str, at_once: bool) -> bool:
        """Whether it was tried."""
        async with self._turns[rail]:
            if (self._is_resting(watch, rail) and not at_once) or rail not in await self._behind(watch):
                return False
            rest = _AFTER_A_GAP
            try:
                outcome = await self._outcome(watch, self._clock(), await self._read_rail(rail))
            except Outage as outage:
                outcome, rest = CatchUpResult(rail, False, f"{outage} It is asked again shortly."), _AFTER_AN_OUTAGE
            except Refusal as refusal:
                outcome = CatchUpResult(rail, rail in ONE_WAY, f"{_UNREADABLE} {refusal}")
            self._rests_until[watch.number, rail] = self._clock() + rest
            await self.store.note_catch_up(watch, outcome)
            return True

    def _is_resting(self, watch: RestoreState, work: str) -> bool:
        until = self._rests_until.get((watch.number, work))
        return until is not None and self._clock() < until

    async def _outcome(self, watch: RestoreState, asked_at: datetime, report: RailReport) -> CatchUpResult:
        """Some rails list a record only hours later. That is waited for only where something is known to be lost.

        An upgrade may be a restore that nothing else would show.
        """
        found = f"Records booked: {report.booked:,}. Left for review: {report.unplaced:,}."
        lags = report.until < min(watch.noticed_at or asked_at, asked_at) and report.rail not in ONE_WAY
        may_hide_a_loss = watch.cause == "upgrade" and report.rail in _ONLY_REPORTS
        if lags and (may_hide_a_loss or (await self._report(watch)).is_certain):
            lag = f"{_LAGGING} {report.until.astimezone(UTC):%F %R} UTC."
            return CatchUpResult(report.rail, False, f"{lag} {found}")
        return CatchUpResult(report.rail, True, found)

    async def _end_if_done(self, watch: RestoreState) -> None:
        if not await self._behind(watch):
            await self.store.note_over(watch)

    async def _behind(self, watch: RestoreState) -> list[str]:
        done = {catch_up.rail for catch_up in await self.store.catch_ups(watch) if catch_up.is_done}
        used = (rail for rail in watch.rails.split() if rail not in ONE_WAY)
        return [] if watch.is_over else sorted({*self._rails, *used} - done)

    async def _report(self, watch: RestoreState) -> Restore:
        behind, lost = await self._behind(watch), await self.store.lost(watch)
        outcomes = {catch_up.rail: catch_up.outcome for catch_up in await self.store.catch_ups(watch)}
        rails = tuple(
            RailProgress(
                rail=rail,
                is_behind=rail in behind,
                outcome=outcomes.get(rail, "No process that has it in its configuration has read it yet."),
                recovered=lost.get(rail, 0),
            )
            for rail in sorted({*behind, *outcomes})
        )
        return Restore(
            cause=cast(Cause | None, watch.cause),
            since=watch.since,
            noticed_at=watch.noticed_at,
            rails=rails,
            refills_waiting=tuple(await self.store.doubted_consents()),
        )

    async def _tell(self, watch: RestoreState) -> None:
        """Each process does this before money moves, so a crash after noticing skips nothing."""
        if not (watch.since and watch.noticed_at):
            return
        restore = await self._report(watch)
        if restore.is_certain and not (await self.store.read(watch.seen_at)).is_told:
            await self.store.doubt_consents()
            await self.store.note_told(watch)
            restore = await self._report(watch)
        is_late = self._clock() - watch.noticed_at > _TOLD_AFTER
        is_stuck = any(rail.is_behind and rail.outcome.startswith((_UNREADABLE, _LAGGING)) for rail in restore.rails)
        needs_a_person = restore.is_certain or is_stuck or (is_late and bool(restore.behind))
        if needs_a_person or restore.cause != "upgrade":
            message = "\n".join(restore.lines())
            await self._engine.submit(
                NoteRestore(
                    since=watch.since, noticed_at=watch.noticed_at, message=message, needs_a_person=needs_a_person
                )
            )


def _sign(watch: RestoreState, place: ServerIdentity, now: datetime) -> Cause | None:
    cluster, timeline, table = (bool(old and new and old != new) for old, new in zip(watch.place, place, strict=True))
    if cluster or table:
        return "dump"
    if timeline:
        return "failover" if now - watch.seen_at < _LONGEST_FAILOVER else "recovery"
    return cast(Cause | None, watch.mark)
