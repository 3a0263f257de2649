"""Copy each event to the destinations that want it, and take each row to its destination, at least once."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from tillbook.core.outbox.jobs.retries import EVENT_WAITS, WAITS, fail
from tillbook.core.outbox.queries import CLAIM_LASTS, Outbox
from tillbook.core.outbox.records import EVENTS, Message, rail_of
from tillbook.engine import Engine
from tillbook.errors import Outage, Refusal, Unavailable

SEND_TIMEOUT = 15
PARKED_FOR = timedelta(seconds=15)

_AT_ONCE = 8
_URGENT_AT_ONCE = 32
_LOOK_AGAIN_AFTER = 0.5
_RENEW_EVERY = CLAIM_LASTS.total_seconds() / 4
_GONE = "The receiver answered 410, so nothing more is sent to it until this row is retried or dropped."

log = logging.getLogger("tillbook")


class Gone(Exception):
    """The receiver wants no more. Its row dies at once, and nothing else is sent there until a person ends it."""


class AskedToWait(Exception):
    def __init__(self, cause: str, wait: timedelta, *, is_failure: bool) -> None:
        super().__init__(cause)
        self.wait, self.is_failure = wait, is_failure


class Destination(NamedTuple):
    name: str
    events: Collection[str] | None
    """The types of event that the destination wants, or `None` for all."""
    send: Callable[[Message], Awaitable[datetime | None]]
    """The function that sends a row. It may return a time at which it wants the row again."""


class Deliveries:
    def __init__(self, engine: Engine, outbox: Outbox, clock: Callable[[], datetime]) -> None:
        self._engine = engine
        self._outbox = outbox
        self._clock = clock
        self._resting_until: dict[str, datetime] = {}
        self._burying = asyncio.Lock()

    async def fan_out(self, destinations: Sequence[Destination]) -> None:
        """Copy each event to its destinations.

        A copy's id follows from its event's, so doing this twice adds nothing.
        """
        while events := await self._outbox.due(EVENTS, self._clock()):
            for event in events:
                for name, wanted, _ in destinations:
                    if wanted is None or event.body["type"] in wanted:
                        await self._outbox.add(replace(event, id=f"{event.id}_{name}", destination=name))
                await self._outbox.finish(event, self._clock())

    async def deliver(self, destination: Destination) -> None:
        while rows := await self._next_rows(destination.name):
            if not any(await asyncio.gather(*(self._send(destination, row) for row in rows))):
                await self._outbox.park(destination.name, self._clock() + PARKED_FOR)
                return

    async def deliver_urgently(self, destination: Destination) -> None:
        """Send rows independently, so that none waits for a slow row or is parked because another met an outage."""
        sending: set[asyncio.Task[bool]] = set()
        try:
            while True:
                rows = await self._outbox.claim(destination.name, self._clock(), _URGENT_AT_ONCE - len(sending))
                sending |= {asyncio.create_task(self._send(destination, row)) for row in rows}
                if not sending:
                    return
                done, sending = await asyncio.wait(
                    sending, timeout=_LOOK_AGAIN_AFTER, return_when=asyncio.FIRST_COMPLETED
                )
                await asyncio.gather(*done)
        except (Exception, asyncio.CancelledError):
            for task in sending:
                task.cancel()
            await asyncio.gather(*sending, return_exceptions=True)
            raise

    async def deliver_one(self, destination: Destination, id: str) -> None:
        """Send one row, unless another process has claimed it."""
        for row in await self._outbox.claim_one(destination.name, self._clock(), id):
            await self._send(destination, row)

    async def _next_rows(self, destination: str) -> list[Message]:
        now = self._clock()
        if now < self._resting_until.get(destination, now) or await self._outbox.has_died_of(destination, _GONE):
            return []
        return await self._outbox.claim(destination, now, _AT_ONCE)

    async def _send(self, destination: Destination, row: Message) -> bool:
        """Send a row, record the outcome, and return whether the destination is up."""
        try:
            again_at = await self._send_claimed(destination, row)
        except Outage as outage:
            # This row goes behind the parked ones, so that a row which always times out cannot starve them.
            await self._park(row, str(outage), 2 * PARKED_FOR)
            return False
        except AskedToWait as asked:
            self._resting_until[row.destination] = self._clock() + asked.wait
            if asked.is_failure:
                await self._fail(row, str(asked), asked.wait)
            else:
                await self._park(row, str(asked), asked.wait)
        except Gone:
            await self._bury(row)
        except Exception as error:
            # A sender's crash spends an attempt too, or the row would never reach a person. Its text may quote a URL.
            cause = str(error) if isinstance(error, Refusal) else f"It cannot be sent ({type(error).__name__})."
            await self._fail(row, cause)
        else:
            outbox = self._outbox
            await (outbox.postpone(row, again_at, 0, None) if again_at else outbox.finish(row, self._clock()))
        return True

    async def _send_claimed(self, destination: Destination, row: Message) -> datetime | None:
        """Send a row, and renew its claim meanwhile, so that no second worker acts on a slow rail's half-done work."""
        sending = asyncio.ensure_future(destination.send(row))
        try:
            while not (await asyncio.wait([sending], timeout=_RENEW_EVERY))[0]:
                with suppress(Unavailable):
                    await self._outbox.renew(row, self._clock())
            return sending.result()
        except (Exception, asyncio.CancelledError):
            if sending.cancel():
                await asyncio.wait([sending])
            raise

    async def _park(self, row: Message, cause: str, wait: timedelta) -> None:
        if cause != row.error:
            log.warning("%s is parked: %s", row.id, cause)
        await self._outbox.postpone(row, self._clock() + wait, row.attempts, cause)

    async def _fail(self, row: Message, cause: str, at_least: timedelta = timedelta(0)) -> None:
        """Count a failure. Events that failed together are spread out, so that they do not all return at once."""
        waits = WAITS if rail_of(row) else [wait * random.uniform(0.9, 1) for wait in EVENT_WAITS]
        await fail(self._engine, self._outbox, row, cause, self._clock(), [max(wait, at_least) for wait in waits])

    async def _bury(self, row: Message) -> None:
        """Give up on a row.

        Only one of the rows that were sent together dies, so that one retry starts them all again.
        """
        async with self._burying:
            if await self._outbox.has_died_of(row.destination, _GONE):
                await self._outbox.postpone(row, self._clock(), row.attempts, None)
            else:
                await fail(self._engine, self._outbox, row, _GONE, self._clock(), waits=())
