"""The operations that do not go through the queue."""

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct

from tillbook.engine.operation import Operation, Result
from tillbook.engine.queries import PAGE
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest
from tillbook.fields import Name

T = TypeVar("T")


class Unqueued(Operation[Result], kw_only=True):
    async def perform(self, services: Services) -> Result:
        raise NotImplementedError


class Read(Unqueued[Result], kw_only=True):
    """An operation that only reads, apart from first booking what has fallen due."""


class Task(Unqueued[Result], kw_only=True):
    """An operation that changes things outside one account's batch, or runs commands of its own."""


class Page(Struct, Generic[T], frozen=True):
    data: list[T]
    next: str | None = None
    """The `cursor` of the next page."""


class Paged(Read[Result], kw_only=True):
    cursor: Name = ""
    limit: Annotated[int, Meta(ge=1, le=PAGE, description=f"an integer from 1 to {PAGE}")] = PAGE

    def cursor_number(self) -> int:
        if self.cursor and not (self.cursor.isdecimal() and len(self.cursor) < 19):
            raise InvalidRequest("cursor must be the `next` of an earlier page.", field="cursor")
        return int(self.cursor or 0)

    def page(self, records: list[T], cursor_of: Callable[[Any], str] = lambda record: record.id) -> Page[T]:
        return Page(records, cursor_of(records[-1]) if len(records) == self.limit else None)
