"""Reading the rows of the outbox that go to webhooks and by mail."""

from datetime import datetime
from typing import NamedTuple

from tillbook.core.outbox.records import OUTBOX, Message
from tillbook.engine import Queries

# This is spelled as the index's condition is.
_IS_DELIVERY = "(destination > 'webhook' or destination = 'mail')"
_IS_FAILING = "state <> 'done' and (state = 'dead' or error is not null)"
_WAS_DROPPED = "(review_id is not null or error is not null)"

_IN_STATE = {
    "": "true",
    "undelivered": "state <> 'done'",
    "failing": _IS_FAILING,
    "dead": "state <> 'done' and state = 'dead'",
    "delivered": f"state = 'done' and not {_WAS_DROPPED}",
    "dropped": f"state = 'done' and {_WAS_DROPPED}",
}


def destination_of(receiver: str) -> str:
    return receiver if receiver in ("", "mail") else f"webhook-{receiver}"


class Receiver(NamedTuple):
    destination: str
    undelivered: int
    failing: int
    error: str | None

    @property
    def name(self) -> str:
        return self.destination.removeprefix("webhook-")


class DeliveryQueries(Queries):
    async def deliveries(
        self, state: str, destination: str, before: tuple[datetime, str] | None, limit: int
    ) -> list[Message]:
        """Return the latest first. An empty `destination` stands for all."""
        earlier = "and created_at <= $2 and (created_at, id) < ($2, $3)" if before else ""
        clause = f"where {_IS_DELIVERY} and {_IN_STATE[state]} and $1 in ('', destination) {earlier}"
        order = f"order by created_at desc, id desc limit {limit}"
        return await self._database.select(OUTBOX, f"{clause} {order}", destination, *before or ())

    async def failing_receivers(self) -> list[Receiver]:
        sql = f"""select destination, count(*), count(*) filter (where {_IS_FAILING}), max(error) from outbox
                  where {_IS_DELIVERY} and state <> 'done' group by 1 order by 1"""
        return [receiver for row in await self._database.rows(sql) if (receiver := Receiver(*row)).failing]

    async def make_due(self, destination: str, now: datetime) -> int:
        """Start the pending rows' tries afresh, apart from those that a worker is sending."""
        sql = f"""update outbox set due_at = $2, attempts = 0
                  where {_IS_DELIVERY} and $1 in ('', destination) and state = 'pending' and lease is null"""
        return await self._database.execute(sql, destination, now)
