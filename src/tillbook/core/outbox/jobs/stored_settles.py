"""Book the settles that wait in the outbox. Each waits for its own account, and for no other."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from tillbook.core.calls.operations.settling import BookStoredSettle
from tillbook.core.outbox.jobs.retries import fail
from tillbook.core.outbox.queries import Outbox
from tillbook.core.outbox.records import SETTLES, Message
from tillbook.db.lanes import for_calls
from tillbook.engine import Engine
from tillbook.errors import TillbookError, Unavailable


class StoredSettles:
    def __init__(self, engine: Engine, outbox: Outbox, clock: Callable[[], datetime]) -> None:
        self._engine = engine
        self._outbox = outbox
        self._clock = clock
        self._under_way: dict[str, asyncio.Task[None]] = {}

    @for_calls
    async def start_due(self) -> None:
        last = ""
        while rows := await self._outbox.due(SETTLES, self._clock(), after=last):
            for row in rows:
                if row.id not in self._under_way:
                    self._under_way[row.id] = asyncio.create_task(self._book(row))
            last = rows[-1].id

    async def finish(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way.values())

    async def _book(self, row: Message) -> None:
        try:
            await self._engine.submit(BookStoredSettle(account=row.account, id=row.id))
        except Unavailable:
            pass  # An outage, or a locked account, costs no attempt.
        except TillbookError as error:
            with suppress(TillbookError):
                await fail(self._engine, self._outbox, row, str(error), self._clock())
        finally:
            del self._under_way[row.id]
