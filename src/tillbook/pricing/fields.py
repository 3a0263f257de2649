"""The types of what callers send. Each states its limit once, for validation and for the error message."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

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
