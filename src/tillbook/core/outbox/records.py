"""A row of the outbox: something that must happen after a commit, stored by that commit."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.calls.records.calls import Charge
from tillbook.db.records import Bookkeeping
from tillbook.db.table import KEEP_THE_FIRST, Table

EventType = Literal[
    "budget.threshold",
    "budget.refusing",
    "balance.low",
    "balance.debt",
    "review.opened",
    "outbox.dead",
    "payment.received",
    "payment.failed",
    "payment.reversed",
    "plan.changed",
    "subscription.started",
    "subscription.renewed",
    "subscription.changed",
    "subscription.past_due",
    "subscription.ended",
    "invoice.issued",
    "invoice.paid",
    "invoice.overdue",
    "invoice.closed",
    "invoice.failed",
    "refill.paused",
    "refill.stopped",
    "payout.changed",
    "prices.changed",
    "provider.refusing",
    "audit.failed",
    "run.failed",
    "clock.wrong",
    "disk.full",
    "ledger.restored",
]

SETTLES = "settles"
"""The destination of a settle that waits to be booked."""

EVENTS = "events"
"""The destination of an event that has yet to be copied to each webhook and mailbox that wants it."""


class Message(Struct, frozen=True, kw_only=True):
    id: str
    account: str
    """The account is empty if the row concerns the whole service."""
    destination: str
    body: dict[str, Any]
    charge: Charge | None = None
    """The call of a stored settle, as it was priced when the settle was accepted."""
    state: Literal["pending", "dead", "done"] = "pending"
    attempts: int = 0
    """The number of attempts that failed for a reason other than an outage."""
    error: str | None = None
    lease: Bookkeeping[str | None] = None
    """The token of the worker that has claimed the row until `due_at`. Only that worker can report the outcome."""
    review_id: str | None = None
    created_at: datetime
    due_at: datetime
    replayed: bool = False

    def pending_charge(self) -> Charge:
        assert self.charge
        return replace(self.charge, status="pending")


OUTBOX = Table(
    "outbox",
    Message,
    key="id",
    changing="state attempts error lease review_id due_at",
    on_conflict=KEEP_THE_FIRST,
    missing="The outbox has no row {!r}.",
)

_PREFIX, _REFILLS, _SUBSCRIPTIONS = "rail-", "-refills", "-subscriptions"


def rail_destination(rail: str) -> str:
    return _PREFIX + rail


def subscriptions_destination(rail: str) -> str:
    return _PREFIX + rail + _SUBSCRIPTIONS


def rail_of(row: Message) -> str | None:
    """Return the rail of an errand. A row that only has a subscription read again is none, and may be dropped."""
    to = row.destination
    is_errand = to.startswith(_PREFIX) and not to.endswith(_SUBSCRIPTIONS)
    return to.removeprefix(_PREFIX).removesuffix(_REFILLS) if is_errand else None
