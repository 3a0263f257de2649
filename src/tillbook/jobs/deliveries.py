"""Copy each event to the destinations that want it, and take each row to its destination, at least once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from tillbook.errors import Outage, Refusal
from tillbook.jobs.retries import fail
from tillbook.rules.outbox_records import EVENTS, Message
from tillbook.store.engine import Engine
from tillbook.store.outbox import Outbox

SEND_TIMEOUT = 15
PARKED_FOR = timedelta(seconds=15)

_AT_ONCE = 8

log = logging.getLogger("tillbook")


class Destination(NamedTuple):
    name: str
    events: Collection[str] | None
    """`None` is all of them."""
    send: Callable[[Message], Awaitable[datetime | None]]
    """It may answer with a time at which it wants the row again."""


class Deliveries:
    def __init__(self, engine: Engine, outbox: Outbox, clock: Callable[[], datetime]) -> None:
        self._engine = engine
        self._outbox = outbox
        self._clock = clock

    async def fan_out(self, destinations: Sequence[Destination]) -> None:
        """A copy's id follows from its event's, so doing this twice adds nothing."""
        while events := await self._outbox.due(EVENTS, self._clock()):
            for event in events:
                for name, wanted, _ in destinations:
                    if wanted is None or event.body["type"] in wanted:
                        await self._outbox.add(replace(event, id=f"{event.id}_{name}", destination=name))
                await self._outbox.finish(event, self._clock())

    async def deliver(self, destination: Destination) -> None:
        while rows := await self._outbox.lease(destination.name, self._clock(), _AT_ONCE):
            if not any(await asyncio.gather(*(self._send(destination, row) for row in rows))):
                await self._outbox.park(destination.name, self._clock() + PARKED_FOR)
                return

    async def deliver_one(self, destination: Destination, id: str) -> None:
        """Unless another process has it."""
        for row in await self._outbox.lease_one(destination.name, self._clock(), id):
            await self._send(destination, row)

    async def _send(self, destination: Destination, row: Message) -> bool:
        """Whether the destination is up."""
        try:
            again_at = await destination.send(row)
        except Outage as outage:
            if str(outage) != row.error:
                log.warning("%s is parked: %s", row.id, outage)
            # Behind the parked rows, so that a row which always times out cannot starve them.
            await self._outbox.postpone(row, self._clock() + 2 * PARKED_FOR, row.attempts, str(outage))
            return False
        except Exception as error:
            # A sender's crash spends an attempt too, or the row would never reach a person. Its text may quote a URL.
            cause = str(error) if isinstance(error, Refusal) else f"It cannot be sent ({type(error).__name__})."
            await fail(self._engine, self._outbox, row, cause, self._clock())
        else:
            outbox = self._outbox
            await (outbox.postpone(row, again_at, 0, None) if again_at else outbox.finish(row, self._clock()))
        return True
