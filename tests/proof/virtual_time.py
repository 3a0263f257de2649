"""An event loop whose time is simulated, and whose tasks belong to processes that can be killed."""

import asyncio
import selectors
from contextvars import ContextVar, copy_context
from dataclasses import dataclass


@dataclass(eq=False)
class Process:
    name: str
    is_alive: bool = True
    skew: float = 0
    """Seconds by which its wall clock is wrong."""


PROCESS = ContextVar("process")


class _Skipping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout):
        assert timeout is not None, "everything waits for something else"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """A dead process is never called again, so it runs no `finally`, as after `kill -9`."""

    def __init__(self):
        self._skipping, self._every_task = _Skipping(), []
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.now

    def start(self, process, work):
        context = copy_context()
        context.run(PROCESS.set, process)
        return context.run(self.create_task, work)

    def create_task(self, coro, *, name=None, context=None):
        """Always in its creator's context, and so in its process."""
        self._every_task.append(task := super().create_task(coro, name=name))
        task._log_destroy_pending = False
        return task

    def call_soon(self, callback, *arguments, context=None):
        return super().call_soon(_if_alive, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        return super().call_at(when, _if_alive, callback, *arguments, context=context)

    def run_in_executor(self, executor, work, *arguments):
        (done := self.create_future()).set_result(work(*arguments))
        return done

    def close(self):
        for task in self._every_task:
            task.get_coro().close()
        super().close()


def _if_alive(callback, *arguments):
    if (process := PROCESS.get(None)) is None or process.is_alive:
        callback(*arguments)
