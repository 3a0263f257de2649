"""A record of each reconciliation, price update and audit. A scheduled one is claimed by one process."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from tillbook.core.jobs.records import RUNS, Run
from tillbook.core.outbox.queries import Outbox
from tillbook.db.records import EPOCH, id_stem
from tillbook.engine import Services
from tillbook.errors import Outage, Refusal, TillbookError

T = TypeVar("T")

_FAILURES = (TillbookError, Outage, Refusal)


class Runs:
    def __init__(self, services: Services) -> None:
        self._database, self._clock = services.database, services.clock

    async def at_once(self, kind: Any, subject: str | None, work: Callable[[], Awaitable[T]]) -> T:
        return await self.record(await self.begin(kind, subject), work)

    async def when_due(self, hours: int, kind: Any, subject: str | None, work: Callable[[], Awaitable[object]]) -> None:
        if run := await self.claim(hours, kind, subject):
            await self.record_scheduled(run, work)

    async def begin(self, kind: Any, subject: str | None) -> Run:
        at = self._clock()
        run = Run(id=f"run_{id_stem(at)}{secrets.token_hex(5)}", kind=kind, subject=subject, started_at=at)
        await self._database.insert(RUNS, run)
        return run

    async def claim(self, hours: int, kind: Any, subject: str | None) -> Run | None:
        """Begin a run once in each such stretch of hours, whatever the number of processes."""
        at, every = self._clock(), timedelta(hours=hours)
        id = f"run_{id_stem(at - (at - EPOCH) % every)}_{kind}_{subject or ''}"
        run = Run(id=id, kind=kind, subject=subject, started_at=at)
        return run if await self._database.insert(RUNS, run) else None

    async def record_scheduled(self, run: Run, work: Callable[[], Awaitable[object]]) -> None:
        """Announce a failure once a day. A `Refusal` is announced only once, since it lasts until a person acts."""
        try:
            await self.record(run, work)
        except _FAILURES as error:
            whose = f" for {run.subject}" if run.subject and run.kind != "audit" else ""
            message = f"The scheduled {run.kind} run{whose} failed: {error}"
            once = message if isinstance(error, Refusal) else f"{run.started_at:%F} {run.kind} {run.subject}"
            await Outbox(self._database).alert(self._clock(), "run.failed", message, once=once)

    async def record(self, run: Run, work: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await work()
        except _FAILURES as error:
            with suppress(TillbookError):
                await self._database.insert(RUNS, replace(run, ended_at=self._clock(), error=str(error)))
            raise
        await self._database.insert(RUNS, replace(run, ended_at=self._clock(), result=msgspec.to_builtins(result)))
        return result
