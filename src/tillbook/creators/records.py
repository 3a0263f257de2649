"""What is stored about creators: what they offer, what they earn and what they are paid."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.core.credit.records import Draw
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
