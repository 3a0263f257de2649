"""Admitting calls from leases, with no I/O. A call that no lease can take gets an ordinary hold."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

import msgspec
from msgspec.structs import asdict, replace

from tillbook.errors import BudgetExceeded, InsufficientCredit, TillbookError
from tillbook.ledger.allotment import Allotment
from tillbook.money.amounts import MAX_AMOUNT
from tillbook.rules.commands import DEFAULT_TTL, Heartbeat, HoldCopy, Operation, Release, Reserve, Settle
from tillbook.rules.holds import closed
from tillbook.rules.lease_commands import LEASE_SECONDS, DrawOnLease, HoldFromLease, OpenLease
from tillbook.rules.records import Charge, Hold, HoldState

_FIRST_CALLS = 8
"""How many calls like the present one a first lease is for."""
_RENEWED_AT = 0.75
"""Of its time or of its credit."""
_REMEMBERED = 20_000

log = logging.getLogger("tillbook")


class Gateway(Protocol):
    def now(self) -> datetime: ...
    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]: ...


@dataclass(slots=True)
class _Demand:
    """The calls of one account, key, user, feature, app and model."""

    last_call: float
    allotment: Allotment | None = None
    is_asking: bool = False
    not_before: float = 0


@dataclass(slots=True)
class _Call:
    hold: Hold
    allotment: Allotment
    is_sent: bool = False
    """The ledger may know of it."""
    has_own_hold: bool = False


class Leases:
    def __init__(self, gateway: Gateway, send: Callable[[Operation[Any]], Awaitable[Any]]) -> None:
        self._gateway, self._send = gateway, send
        self._demands: OrderedDict[object, _Demand] = OrderedDict()
        self._calls: dict[str, _Call] = {}
        """Those that have no hold of their own yet."""
        self._earlier: OrderedDict[str, _Call] = OrderedDict()
        self._timers: dict[Allotment, asyncio.TimerHandle] = {}
        self._is_closing = False

    def admit(self, reserve: Reserve) -> Hold | None:
        demand = self._demands.get(_kind_of(reserve))
        if demand is None or (allotment := demand.allotment) is None or not _can_be_leased(reserve):
            return None
        age = allotment.age(self._gateway.now())
        if (hold := allotment.admit(reserve, age)) is None:
            return None
        self._calls[hold.id] = _Call(hold, allotment)
        if age > _RENEWED_AT * allotment.lasts or allotment.free < (1 - _RENEWED_AT) * allotment.hold.amount:
            self._ask(demand, reserve, hold.amount)
        return hold

    async def place(self, reserve: Reserve) -> Hold:
        """An ordinary hold. The second within a lease's time asks for a lease, so a lone call strands nothing."""
        kind, asked = _kind_of(reserve), replace(reserve)
        try:
            hold: Hold = await self._send(reserve)
        except (InsufficientCredit, BudgetExceeded) as refusal:
            if not (refusal.retryable and await self._make_room(reserve.account or self._account_of(kind))):
                raise
            hold = await self._send(replace(asked))
        if _can_be_leased(asked):
            demand, tick = self._demands.pop(kind, None), time.monotonic()
            if demand and (demand.allotment or tick - demand.last_call < LEASE_SECONDS):
                self._ask(demand, asked, hold.amount)
            self._demands[kind] = demand = demand or _Demand(tick)
            demand.last_call = tick
            _trim(self._demands)
        return hold

    def knows(self, hold_id: str) -> bool:
        return hold_id in self._calls or hold_id in self._earlier

    def as_draw(self, settle: Settle) -> Settle:
        """A draw carries its terms, so it books whether or not the call has a hold by then."""
        if (call := self._find(settle.hold_id)) is None:
            return settle
        call.is_sent = True
        call.hold = replace(call.hold, state=HoldState.OPEN)  # A release that was never stored does not stop it.
        terms: dict[str, Any] = {
            "account": call.hold.account,
            "terms": _copy(call.hold),
            "defer": settle.defer and call.has_own_hold,
        }
        return DrawOnLease(**asdict(settle) | terms, lease_id=call.allotment.hold.id)

    def drawn(self, hold_id: str, charge: Charge) -> None:
        """What the call did not use is free for the next. A charge that is pending keeps its share."""
        if charge.status == "booked" and (call := self._calls.get(hold_id)):
            self._forget(call, freed=0 if call.has_own_hold else call.hold.amount - charge.amount)

    async def run(self, command: Heartbeat | Release) -> Hold:
        """A release of a call that the ledger never heard of needs no I/O either."""
        call = self._find(command.hold_id)
        assert call
        if call.hold.state is HoldState.RELEASED and isinstance(command, Release):
            return replace(call.hold, replayed=True)
        if isinstance(command, Release) and not (call.is_sent or command.unconfirmed):
            call.hold = replace(call.hold, state=HoldState.RELEASED, closed_at=self._gateway.now())
            self._forget(call, freed=call.hold.amount)
            return call.hold
        if call.hold.state is HoldState.RELEASED:
            raise closed(call.hold.id, HoldState.RELEASED, "Only an open hold takes heartbeats.")
        await self._give_own_hold(call)
        hold: Hold = await self._send(command)
        return hold

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*map(self._end, list(self._timers)))

    def _find(self, hold_id: str) -> _Call | None:
        return self._calls.get(hold_id) or self._earlier.get(hold_id)

    def _forget(self, call: _Call, *, freed: int = 0) -> None:
        """Only the latest are kept, for a settle that comes after all."""
        if self._calls.pop(call.hold.id, None):
            call.allotment.under_way.discard(call.hold.id)
            call.allotment.take(-freed)
            self._earlier[call.hold.id] = call
            _trim(self._earlier)

    def _ask(self, demand: _Demand, reserve: Reserve, amount: int) -> None:
        if not (demand.is_asking or self._is_closing) and time.monotonic() >= demand.not_before:
            before, least = demand.allotment, max(1, amount)
            needed = before.hold.amount - before.lowest if before else 0
            wanted = min(MAX_AMOUNT, max(_FIRST_CALLS * least, 2 * needed))
            labels = {
                name: getattr(reserve, name) for name in ("account", "key", "key_id", "user", "feature", "app", "model")
            }
            demand.is_asking = True
            self._gateway.start(
                self._renew(demand, OpenLease(**labels, amount=wanted, at_least=min(wanted, 2 * least)))
            )

    async def _renew(self, demand: _Demand, request: OpenLease) -> None:
        asked_at, asked_tick, lease = self._gateway.now(), time.monotonic(), None
        with suppress(TillbookError):  # The calls' own holds will say what is wrong.
            lease = await self._send(request)
        before, demand.is_asking = demand.allotment, False
        demand.allotment = allotment = Allotment(lease, asked_at, asked_tick) if lease else None
        if allotment:
            left = 0 if self._is_closing else allotment.lasts - allotment.age(self._gateway.now())
            self._timers[allotment] = asyncio.get_running_loop().call_later(left, self._end_soon, allotment)
        else:
            demand.not_before = time.monotonic() + LEASE_SECONDS / 10
        for ended in filter(None, (before, allotment if self._is_closing else None)):
            await self._end(ended)

    def _end_soon(self, allotment: Allotment) -> None:
        self._gateway.start(self._end(allotment))

    async def _end(self, allotment: Allotment) -> None:
        """Calls that are under way get their own holds, and the rest goes back. Failing that, the lease expires."""
        if (timer := self._timers.pop(allotment, None)) is None:
            return
        timer.cancel()
        allotment.is_ended = True
        calls = [self._calls[id] for id in allotment.under_way]
        try:
            for outcome in await asyncio.gather(*map(self._give_own_hold, calls), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
            await self._send(Release(account=allotment.hold.account, hold_id=allotment.hold.id))
        except TillbookError as failure:
            log.warning("The lease %s could not be returned, and will expire: %s", allotment.hold.id, failure)
            # Their settles still need their terms.
            for call in calls:
                asyncio.get_running_loop().call_later(DEFAULT_TTL, self._forget, call)

    async def _give_own_hold(self, call: _Call) -> None:
        if not call.has_own_hold and call.hold.state is HoldState.OPEN:
            hold, call.is_sent = call.hold, True
            terms: dict[str, Any] = {"terms": _copy(hold), "ttl": hold.ttl, "lease_id": call.allotment.hold.id}
            await self._send(HoldFromLease(account=hold.account, hold_id=hold.id, **terms))
            call.has_own_hold = True
            self._forget(call)

    def _account_of(self, kind: object) -> str:
        demand = self._demands.get(kind)
        return demand.allotment.hold.account if demand and demand.allotment else ""

    async def _make_room(self, account: str) -> bool:
        """Our own leases must not be what stands in a call's way."""
        mine = [allotment for allotment in self._timers if allotment.hold.account == account]
        await asyncio.gather(*map(self._end, mine))
        return bool(mine)


def _kind_of(reserve: Reserve) -> object:
    return reserve.account, reserve.key, reserve.key_id, reserve.user, reserve.feature, reserve.app, reserve.model


def _can_be_leased(reserve: Reserve) -> bool:
    """A key that must book once, a run's budget and a throttle all need the ledger's word."""
    needs_the_ledger = reserve.idempotency_key or reserve.run or reserve.byok or reserve.allowed_models
    return (
        not needs_the_ledger and reserve.priority == "normal" and len(reserve.model) < 2 and reserve.ttl <= DEFAULT_TTL
    )


def _copy(hold: Hold) -> HoldCopy:
    return msgspec.convert(hold, HoldCopy, from_attributes=True)


def _trim(remembered: OrderedDict[Any, Any]) -> None:
    if len(remembered) > _REMEMBERED:
        remembered.popitem(last=False)
