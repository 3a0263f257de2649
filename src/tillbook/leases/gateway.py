"""A gateway's side of leases. It admits calls with no I/O, and a call that no lease can take gets an ordinary hold."""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import asdict, replace

from tillbook.core.calls.arguments import HoldCopy
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import DEFAULT_TTL, Charge, Hold, HoldState
from tillbook.core.calls.rules.holds import closed
from tillbook.db.forks import ForkAware, abandon
from tillbook.db.records import id_stem
from tillbook.engine import Operation
from tillbook.errors import NotFound, TillbookError
from tillbook.leases.local_lease import LocalLease
from tillbook.leases.operations import LEASE_SECONDS, DrawOnLease, GetRecalls, HoldFromLease, OpenLease
from tillbook.leases.sizer import LeaseSizer
from tillbook.pricing.models import region_in

RETRY_SECONDS = 1.0
"""The pause after a lease was refused, or could not be returned."""
RECALLS_EVERY = 0.25
"""Seconds between looks for recalls, while the process has a lease."""

_REMEMBERED = 20_000
_KIND = ("account", "key", "key_id", "user", "feature", "app", "model")
_kind_of = attrgetter(*_KIND)

log = logging.getLogger("tillbook")


class Gateway(Protocol):
    def now(self) -> datetime: ...
    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]: ...


class LeaseTask(NamedTuple):
    """The handle of the task that asks for one lease, waits out its time and returns it."""

    account: str
    is_ended: asyncio.Event


@dataclass(slots=True)
class _Call:
    hold: Hold
    lease: LocalLease
    is_sent: bool = False
    """The ledger may know of the call."""
    may_have_own_hold: bool = False
    """A hold was asked for. The call's share counts as gone from the lease, even if no answer comes."""
    has_own_hold: bool = False


