"""Revoking again the keys that a restore has brought back."""

from tillbook.access.operations.keys import RevokeKey
from tillbook.access.records.keys import StoredKey
from tillbook.access.revocations import RevokedList
from tillbook.db.records import TILLBOOK
from tillbook.engine.queue import Engine
from tillbook.payments.restores.queries import RestoreQueries

_AT_ONCE = 500


class Revocations:
    def __init__(self, revoked: RevokedList, store: RestoreQueries, engine: Engine) -> None:
        self._revoked, self._store, self._engine = revoked, store, engine

    async def were_undone(self) -> list[StoredKey]:
        """The keys that work again. A backup that has one revocation has the earlier ones, so the search ends there."""
        ids = await self._revoked.ids()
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
