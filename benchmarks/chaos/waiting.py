"""Waiting for a ledger whose servers come and go."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tillbook import Unavailable

T = TypeVar("T")

_GIVE_UP_AFTER = 150


async def insist(attempt: Callable[[], Awaitable[T]], on_retry: Callable[[], None] = lambda: None) -> T:
    """`unavailable` promises nothing, so the attempt is repeated. Any other refusal ends the run."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _GIVE_UP_AFTER
    while True:
        try:
            return await attempt()
        except Unavailable:
            if loop.time() > deadline:
                raise
            on_retry()
            await asyncio.sleep(0.2)


async def comes_true(condition: Callable[[], object], seconds: float = _GIVE_UP_AFTER) -> bool:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while not condition() and loop.time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return bool(condition())
