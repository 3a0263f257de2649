"""A count of the changes that must not be lost, kept in the database and in a file outside it.

A plain copy of a ledger bears no mark, but once it is put back its count is lower than the file's.
"""

import asyncio
import logging
from datetime import datetime
from pathlib import Path

import msgspec

from tillbook.errors import Unavailable
from tillbook.payments.restores.queries import RestoreQueries

log = logging.getLogger("tillbook")


class ChangeCounter:
    def __init__(self, file: Path | None, store: RestoreQueries) -> None:
        self._file, self._store = file, store

    async def add(self, now: datetime) -> None:
        """Count a change. The database goes first, so the file is never ahead of a ledger that has lost nothing."""
        if self._file:
            try:
                await self._store.add_to_tally()
                await asyncio.to_thread(_write, self._file, msgspec.json.encode((*await self._store.tally(), now)))
            except (OSError, Unavailable) as error:
                log.warning("A restore from a plain copy might go unnoticed: %s", error)

    async def has_gone_back(self, now: datetime) -> bool:
        """Return whether the database's count is below the file's, unless that restore has been noticed already."""
        try:
            content = await asyncio.to_thread(self._file.read_bytes) if self._file else b""
            ledger, count, at = msgspec.json.decode(content, type=tuple[str, int, datetime])
        except (OSError, msgspec.DecodeError):
            return False
        noticed_at = (await self._store.read(now)).noticed_at
        own, stored = await self._store.tally()
        return ledger == own and stored < count and not (noticed_at and noticed_at >= at)


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
