"""An errand is a row of the outbox that sees a top-up, a refund or a payout through at its rail."""

from datetime import timedelta

from tillbook.core.outbox.records import Message
from tillbook.engine.loaded import LoadedAccount

_PREFIX, _REFILLS = "rail-", "-refills"


def destination(rail: str) -> str:
    return _PREFIX + rail


def for_refills(rail: str) -> str:
    """Stands for the rail in a refill's errand. Refills have a queue of their own, so that nothing is ahead of them."""
    return rail + _REFILLS


def row_id(about: str) -> str:
    return f"msg_{about}"


def rail_of(row: Message) -> str | None:
    to = row.destination
    return to.removeprefix(_PREFIX).removesuffix(_REFILLS) if to.startswith(_PREFIX) else None


def start(
    account: LoadedAccount, rail: str, about: str, after: timedelta = timedelta(0), grant: int | None = None
) -> None:
    """A refund's errand names its payment by `grant`."""
    now, body = account.context.now, {"about": about, "grant": grant}
    account.put(
        Message(
            id=row_id(about),
            account=account.id,
            destination=destination(rail),
            body=body,
            created_at=now,
            due_at=now + after,
        )
    )