class Leases(ForkAware):
    """A wrapper around the sending of a back end that has leases switched on."""

    def __init__(self, gateway: Gateway, send: Callable[[Operation[Any]], Awaitable[Any]]) -> None:
        self._gateway, self._send = gateway, send
        self._earlier: OrderedDict[str, _Call] = OrderedDict()
        """The latest calls that have left their lease. They are kept in case a settle comes after all."""
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._sizers: OrderedDict[object, LeaseSizer] = OrderedDict()
        self._calls: dict[str, _Call] = {}
        """The calls that only a lease covers."""
        self._tasks: dict[asyncio.Task[None], LeaseTask] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def admit(self, reserve: Reserve) -> Hold | None:
        """Return a hold out of a lease, or `None` if the ledger must be asked."""
        sizer = self._sizers.get(_kind_of(reserve))
        if sizer is None or (lease := sizer.lease) is None or not _can_be_leased(reserve):
            return None
        age = lease.age(self._gateway.now())
        if (hold := lease.admit(reserve, age)) is None:
            return None
        self._calls[hold.id] = _Call(hold, lease)
        sizer.last_call = time.monotonic()
        if lease.is_running_out(age, hold.amount):
            self._ask(sizer, reserve, hold)
        return hold

    async def run(self, operation: Operation[Any]) -> Any:
        match operation:
            case Reserve() if _can_be_leased(operation):
                return await self._place(operation)
            case DrawOnLease():
                return self._settled(operation.hold_id, await self._send(operation))
            case Heartbeat() if call := self._find(operation.hold_id):
                if call.hold.state is HoldState.RELEASED:
                    raise closed(call.hold.id, HoldState.RELEASED, "Only an open hold takes heartbeats.")
                await self._give_own_hold(call)
            case Release() if call := self._find(operation.hold_id):
                return await self._release(call, operation)
        return await self._send(operation)

    def hold(self, hold_id: str) -> Hold | None:
        return call.hold if (call := self._find(hold_id)) else None

    def with_lease(self, settle: Settle) -> Settle:
        """Give a leased call's settle its lease and terms, so that it is booked whether or not the call has a hold."""
        if (call := self._find(settle.hold_id)) is None:
            return settle
        call.is_sent = True
        terms: dict[str, Any] = {
            "account": settle.account or call.hold.account,
            "terms": _copy(call.hold),
            "defer": settle.defer and call.has_own_hold,
            "released": call.hold.state is HoldState.RELEASED,
        }
        return DrawOnLease(**asdict(settle) | terms, lease_id=call.lease.hold.id)

    def after_fork_in_child(self) -> None:
        """The child may end its parent's calls, but admits nothing from its parent's leases."""
        abandon(dict(vars(self)))
        self._earlier |= self._calls
        self._reset()
        for call in self._earlier.values():
            call.is_sent = True

    async def close(self) -> None:
        self._closing.set()
        if self._watcher:
            self._watcher.cancel()
        self._end()
        if self._tasks:
            await asyncio.wait(self._tasks)

    # Calls

    async def _place(self, reserve: Reserve) -> Hold:
        kind, now = _kind_of(reserve), time.monotonic()
        sizer = self._sizers.pop(kind, None)
        if sizer is None or now - sizer.last_call > LEASE_SECONDS:
            sizer = LeaseSizer()
        self._sizers[kind] = sizer
        _trim(self._sizers)
        sizer.last_call = now
        sizer.calls += 1
        sizer.waiting += 1
        try:
            hold: Hold = await self._send(copy(reserve))  # An embedded ledger puts a key's terms in its place.
        finally:
            sizer.waiting -= 1
        sizer.missed += hold.ceiling or hold.amount
        lease = sizer.lease
        if lease is None or lease.is_running_out(lease.age(self._gateway.now()), hold.amount):
            self._ask(sizer, reserve, hold)
        return hold

    async def _release(self, call: _Call, release: Release) -> Hold:
        """Release a leased call. This needs no I/O if the ledger has never heard of the call."""
        if call.hold.state is HoldState.RELEASED:
            return replace(call.hold, replayed=True)
        if call.is_sent or release.unconfirmed or release.trace_ids:
            await self._give_own_hold(call)
            hold: Hold = await self._send(release)
            return hold
        call.hold = replace(call.hold, state=HoldState.RELEASED, closed_at=self._gateway.now())
        self._forget(call, freed=call.hold.amount)
        return call.hold

    def _settled(self, hold_id: str, charge: Charge) -> Charge:
        """Give the lease what the call did not use, or take its overrun. A pending charge keeps its whole share."""
        if charge.status == "booked" and (call := self._calls.get(hold_id)):
            unused = call.hold.amount - charge.amount
            self._forget(call, freed=min(0, unused) if call.may_have_own_hold else unused)
        return charge

    async def _give_own_hold(self, call: _Call) -> None:
        if not call.has_own_hold and call.hold.state is HoldState.OPEN:
            call.is_sent = call.may_have_own_hold = True
            terms: dict[str, Any] = {"account": call.hold.account, "terms": _copy(call.hold), "ttl": call.hold.ttl}
            await self._send(HoldFromLease(hold_id=call.hold.id, lease_id=call.lease.hold.id, **terms))
            call.has_own_hold = True
            self._forget(call)

    def _find(self, hold_id: str) -> _Call | None:
        return self._calls.get(hold_id) or self._earlier.get(hold_id)

    def _forget(self, call: _Call, *, freed: int = 0) -> None:
        if self._calls.pop(call.hold.id, None):
            call.lease.under_way.discard(call.hold.id)
            call.lease.take(-freed)
            self._earlier[call.hold.id] = call
            _trim(self._earlier)

    # Leases

    def _ask(self, sizer: LeaseSizer, reserve: Reserve, latest: Hold) -> None:
        if sizer.may_ask() and not self._closing.is_set():
            sizer.is_asking = True
            wanted = sizer.wanted(call := max(1, latest.ceiling or latest.amount))
            request = OpenLease(
                lease_id=f"hold_{id_stem(latest.placed_at)}{secrets.token_hex(7)}",
                amount=wanted,
                at_least=min(wanted, 2 * call),
                is_sent=reserve.is_sent,
                **dict(zip(_KIND, _kind_of(reserve), strict=True)),
            )
            task = LeaseTask(latest.account, asyncio.Event())
            self._tasks[running := self._gateway.start(self._keep(sizer, request, task))] = task
            running.add_done_callback(self._tasks.pop)
            if self._watcher is None or self._watcher.done():
                self._watcher = self._gateway.start(self._heed_recalls())

    async def _keep(self, sizer: LeaseSizer, request: OpenLease, task: LeaseTask) -> None:
        """Ask for a lease, wait until it ends, and return it."""
        lease = None
        with suppress(TillbookError):  # The lease may be open all the same, so it is returned.
            if (lease := await self._open(sizer, request, task)) is None:
                return
            await _wait(task.is_ended, lease.lasts - lease.age(self._gateway.now()))
            task.is_ended.set()
        release = Release(account=task.account, hold_id=request.lease_id)
        while not await self._return(release, lease.under_way if lease else set()):
            await _wait(self._closing, RETRY_SECONDS)

    async def _open(self, sizer: LeaseSizer, request: OpenLease, task: LeaseTask) -> LocalLease | None:
        """Ask for a lease. Any answer ends the previous lease, but in an outage that one runs out its time."""
        asked_at, asked_tick = self._gateway.now(), time.monotonic()
        given = None
        try:
            given = await self._send(request)
        except TillbookError as failure:
            if failure.status >= 500:  # The calls' own holds will report any other failure.
                raise
        finally:
            sizer.is_asking, sizer.not_before = False, 0 if given else time.monotonic() + RETRY_SECONDS
        if sizer.lease:
            sizer.lease.is_ended.set()
        sizer.answered(LocalLease(given, asked_at, asked_tick, task.is_ended) if given else None)
        return sizer.lease

    async def _return(self, release: Release, under_way: set[str]) -> bool:
        """Give the calls under way their own holds, and the rest back. Return False if this should be tried again."""
        calls, is_last_try = [self._calls[id] for id in under_way], self._closing.is_set()
        try:
            for outcome in await asyncio.gather(*map(self._give_own_hold, calls), return_exceptions=True):
                if outcome:
                    raise outcome
            with suppress(NotFound):
                await self._send(release)
        except TillbookError as failure:
            if failure.status >= 500 and not is_last_try:
                return False
            log.warning("The lease %s could not be returned, and will expire: %s", release.hold_id, failure)
            for call in calls:
                self._forget(call)
        return True

    async def _heed_recalls(self) -> None:
        """Return the leases that a call is waiting for, in this process or another. One read serves all leases."""
        while self._tasks:
            await asyncio.sleep(RECALLS_EVERY)
            with suppress(TillbookError):  # Each lease still ends by itself.
                recalls = await self._send(GetRecalls())
                if recalls.every_account or recalls.accounts:
                    self._end(None if recalls.every_account else set(recalls.accounts))

    def _end(self, accounts: set[str] | None = None) -> None:
        """Have the leases of these accounts, or of all, returned now."""
        for task in self._tasks.values():
            if accounts is None or task.account in accounts:
                task.is_ended.set()


def _can_be_leased(reserve: Reserve) -> bool:
    """Say whether a lease may admit a call. Only the ledger can check an idempotency key, a run's budget or a throttle.

    A reserve with an actor came through the API. It needs a stored hold, because its settle may reach another server.
    """
    if reserve.idempotency_key or reserve.run or reserve.byok or reserve.allowed_models is not None or reserve.actor:
        return False
    # A lease cannot cover a call that may cost more than it holds, or more than the lease's model does.
    if reserve.demand.worst_case or region_in(reserve.model[0] if reserve.model else None):
        return False
    return reserve.priority == "normal" and len(reserve.model) < 2 and reserve.ttl <= DEFAULT_TTL


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _copy(hold: Hold) -> HoldCopy:
    return msgspec.convert(hold, HoldCopy, from_attributes=True)


def _trim(remembered: OrderedDict[Any, Any]) -> None:
    if len(remembered) > _REMEMBERED:
        remembered.popitem(last=False)
