"""The time zone in which a ledger's days and months begin.

Most programs open a ledger with no configuration, and any of them may be the one that copies a plan's budgets or sees a
month end. So a configured zone is stored, and a process that was given none follows it.
"""

from contextlib import suppress
from zoneinfo import ZoneInfo

from tillbook.db.database import Database
from tillbook.db.lanes import for_calls
from tillbook.errors import Unavailable

_STORE = "insert into time_zone values (1, $1) on conflict (only_row) do update set name = excluded.name"


class TimeZone:
    """A callable that returns the zone as it was last read, for code that cannot wait for the database."""

    def __init__(self, database: Database, configured: str | None) -> None:
        self._database, self._configured = database, configured
        self._zone = ZoneInfo(configured or "UTC")

    def __call__(self) -> ZoneInfo:
        return self._zone

    async def open(self, *, replaces: bool) -> None:
        """Store the configured zone, or else read the stored one. A ledger that takes no writes still opens."""
        if not self._configured:
            await self.read()
        elif (stored := await self._stored()) != self._configured and (replaces or not stored):
            with suppress(Unavailable):
                await self._database.execute(_STORE, self._configured)

    async def read(self) -> ZoneInfo:
        self._zone = ZoneInfo(self._configured or await self._stored() or "UTC")
        return self._zone

    @for_calls
    async def _stored(self) -> str | None:
        return next((name for (name,) in await self._database.rows("select name from time_zone")), None)
