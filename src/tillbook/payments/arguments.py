"""The arguments of the commands that buy credit."""

from typing import Annotated

from msgspec import Meta

from tillbook.engine import Command, Result
from tillbook.errors import InvalidRequest
from tillbook.fields import Name, PositiveAmount

LocalAmount = Annotated[int, Meta(gt=0, le=10**15, description="an integer of minor units, such as cents, above zero")]


class Purchase(Command[Result], kw_only=True):
    amount: PositiveAmount | None = None
    local_amount: LocalAmount | None = None
    currency: Name | None = None

    def __post_init__(self) -> None:
        if (self.amount is None) == (self.local_amount is None):
            raise InvalidRequest("Give either amount, in micro-dollars, or local_amount.", field="amount")
        self.currency = self.currency and self.currency.upper()
