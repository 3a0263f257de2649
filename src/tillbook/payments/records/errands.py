"""What a rail says when it is asked whether money went out."""

from datetime import datetime, timedelta

from msgspec import Struct

IN_FLIGHT = timedelta(hours=1)
"""For this long after an attempt, a rail that shows nothing may still be working on it."""


class RailAnswer(Struct, frozen=True):
    asked_at: datetime
    has_it: bool | None
    """`None` if the rail could not say, for this `cause`."""
    cause: str = ""
