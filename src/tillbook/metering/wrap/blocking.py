"""Sync SDK clients share the code of async ones. For a sync client that code blocks, and never suspends."""

from collections.abc import AsyncIterator, Coroutine, Iterable
from inspect import isawaitable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, on this thread and with no event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("The call of a sync client waited for an event loop.")


async def result_of(returned: Any) -> Any:
    return await returned if isawaitable(returned) else returned


async def as_async(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
