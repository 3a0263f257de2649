"""Starting errands, and deciding when their money may still be moving. `records/errands.py` defines the word."""

from datetime import datetime, timedelta

from tillbook.core.outbox.records import _REFILLS, Message, rail_destination
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.payments.records.errands import IN_FLIGHT, OwnRefund, RailAnswer, Subject
from tillbook.payments.records.payments import TopUp


def for_refills(rail: str) -> str:
    """Return the queue for a rail's refills. They have their own, so that no other errand is ahead of them."""
    return rail + _REFILLS


def row_id(about: str) -> str:
    return f"msg_{about}"


def start(
    account: LoadedAccount, rail: str, about: str, after: timedelta = timedelta(0), grant: int | None = None
) -> None:
    """Store an errand for the subject whose id is `about`. A refund's errand names its payment by `grant`."""
    now, body = account.context.now, {"about": about, "grant": grant}
    account.put(
        Message(
            id=row_id(about),
            account=account.id,
            destination=rail_destination(rail),
            body=body,
            created_at=now,
            due_at=now + after,
        )
    )


def may_move_money(subject: Subject) -> bool:
    """Return whether giving up needs the rail's word. A checkout does not, since a late payment still credits."""
    if isinstance(subject, TopUp):
        return subject.kind == "refill" and not subject.is_finished
    if isinstance(subject, OwnRefund):
        return subject.refund.state == "requested"
    return subject.state in ("pending", "stalled")


def may_be_in_flight(attempted_at: datetime | None, looked_at: datetime) -> bool:
    return attempted_at is not None and looked_at < attempted_at + IN_FLIGHT


def check_has_landed(rail: str, attempted_at: datetime, finding: RailAnswer) -> None:
    if may_be_in_flight(attempted_at, finding.asked_at):
        until = attempted_at + IN_FLIGHT + timedelta(minutes=1)
        raise InvalidRequest(
            f"{rail} shows nothing yet, but may still be working on the last attempt. "
            f"Try again from {until:%Y-%m-%d %H:%M} UTC."
        )
