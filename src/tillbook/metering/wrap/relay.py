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
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import aclosing, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from tillbook.db.threads import Handoff
from tillbook.metering.exchange import Ending, Exchange
from tillbook.metering.wrap.blocking import run_blocking

Chunk = TypeVar("Chunk")
Source = AsyncGenerator[tuple[Chunk, dict[str, Any] | None], None]
"""A source gives each chunk as its SDK wants it, with the JSON that is in it."""

PATIENCE_SECONDS = 30
"""The longest that closing a ledger waits for a stream's usage."""

_SECONDS_AT_EXIT = 5

log = logging.getLogger("tillbook")

_unbilled: set["_Relay[Any]"] = set()


class _End(NamedTuple):
    error: BaseException | None = None


class _Relay(ABC, Generic[Chunk]):
    _queue: queue.SimpleQueue[Chunk | _End] | asyncio.Queue[Chunk | _End]

    def __init__(
        self, source: Source[Chunk], exchange: Exchange[Chunk], broken: Callable[[Exception], Ending] | None = None
    ) -> None:
        """`broken` chooses the ending if the source raises. By default, the stream counts as cut."""
        self._exchange = exchange
        self._broken = broken or (lambda error: exchange.stream_ended())
        self._is_left = False
        self._billed: futures.Future[None] = Handoff()
        _unbilled.add(self)
        exchange.before_closing.add(self._finish_or_estimate)
        self._start(self._read(source))

    def close(self) -> None:
        """Stop passing chunks on. This never waits, since the garbage collector may call it on any thread."""
        self._is_left = True
        self._queue.put_nowait(_End())

    @abstractmethod
    def _start(self, reading: Coroutine[Any, Any, None]) -> None: ...

    @abstractmethod
    async def _failure_of(self, billing: futures.Future[None]) -> BaseException | None: ...

    async def _read(self, source: Source[Chunk]) -> None:
        exchange, error = self._exchange, None
        try:
            async with aclosing(source):
                async for parsed in source:
                    for leaving in exchange.pass_on(*parsed):
                        if not self._is_left:
                            self._queue.put_nowait(leaving)
                    if exchange.is_over or (self._is_left and exchange.has_ended):
                        break
        except Exception as broken:
            error = broken
        failure = await self._failure_of(self._end(self._ending_after(error))) or error
        for leaving in () if failure else exchange.held_back:
            self._queue.put_nowait(leaving)
        self._queue.put_nowait(_End(failure))

    def _ending_after(self, error: Exception | None) -> Ending:
        if error is None:
            return self._exchange.stream_ended()
        # A caller who has left may have closed the client too, and the provider bills the prompt all the same.
        return self._exchange.abandoned() if self._is_left and not self._exchange.has_begun else self._broken(error)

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

    async def _finish_or_estimate(self) -> None:
        billed = asyncio.wrap_future(self._billed)
        await asyncio.wait([billed], timeout=PATIENCE_SECONDS)
        if not billed.done():
            self._end(self._exchange.abandoned())
            await billed


class Relay(_Relay[Chunk]):
    _queue: queue.SimpleQueue[Chunk | _End]

    def __iter__(self) -> Iterator[Chunk]:
        while not isinstance(item := self._queue.get(), _End):
            yield item
        if item.error:
            raise item.error

    def _start(self, reading: Coroutine[Any, Any, None]) -> None:
        # The class is looked up now, so that under gevent the queue matches the reader, which is then a greenlet.
        self._queue = queue.SimpleQueue()
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(run_blocking, reading), name="tillbook-stream", daemon=True).start()

    async def _failure_of(self, billing: futures.Future[None]) -> BaseException | None:
        return billing.exception()


class AsyncRelay(_Relay[Chunk]):
    _queue: asyncio.Queue[Chunk | _End]

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while not isinstance(item := await self._queue.get(), _End):
            yield item
        if item.error:
            raise item.error

    async def aclose(self) -> None:
        self.close()

    def _start(self, reading: Coroutine[Any, Any, None]) -> None:
        self._queue = asyncio.Queue()
        self._reading = asyncio.create_task(reading)
        self._reading.add_done_callback(self._estimate_if_cancelled)

    async def _failure_of(self, billing: futures.Future[None]) -> BaseException | None:
        await asyncio.wait([waiting := asyncio.wrap_future(billing)])
        return waiting.exception()

    def _estimate_if_cancelled(self, reading: asyncio.Task[None]) -> None:
        """Bill an estimate if the caller's event loop shuts down, since the connection goes with it."""
        if reading.cancelled():
            self._end(self._exchange.abandoned())
            self._queue.put_nowait(_End(asyncio.CancelledError()))


@atexit.register
def _estimate_at_exit() -> None:
    """A program that exits without closing its ledger does not wait for streams, and still bills them."""
    futures.wait([relay._end(relay._exchange.abandoned()) for relay in list(_unbilled)], _SECONDS_AT_EXIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unbilled.clear)
