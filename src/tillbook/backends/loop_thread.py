"""An event loop on a daemon thread, for callers that are not async."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from tillbook.db.forks import ForkAware, abandon
from tillbook.db.threads import Handoff, Workers, close_hub, real_lock, real_queue, start_thread, unpatched
from tillbook.errors import Unavailable

T = TypeVar("T")

_MOST_WORKERS = 16


class LoopThread(ForkAware):
    """The thread starts on first use, and again on first use after a fork."""

    def __init__(self) -> None:
        self._guard = real_lock()
        self._running: tuple[asyncio.AbstractEventLoop, Future[None]] | None = None
        """The loop, and a future that is done when the loop has closed."""
        self._is_stopped = False
        self.watch_forks()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self.start(work).result()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._guard:
            if self._is_stopped:
                work.close()
                raise Unavailable("This ledger is closed.")
            if self._running is None:
                made, closed = real_queue(), Handoff[None]()
                start_thread("tillbook", partial(_serve, made, closed))
                if isinstance(loop := made.get(), Exception):
                    work.close()
                    raise loop
                self._running = loop, closed
            return Handoff.of(work, self._running[0])

    def stop(self, last_work: Callable[[], Coroutine[Any, Any, None]], *, wait: bool) -> None:
        """Let every caller have its answer, do one last thing, and end the thread."""
        with self._guard:
            running, self._running, self._is_stopped = self._running, None, True
        if running:
            loop, closed = running
            done = Handoff.of(_finish(last_work), loop)
            done.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            if wait:
                closed.result()
                done.result()

    def after_fork_in_child(self) -> None:
        abandon(self._running)
        self._guard, self._running = real_lock(), None


class _Executor(ThreadPoolExecutor):
    """An executor that runs `asyncio.to_thread` and name look-ups on real threads. asyncio requires this base class."""

    def __init__(self) -> None:
        self._workers = Workers("tillbook-worker", _MOST_WORKERS)

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if work is socket.getaddrinfo:  # gevent's version would start yet more threads.
            work = unpatched("socket", "getaddrinfo")
        return self._workers.submit(partial(work, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._workers.stop()


def _serve(made: SimpleQueue[asyncio.AbstractEventLoop | Exception], closed: Future[None]) -> None:
    """Make and run the loop. gevent ties a selector to the thread that makes it, so the loop is made here."""
    try:
        made.put(loop := asyncio.new_event_loop())
    except Exception as error:
        made.put(error)
        return
    try:
        loop.set_default_executor(_Executor())
        loop.run_forever()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        close_hub()
    finally:
        closed.set_result(None)


async def _finish(last_work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    try:
        await last_work()
    finally:
        if callers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(callers)
