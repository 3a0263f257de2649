"""What a listing or an account's markups were before they changed. A hold that is gone is checked against these."""

from datetime import datetime

from msgspec import Struct

from tillbook.db.table import Table
from tillbook.pricing.payees import Payee


class FormerTerms(Struct, frozen=True, kw_only=True):
    id: str
    subject: str
    """The account or the listing, as `account_subject` and `listing_subject` name it."""
    ended_at: datetime
    markups: dict[str, int] | None = None
    payee: Payee | None = None
    """It is `None` for the time before a listing was made, or after it was ended."""


def account_subject(id: str) -> str:
    return f"account:{id}"


def listing_subject(id: str) -> str:
    return f"listing:{id}"


FORMER_TERMS = Table("former_terms", FormerTerms, key="id", is_shared=True)
FORMER_MODEL_TERMS = FORMER_TERMS.where(
    "t.ended_at > k0 and t.subject in (select 'listing:' || id from listings where kind = 'model')", "timestamptz"
)
"""Its key: start."""
FORMER_TERMS_OF = FORMER_TERMS.where(
    """t.subject = k0 and t.ended_at >= k1 and t.ended_at <= coalesce(
            (select min(ended_at) from former_terms where subject = k0 and ended_at > k2), k2)""",
    "text",
    "timestamptz",
    "timestamptz",
)
"""Its key: subject, start, stop."""
