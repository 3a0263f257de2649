"""A worker's decoder processes. A thread would not do, since decoding holds the interpreter's lock."""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import IO, Any
from weakref import WeakValueDictionary

from tillbook.web.bodies import decoder
from tillbook.web.bodies.pages import PAGE, PagedBytes
from tillbook.web.bodies.room import Busy
from tillbook.web.wire import log

Order = tuple[Callable[..., Any], tuple[Any, ...], int]
"""A job, the arguments that it takes after the body, and the size of the body."""
Outcome = tuple[object, list[PagedBytes]]
"""A job's result, and the parts of it that the job packed."""

_PROCESSES = 2


class Decoders:
    """A caller uses one process at a time, and so do all heavy bodies together. A process starts when it is needed."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_PROCESSES, "tillbook-decoder")
        self._idle: list[subprocess.Popen[bytes]] = []
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._heavy_turn = asyncio.Lock()

    async def run(self, owner: str, is_heavy: bool, order: Order, body: Iterable[bytes]) -> Outcome:
        """Have a decoder process call the job. What the job raises is raised here."""
        async with self._turns.setdefault(owner, asyncio.Lock()), self._heavy_turn if is_heavy else nullcontext():
            outcome = await asyncio.get_running_loop().run_in_executor(self._threads, self._ask, order, body)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome

    async def close(self) -> None:
        await asyncio.to_thread(self._end_all)

    def _ask(self, order: Order, body: Iterable[bytes]) -> Outcome:
        head = pickle.dumps(order)
        process = self._process()
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(head)
            if sum(map(process.stdin.write, body)) != order[-1]:
                raise EOFError  # The request was cancelled, and its pages are gone.
            process.stdin.flush()
            outcome, sizes = pickle.load(process.stdout)
            parts = [_read(process.stdout, size) for size in sizes]
        except (OSError, EOFError, IndexError, pickle.UnpicklingError):
            log.warning("A decoder process ended with the status %s.", _end(process))
            raise Busy("The body could not be read just now. Retry shortly.") from None
        self._idle.append(process)
        return pickle.loads(outcome, buffers=parts), parts

    def _process(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _end(process)
            return process
        # With a fixed threshold, glibc gives the memory of a large body back after each job.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MALLOC_MMAP_THRESHOLD_": str(PAGE)}
        # In a group of its own, the process outlives a Ctrl-C for as long as the requests under way need it.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", decoder.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            process_group=None if sys.platform == "win32" else 0,
        )

    def _end_all(self) -> None:
        self._threads.shutdown()
        while self._idle:
            _end(self._idle.pop())


def _read(pipe: IO[bytes], size: int) -> PagedBytes:
    pages = PagedBytes()
    while len(pages) < size:
        if not (piece := pipe.read(min(PAGE, size - len(pages)))):
            raise EOFError
        pages.extend(piece)
    return pages


def _end(process: subprocess.Popen[bytes]) -> int:
    with suppress(OSError), process:
        process.kill()
    return process.wait()
