"""Holding a drastic price change for approval."""

from typing import Any

from tillbook.core.reviews.rules import flag
from tillbook.db.records import SERVICE
from tillbook.engine import Command, LoadedAccount
from tillbook.fields import Name
from tillbook.reviews.records import Review, ReviewKind, review_id


class ProposePrice(Command[Review], kw_only=True, tag="propose_price"):
    account: Name = SERVICE
    change_id: str
    model: str
    message: str
    change: dict[str, Any]

    def apply(self, account: LoadedAccount) -> Review:
        terms: dict[str, Any] = {"about": self.model, "proposal": self.change, "version": self.change_id}
        return flag(account, ReviewKind.PRICE_CHANGE, None, self.message, **terms)


def price_review_id(model: str, change_id: str) -> str:
    return review_id(ReviewKind.PRICE_CHANGE, model, change_id)
