"""A forked process that runs collected tests, with one function's code swapped or with its lines traced."""

import __future__

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection
from textwrap import dedent, indent
from types import FrameType, FunctionType
from typing import Any, Literal, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from tests.mutation.mutants import PACKAGE, Function

Outcome = Literal["passed", "failed", "timed out"]
Reach = dict[str, set[int]]
"""By a function's name, the lines that ran, counted from its `def`."""


class Run(NamedTuple):
    outcome: Outcome
    seconds: float
    reach: Reach


class Worker:
    def __init__(self, session: pytest.Session, functions: list[Function]) -> None:
        self._session, self._items = session, {item.nodeid: item for item in session.items}
        self._pid, self._has_failed = 0, False
        self._functions = {function.name: function for function in functions}
        self._places = {
            (str(PACKAGE / function.file), function.line + line): (function.name, line)
            for function in functions
            for line in range(function.source.count("\n"))
        }
        self._files = {file for file, _ in self._places}
        gc.unfreeze()  # Frozen objects are not listed.
        live = [one for one in gc.get_objects() if type(one) is FunctionType]
        gc.freeze()
        by_place = {(one.__code__.co_filename, one.__code__.co_qualname): one for one in live}
        self._live = {f.name: by_place[str(PACKAGE / f.file), f.qualname] for f in functions}
        caches = (value for one in self._live.values() for value in one.__globals__.values())
        self._caches = {id(value): value for value in caches if hasattr(value, "cache_clear")}.values()
        session.config.pluginmanager.register(self)

    def run(self, test: str, limit: float, swap: tuple[str, str] | None = None, *, trace: bool = False) -> Run:
        """`limit` is in seconds of CPU, and `swap` is a function's name and the source to run in its place."""
        if not self._pid:
            self._start()
        self._pipe.send((test, limit, swap, trace))
        try:
            return self._pipe.recv()
        except EOFError:
            status, self._pid = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]), 0
            if -status not in (signal.SIGPROF, signal.SIGALRM):
                raise RuntimeError(f"The worker ended with status {status} in {test}, trying {swap}.") from None
            return Run("timed out", limit, {})

    def stop(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_failed |= report.failed

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                self._pipe.close()
                self._serve(theirs)
            finally:
                os._exit(1)
        theirs.close()

    def _serve(self, pipe: Connection) -> None:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        while True:
            test, limit, swap, trace = pipe.recv()
            reach: Reach = {}
            started = time.process_time()
            # Either signal ends the process. The second is for a test that waits, and so uses no CPU.
            signal.setitimer(signal.ITIMER_PROF, limit)
            signal.setitimer(signal.ITIMER_REAL, 5 * limit)
            with self._swapped(*swap) if swap else self._traced(reach) if trace else nullcontext():
                has_passed = self._passes(self._items[test])
            for timer in (signal.ITIMER_PROF, signal.ITIMER_REAL):
                signal.setitimer(timer, 0)
            pipe.send(Run("passed" if has_passed else "failed", time.process_time() - started, reach))

    def _passes(self, item: Any) -> bool:
        self._has_failed = False
        item.repr_failure = item._repr_failure_py = lambda *_, **__: ""  # A traceback costs more than most tests.
        reports = runtestprotocol(item, log=False, nextitem=self._session)  # Fixtures of the session stay.
        for folder in self._session.config._tmp_path_factory.getbasetemp().glob("test_*"):
            shutil.rmtree(folder, ignore_errors=True)
        return not self._has_failed and not any(report.failed for report in reports)

    @contextmanager
    def _swapped(self, name: str, source: str) -> Iterator[None]:
        live, function, scope = self._live[name], self._functions[name], {}
        # A method is compiled in a class, or `super()` would not work in it.
        text = "class Owner:\n" + indent(dedent(source), "    ") if "." in function.qualname else source
        if live.__closure__:  # The new code must take the same cell, even if the mutant has lost its `super()`.
            text += "        __class__\n"
        exec(compile(text, name, "exec", __future__.annotations.compiler_flag), live.__globals__, scope)
        new = vars(scope["Owner"])[live.__name__] if "." in function.qualname else scope[live.__name__]
        original = live.__code__, live.__defaults__, live.__kwdefaults__
        live.__code__, live.__defaults__, live.__kwdefaults__ = new.__code__, new.__defaults__, new.__kwdefaults__
        self._clear_caches()
        yield
        live.__code__, live.__defaults__, live.__kwdefaults__ = original
        self._clear_caches()

    @contextmanager
    def _traced(self, reach: Reach) -> Iterator[None]:
        places: set[tuple[str, int]] = set()

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            places.add((frame.f_code.co_filename, frame.f_lineno))
            return on_line

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            return on_line if frame.f_code.co_filename in self._files else None

        self._clear_caches()
        threading.settrace(on_call)
        sys.settrace(on_call)
        yield
        sys.settrace(None)
        threading.settrace(None)
        for name, line in (self._places[place] for place in places & self._places.keys()):
            reach.setdefault(name, set()).add(line)

    def _clear_caches(self) -> None:
        for cache in self._caches:
            cache.cache_clear()
