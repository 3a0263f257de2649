"""What an embedded and a remote ledger share: opening, closing, checking arguments, leases and the spool."""

import asyncio
import contextvars
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from tillbook.backends.arguments import (
    NOTHING_REQUESTED,
    Requested,
    TakeUsed,
    has_recording,
    identifier,
    reserve_command,
    take_used,
)
from tillbook.backends.room import Room
from tillbook.backends.spool.keeping import Spool
from tillbook.backends.spool.places import Choice
from tillbook.core.calls.arguments import HoldCommand, NewCall
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.corrections import Correct, Refund
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Charge, Hold, charge_id_of, hold_id_of
from tillbook.db.forks import ForkAware, abandon
from tillbook.engine import Operation, Result
from tillbook.engine.jobs import Job
from tillbook.engine.validation import checked
from tillbook.errors import InvalidRequest, TillbookError, Unavailable
from tillbook.leases.gateway import Leases

Kind = TypeVar("Kind", bound=Operation[Any])

LEDGER_HEADER = "x-tillbook-ledger"
"""A server names its ledger in this header of a batch's answer."""

WHOLE_RECORDS_HEADER = "x-tillbook-whole-records"
"""A remote ledger asks for the bookkeeping fields with this header, so that its records equal an embedded ledger's."""

_REMEMBERED_HOLDS = 20_000
_SPOOL_SECONDS = 2
"""Opening and closing each spend at most this long on the spool's files."""


