"""The ids of revoked keys, kept in a file outside the database so that a restore does not bring them back."""

import asyncio
import logging
import os
from pathlib import Path

log = logging.getLogger("tillbook")


class RevokedList:
    def __init__(self, file: Path | None) -> None:
        self.file = file

    async def ids(self) -> list[str]:
        return await asyncio.to_thread(self._read)

    async def keep(self, id: str) -> None:
        """Add an id to the file. A failure is only logged, because the key is revoked already."""
        try:
            await asyncio.to_thread(self._append, id)
        except OSError as error:
            log.warning("A restore would undo the revocation of %s: %s", id, error)

    def _append(self, id: str) -> None:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with self.file.open("a", encoding="ascii") as file:
                file.write(f"\n{id}")
                file.flush()
                os.fsync(file.fileno())

    def _read(self) -> list[str]:
        try:
            return self.file.read_text("ascii", "ignore").split() if self.file else []
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            log.warning("The list of revoked keys cannot be read: %s", error)
            return []
