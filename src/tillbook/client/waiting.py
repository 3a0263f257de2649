"""Turning the methods of `AsyncLedger` into those of `Ledger`."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from tillbook.backends.loop_thread import LoopThread
from tillbook.client.async_ledger import AsyncLedger
from tillbook.engine import PAGE

P = ParamSpec("P")

T = TypeVar("T")


class Waiter:
    _async: AsyncLedger
    _loop: LoopThread


def blocking(
    method: Callable[Concatenate[AsyncLedger, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Waiter, P], T]:
    @wraps(method)
    def call(self: Waiter, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(method(self._async, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[AsyncLedger, P], AsyncIterator[T]],
) -> Callable[Concatenate[Waiter, P], Iterator[T]]:
    @wraps(method)
    def call(self: Waiter, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        records = method(self._async, *args, **kwargs)

        def pages(page: list[T]) -> Iterator[T]:
            yield from page
            while len(page) == PAGE:
                yield from (page := self._loop.run(_next_page(records)))

        # The first page is read now, so that a mistake raises here.
        return pages(self._loop.run(_next_page(records)))

    return call


async def _next_page(records: AsyncIterator[T]) -> list[T]:
    page = []
    async for record in records:
        page.append(record)
        if len(page) == PAGE:
            break
    return page
