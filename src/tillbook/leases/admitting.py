"""Admitting calls from leases, with no I/O. A call that no lease can take gets an ordinary hold."""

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
from tillbook.db.records import id_stem
from tillbook.engine.operation import Operation
from tillbook.errors import NotFound, TillbookError
from tillbook.leases.allotment import Allotment
from tillbook.leases.appetite import Appetite
from tillbook.leases.operations import LEASE_SECONDS, DrawOnLease, GetRecalls, HoldFromLease, OpenLease
from tillbook.pricing.models import region_in

RETRY_SECONDS = 1.0
"""After a lease was refused, or could not be returned."""
RECALLS_EVERY = 0.25
"""Seconds between looks for recalls, while the process has a lease."""

_REMEMBERED = 20_000
_KIND = ("account", "key", "key_id", "user", "feature", "app", "model")
_kind_of = attrgetter(*_KIND)

log = logging.getLogger("tillbook")


class Gateway(Protocol):
    def now(self) -> datetime: ...
    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]: ...


class _Tenure(NamedTuple):
    """A lease, from when it is asked for until it is returned."""

    account: str
    is_ended: asyncio.Event


@dataclass(slots=True)
class _Call:
    hold: Hold
    allotment: Allotment
    is_sent: bool = False
    """The ledger may know of it."""
    may_have_own_hold: bool = False
    """If so, its share has left the lease, though the answer may never come."""
    has_own_hold: bool = False


