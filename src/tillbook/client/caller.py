"""The two calls that every public method is made of: one operation, or all pages of a list."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from tillbook.backends.backend import Backend
from tillbook.engine import Page, Paged

T = TypeVar("T")


class Caller:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._call = backend.call

    async def _all(self, kind: type[Paged[Page[T]]], /, **arguments: Any) -> AsyncIterator[T]:
        page = await self._call(kind, **arguments)
        while True:
            for record in page.data:
                yield record
            if page.next is None:
                return
            page = await self._call(kind, cursor=page.next, **arguments)
