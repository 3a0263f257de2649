"""An event loop on a daemon thread, for callers that are not async."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from tillbook.errors import Unavailable
from tillbook.store.forks import ForkAware, abandon

T = TypeVar("T")


class LoopThread(ForkAware):
    """Starts on first use, and again on first use after a fork."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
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
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_serve, args=(loop,), name="tillbook", daemon=True)
                thread.start()
                self._running = loop, thread
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    def stop(self, last_work: Callable[[], Coroutine[Any, Any, None]], *, wait: bool) -> None:
        """Let every caller have its answer, do one last thing, and end the thread."""
        with self._guard:
            running, self._running, self._is_stopped = self._running, None, True
        if running:
            loop, thread = running
            done = asyncio.run_coroutine_threadsafe(_finish(last_work), loop)
            done.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            if wait:
                thread.join()
                done.result()

    def after_fork_in_child(self) -> None:
        abandon(self._running)
        self._guard, self._running = threading.Lock(), None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


async def _finish(last_work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    try:
        await last_work()
    finally:
        if callers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(callers)