class Leases:
    def __init__(self, gateway: Gateway, send: Callable[[Operation[Any]], Awaitable[Any]]) -> None:
        self._gateway, self._send = gateway, send
        self._appetites: OrderedDict[object, Appetite] = OrderedDict()
        self._calls: dict[str, _Call] = {}
        """Those that only a lease covers."""
        self._earlier: OrderedDict[str, _Call] = OrderedDict()
        self._tenures: dict[asyncio.Task[None], _Tenure] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def admit(self, reserve: Reserve) -> Hold | None:
        appetite = self._appetites.get(_kind_of(reserve))
        if appetite is None or (allotment := appetite.allotment) is None or not _can_be_leased(reserve):
            return None
        age = allotment.age(self._gateway.now())
        if (hold := allotment.admit(reserve, age)) is None:
            return None
        self._calls[hold.id] = _Call(hold, allotment)
        appetite.last_call = time.monotonic()
        if allotment.is_running_out(age, hold.amount):
            self._ask(appetite, reserve, hold)
        return hold

    async def run(self, operation: Operation[Any]) -> Any:
        match operation:
            case Reserve() if _can_be_leased(operation):
                return await self._place(operation)
            case DrawOnLease():
                return self._drawn(operation.hold_id, await self._send(operation))
            case Heartbeat():
                return await self._heartbeat(operation)
            case Release() if call := self._find(operation.hold_id):
                return await self._release(call, operation)
        return await self._send(operation)

    def hold(self, hold_id: str) -> Hold | None:
        return call.hold if (call := self._find(hold_id)) else None

    def as_draw(self, settle: Settle) -> Settle:
        """A draw carries its terms, so it books whether or not the call has a hold by then."""
        if (call := self._find(settle.hold_id)) is None:
            return settle
        call.is_sent = True
        terms: dict[str, Any] = {
            "account": settle.account or call.hold.account,
            "terms": _copy(call.hold),
            "defer": settle.defer and call.has_own_hold,
            "released": call.hold.state is HoldState.RELEASED,
        }
        return DrawOnLease(**asdict(settle) | terms, lease_id=call.allotment.hold.id)

    def inherit(self, parent: "Leases") -> None:
        """After a fork, the child may end the parent's calls, and admits nothing from its leases."""
        self._earlier = parent._earlier | parent._calls
        for call in self._earlier.values():
            call.is_sent = True

    async def close(self) -> None:
        self._closing.set()
        if self._watcher:
            self._watcher.cancel()
        self._end()
        if self._tenures:
            await asyncio.wait(self._tenures)

    # Calls

    async def _place(self, reserve: Reserve) -> Hold:
        kind, now = _kind_of(reserve), time.monotonic()
        appetite = self._appetites.pop(kind, None)
        if appetite is None or now - appetite.last_call > LEASE_SECONDS:
            appetite = Appetite()
        self._appetites[kind] = appetite
        _trim(self._appetites)
        appetite.last_call = now
        appetite.calls += 1
        appetite.waiting += 1
        try:
            hold: Hold = await self._send(copy(reserve))  # An embedded ledger puts a key's terms in its place.
        finally:
            appetite.waiting -= 1
        appetite.missed += hold.ceiling or hold.amount
        allotment = appetite.allotment
        if allotment is None or allotment.is_running_out(allotment.age(self._gateway.now()), hold.amount):
            self._ask(appetite, reserve, hold)
        return hold

    async def _heartbeat(self, beat: Heartbeat) -> Hold:
        if call := self._find(beat.hold_id):
            if call.hold.state is HoldState.RELEASED:
                raise closed(call.hold.id, HoldState.RELEASED, "Only an open hold takes heartbeats.")
            await self._give_own_hold(call)
        hold: Hold = await self._send(beat)
        return hold

    async def _release(self, call: _Call, release: Release) -> Hold:
        """That of a call which the ledger never heard of needs no I/O either."""
        if call.hold.state is HoldState.RELEASED:
            return replace(call.hold, replayed=True)
        if call.is_sent or release.unconfirmed:
            await self._give_own_hold(call)
            hold: Hold = await self._send(release)
            return hold
        call.hold = replace(call.hold, state=HoldState.RELEASED, closed_at=self._gateway.now())
        self._forget(call, freed=call.hold.amount)
        return call.hold

    def _drawn(self, hold_id: str, charge: Charge) -> Charge:
        """What the call did not use is free for the next, and an overrun is not. A pending charge keeps its share."""
        if charge.status == "booked" and (call := self._calls.get(hold_id)):
            unused = call.hold.amount - charge.amount
            self._forget(call, freed=min(0, unused) if call.may_have_own_hold else unused)
        return charge

    async def _give_own_hold(self, call: _Call) -> None:
        if not call.has_own_hold and call.hold.state is HoldState.OPEN:
            call.is_sent = call.may_have_own_hold = True
            terms: dict[str, Any] = {"account": call.hold.account, "terms": _copy(call.hold), "ttl": call.hold.ttl}
            await self._send(HoldFromLease(hold_id=call.hold.id, lease_id=call.allotment.hold.id, **terms))
            call.has_own_hold = True
            self._forget(call)

    def _find(self, hold_id: str) -> _Call | None:
        return self._calls.get(hold_id) or self._earlier.get(hold_id)

    def _forget(self, call: _Call, *, freed: int = 0) -> None:
        """Only the latest are kept, for a settle that comes after all."""
        if self._calls.pop(call.hold.id, None):
            call.allotment.under_way.discard(call.hold.id)
            call.allotment.take(-freed)
            self._earlier[call.hold.id] = call
            _trim(self._earlier)

    # Leases

    def _ask(self, appetite: Appetite, reserve: Reserve, latest: Hold) -> None:
        if appetite.may_ask() and not self._closing.is_set():
            appetite.is_asking = True
            wanted = appetite.wanted(call := max(1, latest.ceiling or latest.amount))
            request = OpenLease(
                lease_id=f"hold_{id_stem(latest.placed_at)}{secrets.token_hex(7)}",
                amount=wanted,
                at_least=min(wanted, 2 * call),
                is_sent=reserve.is_sent,
                **dict(zip(_KIND, _kind_of(reserve), strict=True)),
            )
            tenure = _Tenure(latest.account, asyncio.Event())
            self._tenures[task := self._gateway.start(self._keep(appetite, request, tenure))] = tenure
            task.add_done_callback(self._tenures.pop)
            if self._watcher is None or self._watcher.done():
                self._watcher = self._gateway.start(self._heed_recalls())

    async def _keep(self, appetite: Appetite, request: OpenLease, tenure: _Tenure) -> None:
        """The whole life of one lease."""
        allotment = None
        with suppress(TillbookError):  # It may have been opened all the same.
            if (allotment := await self._open(appetite, request, tenure)) is None:
                return
            await _wait(tenure.is_ended, allotment.lasts - allotment.age(self._gateway.now()))
            tenure.is_ended.set()
        release = Release(account=tenure.account, hold_id=request.lease_id)
        while not await self._return(release, allotment.under_way if allotment else set()):
            await _wait(self._closing, RETRY_SECONDS)

    async def _open(self, appetite: Appetite, request: OpenLease, tenure: _Tenure) -> Allotment | None:
        """Any answer ends the lease before it. An outage leaves that one its time."""
        asked_at, asked_tick = self._gateway.now(), time.monotonic()
        lease = None
        try:
            lease = await self._send(request)
        except TillbookError as failure:
            if failure.status >= 500:  # Or else the calls' own holds will say what is wrong.
                raise
        finally:
            appetite.is_asking, appetite.not_before = False, 0 if lease else time.monotonic() + RETRY_SECONDS
        if appetite.allotment:
            appetite.allotment.is_ended.set()
        appetite.answered(Allotment(lease, asked_at, asked_tick, tenure.is_ended) if lease else None)
        return appetite.allotment

    async def _return(self, release: Release, under_way: set[str]) -> bool:
        """Calls that are under way get their own holds, and the rest goes back. False if that is to be tried again."""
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
        while self._tenures:
            await asyncio.sleep(RECALLS_EVERY)
            with suppress(TillbookError):  # Each lease still ends by itself.
                recalls = await self._send(GetRecalls())
                if recalls.every_account or recalls.accounts:
                    self._end(None if recalls.every_account else set(recalls.accounts))

    def _end(self, accounts: set[str] | None = None) -> None:
        """Have the leases of these accounts, or of all, returned now."""
        for tenure in self._tenures.values():
            if accounts is None or tenure.account in accounts:
                tenure.is_ended.set()


def _can_be_leased(reserve: Reserve) -> bool:
    """A key that must book once, a run's budget and a throttle all need the ledger's word.

    So does a reserve with an actor, as each from the API has: its settle may reach another server.
    """
    if reserve.idempotency_key or reserve.run or reserve.byok or reserve.allowed_models is not None or reserve.actor:
        return False
    # So does a call that may cost more than it holds, or more than the lease's model does.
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
