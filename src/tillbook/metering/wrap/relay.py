"""Reading a wrapped stream to its usage, whether or not its caller stays to the end.

A thread or task of its own reads each stream, so that closing, dropping or cancelling it cannot break the connection.
"""

import asyncio
import atexit
import contextvars
import logging
import os
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent import futures
from contextlib import aclosing, closing, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from tillbook.db.threads import Handoff
from tillbook.metering.exchange import Exchange

Chunk = TypeVar("Chunk")
Ending = Coroutine[Any, Any, None]
Parsed = tuple[Chunk, dict[str, Any] | None]
"""A chunk as its SDK wants it, and the JSON in it."""

PATIENCE_SECONDS = 30
"""How long closing a ledger waits for a stream's usage."""

_SECONDS_AT_EXIT = 5

log = logging.getLogger("tillbook")

_unbilled: set["_Relay[Any]"] = set()


class _End(NamedTuple):
    error: BaseException | None = None


class _Relay(Generic[Chunk]):
    _put: Callable[[Chunk | _End], None]

    def __init__(self, exchange: Exchange[Chunk], broken: Callable[[Exception], Ending] | None) -> None:
        """`broken` gives the ending for an exception from the source, if that is not just a stream that was cut."""
        self._exchange = exchange
        self._broken = broken or (lambda error: exchange.stream_ended())
        self._is_left = False
        self._billed: futures.Future[None] = Handoff()
        _unbilled.add(self)
        exchange.before_closing.add(self._finish_or_estimate)

    def close(self) -> None:
        """The caller wants no more chunks. This never waits, since the collector may be calling on any thread."""
        self._is_left = True
        self._put(_End())

    def _take(self, chunk: Chunk, data: dict[str, Any] | None) -> bool:
        """Pass a chunk on, and return whether there is a reason to read another."""
        for leaving in self._exchange.pass_on(chunk, data):
            if not self._is_left:
                self._put(leaving)
        return not (self._exchange.is_over or (self._is_left and self._exchange.has_ended))

    def _end_after(self, error: Exception | None) -> futures.Future[None]:
        if error is None:
            return self._end(self._exchange.stream_ended())
        # A caller who has left may have closed the client too, and the provider bills the prompt all the same.
        was_closed = self._is_left and not self._exchange.has_begun
        return self._end(self._exchange.abandoned() if was_closed else self._broken(error))

    def _end(self, ending: Ending) -> futures.Future[None]:
        billing = self._exchange.end_soon(ending)
        billing.add_done_callback(self._note_billed)
        return billing

    def _note_billed(self, billing: futures.Future[None]) -> None:
        if not billing.cancelled() and (failure := billing.exception()):
            log.error("%s could not be billed: %s", self._exchange.hold.id, failure)
        self._exchange.before_closing.discard(self._finish_or_estimate)
        _unbilled.discard(self)
        with suppress(futures.InvalidStateError):
            self._billed.set_result(None)

    def _deliver_end(self, error: BaseException | None) -> None:
        for leaving in () if error else self._exchange.held_back:
            self._put(leaving)
        self._put(_End(error))

    async def _finish_or_estimate(self) -> None:
        billed = asyncio.wrap_future(self._billed)
        await asyncio.wait([billed], timeout=PATIENCE_SECONDS)
        if not billed.done():
            self._end(self._exchange.abandoned())
            await billed


class Relay(_Relay[Chunk]):
    def __init__(
        self,
        source: Generator[Parsed[Chunk], None, None],
        exchange: Exchange[Chunk],
        broken: Callable[[Exception], Ending] | None = None,
    ) -> None:
        # The class is looked up now, so that under gevent the queue matches the reader, which is then a greenlet.
        self._queue: queue.SimpleQueue[Chunk | _End] = queue.SimpleQueue()
        self._put = self._queue.put
        super().__init__(exchange, broken)
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._read, source), name="tillbook-stream", daemon=True).start()

    def __iter__(self) -> Iterator[Chunk]:
        while not isinstance(item := self._queue.get(), _End):
            yield item
        if item.error:
            raise item.error

    def _read(self, source: Generator[Parsed[Chunk], None, None]) -> None:
        error = None
        try:
            with closing(source):
                for parsed in source:
                    if not self._take(*parsed):
                        break
        except Exception as broken:
            error = broken
        self._deliver_end(self._end_after(error).exception() or error)


class AsyncRelay(_Relay[Chunk]):
    def __init__(
        self,
        source: AsyncGenerator[Parsed[Chunk], None],
        exchange: Exchange[Chunk],
        broken: Callable[[Exception], Ending] | None = None,
    ) -> None:
        self._queue: asyncio.Queue[Chunk | _End] = asyncio.Queue()
        self._put = self._queue.put_nowait
        super().__init__(exchange, broken)
        self._reading = asyncio.create_task(self._read(source))
        self._reading.add_done_callback(self._estimate_if_cancelled)

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while not isinstance(item := await self._queue.get(), _End):
            yield item
        if item.error:
            raise item.error

    async def aclose(self) -> None:
        self.close()

    async def _read(self, source: AsyncGenerator[Parsed[Chunk], None]) -> None:
        error = None
        try:
            async with aclosing(source):
                async for parsed in source:
                    if not self._take(*parsed):
                        break
        except Exception as broken:
            error = broken
        await asyncio.wait([billing := asyncio.wrap_future(self._end_after(error))])
        self._deliver_end(billing.exception() or error)

    def _estimate_if_cancelled(self, reading: asyncio.Task[None]) -> None:
        """The caller's event loop is shutting down, and the connection goes with it."""
        if reading.cancelled():
            self._end(self._exchange.abandoned())
            self._put(_End(asyncio.CancelledError()))


@atexit.register
def _estimate_at_exit() -> None:
    """A program that exits without closing its ledger does not wait for streams, and still bills them."""
    futures.wait([relay._end(relay._exchange.abandoned()) for relay in list(_unbilled)], _SECONDS_AT_EXIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unbilled.clear)
