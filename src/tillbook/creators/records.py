"""What is stored about creators: what they offer, what they earn and what they are paid."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.core.credit.records import Draw
from tillbook.db.table import Table, sums_of_amounts
from tillbook.pricing.payees import Payee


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


class Accrual(Struct, frozen=True, kw_only=True):
    """An entry in the journal of earnings, signed from the owner's side."""

    id: str
    account: str
    """Whose command wrote it: the customer's or, for a payout, the owner's."""
    owner: str
    kind: Literal["charge", "chargeback", "payout"]
    amount: int
    house: str
    about: str
    """The id of the charge, the payment or the payout."""
    listing: str | None = None
    grant: int | None = None
    """The customer's purchased credit that it comes from."""
    matures_at: datetime
    booked_at: datetime


class GrantEarnings(Struct, frozen=True):
    """The sums of one owner's accruals from one grant."""

    account: str
    grant: int
    owner: str
    earned: int
    charged_back: int


class MatureEarnings(Struct, frozen=True):
    """The sum of an owner's mature accruals."""

    account: str
    amount: int


class GenerationEarnings(Struct, frozen=True):
    """The sums of an owner's accruals from one generation of credit. Credit that was bought is generation 0."""

    account: str
    generation: int
    earned: int
    charged_back: int
    ever_charged_back: int
    """Without what was given back."""
    cash: int
    """What was paid out other than into credit. It counts under generation 0."""


class EarnedCredit(Struct, frozen=True, kw_only=True):
    """The credit of one payout. It is clawed back as a payment's is, when the earnings behind it are reversed."""

    id: str
    """That of the entry that made it."""
    account: str
    grant: int
    amount: int
    generation: int
    """Higher than that of any credit that its owner had earned from, or taken, before."""
    cash_before: int
    """What its owner had been paid in cash."""
    was_reversed: bool = False
    """Some of it has been clawed back. This stays set until all is restored and every reversal has been passed on.

    If it ended sooner, a circle of owners could take and restore the credit for ever.
    """
    clawed_back: int = 0
    taken: tuple[Draw, ...] = ()
    owed: int = 0

    @property
    def shortfall(self) -> int:
        return self.owed + sum(draw.amount for draw in self.taken if draw.grant != self.grant)


AT_REST = "at rest"
"""The id of a setback that is stored only when no other is left to book."""


class Setback(Struct, frozen=True):
    """Word to an owner's account that a reversal, or the end of one, has changed their earnings."""

    account: str
    id: str
    is_booked: bool = False


class SetbackBacklog(Struct, frozen=True):
    """Stands for all setbacks that are not booked, of owners who have taken earnings as credit."""

    id: str


class Earnings(Struct, frozen=True):
    account: str
    available: int
    """Mature, and not paid out. Reversals can take it below zero: a chargeback counts at once, even before maturity."""
    maturing: int
    paid_out: int
    """With the payouts that are under way, and without credit that was taken back."""


class OnboardingLink(Struct, frozen=True):
    url: str
    asks_for: Literal["bank account", "tax form"] | None = None
    """`None` if Routable does not say, as in a first invitation, which asks for both."""


class Payout(Struct, frozen=True, kw_only=True):
    id: str
    account: str
    method: Literal["routable", "manual", "credit"]
    amount: int
    state: Literal["pending", "paid", "stalled", "canceled"]
    payee: str | None = None
    """The owner's id at the rail."""
    reference: str | None = None
    """The transfer's id at the rail or the bank."""
    failure: str | None = None
    actor: str | None = None
    created_at: datetime
    sent_at: datetime | None = None
    """When the latest attempt to send it began."""
    checked_at: datetime | None = None
    replayed: bool = False

    @property
    def taken(self) -> int:
        """Of the owner's earnings."""
        return 0 if self.state == "canceled" else self.amount


LISTINGS = Table(
    "listings",
    Listing,
    key="id",
    changing="owner markup_bps share_bps hosted active",
    is_shared=True,
    missing="There is no app or listed model {!r}.",
)
LISTED_MODELS = LISTINGS.where("t.kind = k0 and t.kind = 'model'", "text")
"""Its key: "model"."""

ACCRUALS = Table("accruals", Accrual, key="id")

GRANT_EARNINGS = Table("accruals", GrantEarnings, key="account grant owner")
EARNINGS_FROM_GRANT = GRANT_EARNINGS.where(
    't.account = k0 and t."grant" = k1 group by t.account, t."grant", t.owner',
    "text",
    "bigint",
    sums='account, "grant", owner, ' + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'"),
)
"""Its key: account, number."""

MATURE_EARNINGS = Table("accruals", MatureEarnings, key="account amount", loaded_by="account")
MATURE_EARNINGS_AT = MATURE_EARNINGS.where(
    "t.owner = k0 and t.matures_at <= k1 group by t.owner",
    "text",
    "timestamptz",
    sums="owner, cast(sum(amount) as bigint)",
)
"""Its key: owner, now."""

GENERATION_EARNINGS = Table("accruals_by_generation", GenerationEarnings, key="account generation")
EARNINGS_BY_GENERATION = GENERATION_EARNINGS.where(
    "t.owner = k0 group by t.owner, t.generation",
    "text",
    sums=(
        "owner, generation, "
        + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'", "kind = 'chargeback' and amount < 0")
        + ", -"
        + sums_of_amounts("kind = 'payout' and house <> 'earnings'")
    ),
)
"""Its key: owner."""

EARNED_CREDITS = Table(
    "earned_credits", EarnedCredit, key="account grant", changing="was_reversed clawed_back taken owed"
)
ALL_EARNED_CREDITS = EARNED_CREDITS.where("t.account = k0", "text")
"""Its key: account."""
REVERSED_CREDITS = EARNED_CREDITS.where("t.account = k0 and t.was_reversed", "text")
"""Its key: account."""

SETBACKS = Table("setbacks", Setback, key="account id", changing="is_booked", loaded_by="account id")
UNBOOKED_SETBACKS = SETBACKS.where("t.account = k0 and not t.is_booked", "text")
"""Its key: owner."""

SETBACK_BACKLOG = Table("setbacks", SetbackBacklog, key="id", is_shared=True)
ANY_SETBACK = SETBACK_BACKLOG.where(
    "not t.is_booked and (select has_earned_credit from accounts where accounts.id = t.account) group by k0",
    "text",
    sums="k0",
)
"""Its key: the account that asks."""

PAYOUTS = Table(
    "payouts",
    Payout,
    key="id",
    changing="state reference failure sent_at checked_at",
    missing="There is no payout {!r}.",
)
MANUAL_PAYOUT = PAYOUTS.where("t.account = k0 and t.reference = k1", "text", "text")
"""Its key: account, reference."""
