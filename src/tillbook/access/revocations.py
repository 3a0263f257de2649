"""The ids of revoked keys, kept in a file outside the database so that a restore does not bring them back."""

import asyncio
import logging
import os
from pathlib import Path

from tillbook.access.records.keys import StoredKey
from tillbook.core.admin_commands import RevokeKey
from tillbook.db.records import TILLBOOK
from tillbook.engine.queue import Engine
from tillbook.payments.restores.watch import RestoreWatch

_AT_ONCE = 500

log = logging.getLogger("tillbook")


class Revocations:
    def __init__(self, file: Path | None, store: RestoreWatch, engine: Engine) -> None:
        self._file, self._store, self._engine = file, store, engine

    async def keep(self, id: str) -> None:
        """The key is revoked already, so a failure here does not fail the command."""
        try:
            await asyncio.to_thread(self._append, id)
        except OSError as error:
            log.warning("A restore would undo the revocation of %s: %s", id, error)

    async def were_undone(self) -> list[StoredKey]:
        """The keys that work again. A backup that has one revocation has the earlier ones, so the search ends there."""
        ids = await asyncio.to_thread(self._read)
        undone: list[StoredKey] = []
        for end in range(len(ids), 0, -_AT_ONCE):
            keys = await self._store.keys_among(ids[max(0, end - _AT_ONCE) : end])
            undone[:0] = [key for key in keys if not key.revoked_at]
            if any(key.revoked_at for key in keys):
                break
        return undone

    async def repeat(self, keys: list[StoredKey]) -> None:
        """The oldest first, so that what a crash leaves undone is still found."""
        for key in keys:
            await self._engine.submit(RevokeKey(account=key.account, id=key.id, actor=TILLBOOK))

    def _append(self, id: str) -> None:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="ascii") as file:
                file.write(f"\n{id}")
                file.flush()
                os.fsync(file.fileno())

    def _read(self) -> list[str]:
        try:
            return self._file.read_text("ascii", "ignore").split() if self._file else []
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            log.warning("The list of revoked keys cannot be read: %s", error)
            return []
