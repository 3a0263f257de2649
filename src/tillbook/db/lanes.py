"""Keeping reports out of the way of calls, and one customer's reports out of the way of the others'.

A database reads in three lanes, each with connections of its own: one for calls, one for pages and one for long
queries. No query names its lane. The lane follows from whom the running task works for, which is set where a request
comes in. So a new query is in the right lane by default, and work that says nothing never gets a call's connections.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

PAGE_CONNECTIONS = 4
LONG_QUERY_CONNECTIONS = 3

CALLS, OPERATOR = object(), object()
"""The readers that are not accounts. Background work counts as the operator's."""

_SLICE = 50
"""Converting this many rows takes under a millisecond."""

_reader: ContextVar[object] = ContextVar("reader", default=OPERATOR)
_turns: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


async def read_for(reader: object, work: Awaitable[T]) -> T:
    """Do the work for an account's id, or for `CALLS`. With `None`, the present reader stays."""
    token = _reader.set(reader or _reader.get())
    try:
        return await work
    finally:
        with suppress(ValueError):  # An abandoned task is closed from outside its context.
            _reader.reset(token)


def for_calls(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Mark a function that calls wait for. It must read only a few rows, and find them by an index."""

    @wraps(function)
    async def marked(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await read_for(CALLS, function(*arguments, **keywords))

    return marked


def serves_calls() -> bool:
    return _reader.get() is CALLS


def share_of(lane: object, connections: int) -> asyncio.Semaphore:
    """Return the semaphore for using a lane. An account gets one of its connections, and the operator all but one."""
    reader = _reader.get()
    return _turn((lane, reader), connections if reader is CALLS else connections - 1 if reader is OPERATOR else 1)


async def in_slices(convert: Callable[[T], R], rows: Sequence[T]) -> list[R]:
    """Convert a report's rows. However many reports are running, the event loop does one slice between other work.

    A thread would not help, because it would keep the interpreter's lock from the loop for longer than a slice takes.
    """
    if len(rows) <= _SLICE or serves_calls():
        return list(map(convert, rows))
    converted: list[R] = []
    turn = _turn(in_slices, 1)
    for start in range(0, len(rows), _SLICE):
        async with turn:
            converted += map(convert, rows[start : start + _SLICE])
            await asyncio.sleep(0)
    return converted


def _turn(name: object, at_once: int) -> asyncio.Semaphore:
    """Return a semaphore that lasts while it is used. Each loop has its own, so a forked child inherits no turns."""
    key = asyncio.get_running_loop(), name
    return _turns.get(key) or _turns.setdefault(key, asyncio.Semaphore(at_once))
