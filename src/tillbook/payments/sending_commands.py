"""Commands about money that is on its way out, and what a rail says when it is asked whether it went."""

from datetime import datetime, timedelta

from msgspec import Struct

from tillbook.creators.records import Payout
from tillbook.engine.commands import Command
from tillbook.errors import InvalidRequest

IN_FLIGHT = timedelta(hours=1)
"""For this long after an attempt, a rail that shows nothing may still be working on it."""


class Finding(Struct, frozen=True):
    asked_at: datetime
    has_it: bool | None
    """`None` if the rail could not say, for this `cause`."""
    cause: str = ""


class SendPayout(Command[Payout | None], kw_only=True, tag="send_payout"):
    """Routable had none at `looked_at`. Answers with the payout only if it may be sent now."""

    id: str
    looked_at: datetime
    last_sent_at: datetime | None
    """As it was before the look, which says nothing of an attempt that began later."""


class SendRefund(Command[bool], kw_only=True, tag="send_refund"):
    """Answers whether it may be sent now."""

    id: str
    grant: int


def may_be_in_flight(attempted_at: datetime | None, looked_at: datetime) -> bool:
    return attempted_at is not None and looked_at < attempted_at + IN_FLIGHT


def check_has_landed(rail: str, attempted_at: datetime, finding: Finding) -> None:
    if may_be_in_flight(attempted_at, finding.asked_at):
        until = attempted_at + IN_FLIGHT + timedelta(minutes=1)
        raise InvalidRequest(
            f"{rail} shows nothing yet, but may still be working on the last attempt. "
            f"Try again from {until:%Y-%m-%d %H:%M} UTC."
        )