class Backend(ForkAware, ABC):
    """A back end opens on first use, and again on first use after a fork."""

    _loop: asyncio.AbstractEventLoop | None
    _opening: asyncio.Lock
    actor: str | None = None
    """The actor of changes that name none."""

    def __init__(
        self, url: str, clock: Callable[[], datetime] | None, background: bool, spool: Choice, leases: bool
    ) -> None:
        self._clock = clock
        self._leases = Leases(self, self._run_if_room) if leases else None
        self._wants_background = background
        self.spool = Spool(url, spool, self) if spool else None
        self.room = Room(self.spool.files if self.spool else None)
        self._holds: OrderedDict[str, Hold] = OrderedDict()
        """The latest holds that this process placed. Their accounts and terms never change, so they save a read."""
        self._is_closed = False
        self.ledger_id: str | None = None
        self._reset()
        self.watch_forks()

    def now(self) -> datetime:
        if self._clock is None:
            return datetime.now(UTC)
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise InvalidRequest("The clock must return a datetime with a time zone.", field="clock")
        return now.astimezone(UTC)

    async def open(self) -> None:
        if self._is_closed:
            raise Unavailable("This ledger is closed.")
        if self._loop is None:
            async with self._opening:
                if self._loop is None:
                    jobs = [*await self._connect(), Job("Checking the disks", 1, self.room.look_ahead)]
                    self._loop = asyncio.get_running_loop()
                    if self.spool:
                        jobs.append(Job("Delivering the spool", 1, self.spool.delivery.deliver_waiting))
                    for job in jobs if self._wants_background else ():
                        self._jobs.append(asyncio.create_task(job.run_forever(), context=contextvars.Context()))
                    await self._deliver_briefly()
        if self._loop is not asyncio.get_running_loop():
            raise RuntimeError("An AsyncLedger belongs to the event loop that opened it. Threads share a Ledger.")

    async def close(self) -> None:
        """Finish the work that was accepted, and close the connections."""
        await asyncio.gather(*(finish() for finish in list(self.before_closing)))
        if self._leases:
            await self._leases.close()
        while self._unattended:
            await asyncio.wait(self._unattended)
        if self._loop and not self._is_closed:
            await self._deliver_briefly()
        self._is_closed = True
        async with self._opening:
            for job in self._jobs:
                job.cancel()
            await asyncio.gather(*self._jobs, return_exceptions=True)
            await self._disconnect()

    async def call(self, kind: type[Operation[Result]], /, **arguments: Any) -> Result:
        if kind is Reserve:
            return await self.reserve(arguments)  # type: ignore[return-value]
        return await self.run(await self.prepare(kind, arguments))

    async def reserve(self, terms: dict[str, Any]) -> Hold:
        is_slow = "request" in terms and has_recording(terms["request"])
        command, _ = await asyncio.to_thread(reserve_command, terms) if is_slow else reserve_command(terms)
        return (self._leases and self._admit_locally(self._leases, command)) or await self.run(command)

    async def prepare(self, kind: type[Kind], arguments: dict[str, Any], take: TakeUsed | None = None) -> Kind:
        """Check a caller's arguments, and reduce requests and responses to counts. `take` replaces `take_used`."""
        if "used" in kind.__struct_fields__:
            requested = NOTHING_REQUESTED
            if "terms" in arguments and isinstance(terms := arguments["terms"], dict):
                # The ledger may have no hold for this call.
                requested = Requested((terms["model"],) if isinstance(terms.get("model"), str) else ())
            elif kind in (Settle, Correct) and (arguments.get("response") is not None or arguments.get("provider")):
                # The model says whose response this is.
                id = arguments.get(field := "hold_id" if kind is Settle else "charge_id")
                hold = self._known(id) if isinstance(id, str) else None
                found = Requested.of(hold) if hold else await self._read_requested(id, field)
                requested = found or NOTHING_REQUESTED
                if found is None and not arguments.get("service_tier"):
                    arguments["may_be_batched"] = True
            arguments["used"] = await take(arguments, requested) if take else take_used(arguments, requested)
        if "charge_id" in arguments and isinstance(id := arguments["charge_id"], str) and id.startswith("hold_"):
            arguments["charge_id"] = charge_id_of(id)
        return checked(kind, arguments)

    async def run(self, operation: Operation[Result]) -> Result:
        if self._is_closed or self._loop is not asyncio.get_running_loop():
            await self.open()
        if self.actor and operation.spec.is_logged and getattr(operation, "actor", "") is None:
            operation = structs.replace(operation, actor=self.actor)
        if isinstance(operation, (HoldCommand, Refund, Correct)) and not operation.account:
            id = operation.hold_id if isinstance(operation, HoldCommand) else hold_id_of(operation.charge_id)
            operation.account = hold.account if (hold := self._known(id)) else ""
        result: Result = await (self._leases.run(operation) if self._leases else self._run_if_room(operation))
        if isinstance(operation, (Reserve, Heartbeat)) and isinstance(result, Hold):
            self._remember(result)
        elif type(operation) is RecordUsage and self.spool and isinstance(result, Charge) and not result.replayed:
            self.spool.latest_call = result.id
        return result

    def settle(
        self, command: Settle, hold: Hold | None = None, *, is_withheld: bool = False
    ) -> Coroutine[Any, Any, Charge]:
        """Settle a call, by way of the spool if there is one."""
        if self._leases:
            command = self._leases.with_lease(command)
        if self.spool is None:
            return self.run(command)
        return self.spool.settle(command, hold or self._known(command.hold_id), is_withheld=is_withheld)

    async def record(self, command: RecordUsage) -> Charge:
        if self.spool is None or self._is_closed:
            return await self.run(command)
        return await self.spool.record(command)

    async def release(self, command: Release, hold: Hold | None = None) -> Hold:
        if self.spool is None or self._is_closed:
            return await self.run(command)
        return await self.spool.release(command, hold or self._known(command.hold_id))

    async def identify(self) -> str | None:
        """Ask the ledger for its stored id, if it has one."""
        await self.open()
        self._meet(id := await self._identify())
        return id

    async def place(self, reserve: Reserve) -> Hold:
        """Place a hold, and release it if the caller is cancelled meanwhile."""
        if self._leases and (hold := self._admit_locally(self._leases, reserve)):
            return hold
        placing = self.start(self.run(reserve))
        try:
            return await asyncio.shield(placing)
        except asyncio.CancelledError:
            self.start(self._release_unwanted(placing))
            raise

    def start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Start work that goes on if its caller is cancelled. Closing waits for it."""
        task = asyncio.create_task(work)
        self._unattended.add(task)
        task.add_done_callback(self._unattended.discard)
        return task

    async def see_through(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Do work that is safe to repeat, and start it again if the caller is cancelled. Closing waits for it."""
        self._unattended.add(done := asyncio.get_running_loop().create_future())
        try:
            await work()
        except asyncio.CancelledError:
            self.start(work())
            raise
        finally:
            self._unattended.remove(done)
            done.set_result(None)

    async def deliver_spool(self) -> None:
        if self.spool:
            await self.spool.delivery.deliver_all()

    def after_fork_in_child(self) -> None:
        abandon(self._jobs, self._unattended, self._opening)
        self._reset()
        if self.spool:
            self.spool.forget_senders()

    def _meet(self, id: str | None) -> None:
        self.ledger_id = id
        if self.spool:
            self.spool.meet(id)

    async def _deliver_briefly(self) -> None:
        """Book what an earlier run left in the spool, since a script may end before its background work starts."""
        if self.spool and self._wants_background:
            with suppress(TillbookError, OSError):
                async with asyncio.timeout(_SPOOL_SECONDS):
                    await self.spool.delivery.deliver_waiting()

    def _reset(self) -> None:
        self._loop = None
        self.room.reset()
        self._opening = asyncio.Lock()
        self._jobs: list[asyncio.Task[None]] = []
        self._unattended: set[asyncio.Future[Any]] = set()
        self.before_closing: set[Callable[[], Coroutine[Any, Any, None]]] = set()
        """Each of these functions bills a stream that is still being read."""

    def _run_if_room(self, operation: Operation[Result]) -> Awaitable[Result]:
        if isinstance(operation, NewCall) and not self.room.has_plenty():
            return self.room.admit(partial(self._run, operation))
        return self._run(operation)

    def _admit_locally(self, leases: Leases, reserve: Reserve) -> Hold | None:
        can_admit = not self.room.is_short and self._loop is asyncio.get_running_loop()
        return leases.admit(reserve) if can_admit else None

    def _known(self, hold_id: str) -> Hold | None:
        """Return a hold that this process remembers. One from a lease is never forgotten while it is open."""
        return self._holds.get(hold_id) or (self._leases.hold(hold_id) if self._leases else None)

    def _remember(self, hold: Hold) -> None:
        if self.spool:
            self.spool.latest_call = hold.id
        self._holds[hold.id] = hold
        if len(self._holds) > _REMEMBERED_HOLDS:
            self._holds.popitem(last=False)

    async def _read_requested(self, id: object, field: str) -> Requested | None:
        """Ask the ledger what a call asked for. In an outage, a settle goes to the spool without that."""
        with suppress(*([Unavailable] if self.spool and field == "hold_id" else [])):
            await self.open()
            return Requested.of(await self._find_call(identifier(id, field), field))
        return None

    async def _release_unwanted(self, placing: asyncio.Task[Hold]) -> None:
        with suppress(TillbookError):  # Expiry is the backstop.
            if not (hold := await placing).replayed:
                await self.release(Release(account=hold.account, hold_id=hold.id))

    @abstractmethod
    async def _connect(self) -> list[Job]:
        """Open the connections, and return the background jobs."""

    @abstractmethod
    async def _identify(self) -> str | None: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    @abstractmethod
    async def _run(self, operation: Operation[Result]) -> Result: ...

    @abstractmethod
    async def _find_call(self, id: str, field: str) -> Hold | Charge:
        """Find a call by the id of its hold or its charge."""
