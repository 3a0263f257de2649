"""What creators offer, and what they are paid. The journal of their earnings is in `core/earnings`."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table
from tillbook.pricing.payees import Payee

Method = Literal["routable", "manual", "credit"]
PayoutState = Literal["pending", "paid", "stalled", "canceled"]


class Listing(Struct, frozen=True, kw_only=True):
    """An app or a model, and what its owner gets of each call."""

    id: str
    kind: Literal["app", "model"]
    owner: str
    markup_bps: int
    share_bps: int
    hosted: bool = False
    active: bool = True
    replayed: bool = False

    def as_payee(self) -> Payee:
        return Payee(self.kind, self.id, self.owner, self.markup_bps, self.share_bps, self.hosted)


class Earnings(Struct, frozen=True):
    account: str
    available: int
    """The mature earnings that are not paid out. A chargeback counts at once, and can take this below zero."""
    maturing: int
    paid_out: int
    """The sum of payouts, including those under way and excluding credit that was taken back."""


class OnboardingLink(Struct, frozen=True):
    url: str
    asks_for: Literal["bank account", "tax form"] | None = None
    """The subject of the link, or `None` if Routable does not say. A first invitation asks for both."""


class Payout(Struct, frozen=True, kw_only=True):
    id: str
    account: str
    method: Method
    amount: int
    state: PayoutState
    payee: str | None = None
    """The owner's id at the rail."""
    reference: str | None = None
    """The transfer's id at the rail or the bank."""
    failure: str | None = None
    actor: str | None = None
    created_at: datetime
    sent_at: Bookkeeping[datetime | None] = None
    """The time at which the latest attempt to send the payout began."""
    checked_at: Bookkeeping[datetime | None] = None
    replayed: bool = False

    @property
    def taken(self) -> int:
        """Return how much of the owner's earnings the payout takes."""
        return 0 if self.state == "canceled" else self.amount


LISTINGS = Table(
    "listings",
    Listing,
    key="id",
    changing="owner markup_bps share_bps hosted active",
    is_shared=True,
    cache="compared",
    missing="There is no app or listed model {!r}.",
)
LISTED_MODELS = LISTINGS.where("t.kind = k0 and t.kind = 'model'", "text")
"""Find all listed models. The key is always "model"."""

PAYOUTS = Table(
    "payouts",
    Payout,
    key="id",
    changing="state reference failure sent_at checked_at",
    missing="There is no payout {!r}.",
)
MANUAL_PAYOUT = PAYOUTS.where("t.account = k0 and t.reference = k1", "text", "text")
"""Find a payout by its account and its transfer's reference."""
