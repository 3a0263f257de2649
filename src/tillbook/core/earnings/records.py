"""What a listing or an account's markups were before they changed. A hold that is gone is checked against these."""

from datetime import datetime

from msgspec import Struct

from tillbook.pricing.payees import Payee


class FormerTerms(Struct, frozen=True, kw_only=True):
    id: str
    subject: str
    """The account or the listing, as `of_account` and `of_listing` name it."""
    ended_at: datetime
    markups: dict[str, int] | None = None
    payee: Payee | None = None
    """It is `None` for the time before a listing was made, or after it was ended."""


def of_account(id: str) -> str:
    return f"account:{id}"


def of_listing(id: str) -> str:
    return f"listing:{id}"
