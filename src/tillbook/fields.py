"""The types of what callers send. Each states its limit once, for validation and for the error message."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import MAX_AMOUNT

_MICRO_DOLLARS = 'an integer of micro-dollars, such as usd("1.50"),'
_LIMIT = "and at most $1,000,000,000"

Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} not negative {_LIMIT}")]
PositiveAmount = Annotated[int, Meta(gt=0, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} above zero {_LIMIT}")]
SignedAmount = Annotated[int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} {_LIMIT}")]

Name = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=255,
        pattern=r"^[^\x00-\x1f\x7f-\x9f]*$(?!\n)",
        description="text of 1 to 255 characters, with no control characters",
    ),
]
Moment = Annotated[datetime, Meta(tz=True, description="a datetime with a time zone")]


Url = Annotated[
    str,
    Meta(
        max_length=2000,
        pattern=r"^https?://[!-~]+$(?!\n)",
        description="an http or https address of at most 2,000 characters, with spaces and the like percent-encoded",
    ),
]


LocalLimit = Annotated[int, Meta(ge=0, le=10**15, description="an integer of minor units, such as cents")]


def check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidRequest(
            f"timezone must be an IANA name such as Europe/Paris, not {name!r}.", field="timezone"
        ) from None
