"""A limit on the bytes in flight, for each caller and in all."""

import asyncio
from collections import Counter, deque

from tillbook.errors import Unavailable

LONGEST_WAIT = 30.0
MOST_WAITING = 128
"""The most requests of one caller that may wait. A request that waits has a socket's buffer in memory."""


class Busy(Unavailable):
    """The request was not acted on, and the same request can pass later."""


class Share:
    def __init__(self, room: "Room", owner: str, size: int) -> None:
        self.room, self.owner, self.size = room, owner, size
        self.is_given = asyncio.Event()

    def shrink(self, size: int) -> None:
        self.room.give_back(self.owner, self.size - size)
        self.size = size


class Room:
    """A budget of bytes. Callers that wait take turns, so one caller's queue is never in front of another caller."""

    def __init__(self, total: int, for_each: int, longest_wait: float = LONGEST_WAIT) -> None:
        self.free = total
        self.is_short = False
        """True while a caller waits for bytes that other callers have."""
        self._for_each = for_each
        self._longest_wait = longest_wait
        self._taken: Counter[str] = Counter()
        self._queues: dict[str, deque[Share]] = {}

    async def take(self, owner: str, size: int) -> Share:
        queue = self._queues.setdefault(owner, deque())
        if len(queue) >= MOST_WAITING:
            raise _no_room()
        queue.append(share := Share(self, owner, size))
        self._give_turns()
        try:
            async with asyncio.timeout(self._longest_wait):
                await share.is_given.wait()
        except BaseException as error:
            self._withdraw(share)
            if isinstance(error, TimeoutError):
                raise _no_room() from None
            raise
        return share

    def give_back(self, owner: str, size: int) -> None:
        self.free += size
        self._taken[owner] -= size
        if not self._taken[owner]:
            del self._taken[owner]
        self._give_turns()

    def _withdraw(self, share: Share) -> None:
        if share.is_given.is_set():
            share.shrink(0)
            return
        self._queues[share.owner].remove(share)
        if not self._queues[share.owner]:
            del self._queues[share.owner]
        self._give_turns()

    def _give_turns(self) -> None:
        while (share := self._next()) and share.size <= self.free:
            queue = self._queues.pop(share.owner)
            queue.popleft()
            if queue:
                self._queues[share.owner] = queue
            self.free -= share.size
            self._taken[share.owner] += share.size
            share.is_given.set()
        self.is_short = share is not None

    def _next(self) -> Share | None:
        firsts = (queue[0] for queue in self._queues.values())
        return next((share for share in firsts if self._taken[share.owner] + share.size <= self._for_each), None)


def _no_room() -> Busy:
    return Busy("Too many large requests are under way, so this one was not read. Retry shortly.")
