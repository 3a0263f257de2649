"""What becomes of an outbox row that failed: a longer wait each time, and in the end a person."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from tillbook.core.outbox.operations import GiveUp
from tillbook.core.outbox.queries import Outbox
from tillbook.core.outbox.records import Message
from tillbook.engine import Engine

WAITS = [timedelta(seconds=5 * 4**failures) for failures in range(7)]
"""The waits grow from 5 seconds to nearly 6 hours. A row is dead after one more failure than there are waits."""

EVENT_WAITS = [
    timedelta(seconds=5),
    *(timedelta(minutes=minutes) for minutes in (5, 30)),
    *(timedelta(hours=hours) for hours in (2, 5, 10, 14, 20, 24)),
]
"""The waits of Standard Webhooks. They add up to three days, so that an event outlasts a weekend."""

log = logging.getLogger("tillbook")


async def fail(
    engine: Engine, outbox: Outbox, row: Message, error: str, now: datetime, waits: Sequence[timedelta] = WAITS
) -> None:
    log.warning("Attempt %d at %s failed: %s", row.attempts + 1, row.id, error)
    if row.attempts < len(waits):
        await outbox.postpone(row, now + waits[row.attempts], row.attempts + 1, error)
    else:
        await engine.submit(GiveUp(account=row.account, id=row.id, lease=row.lease, error=error))
