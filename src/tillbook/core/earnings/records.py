"""What is stored about earnings: their journal and its sums, credit that was taken from them, and former terms."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.core.credit.records import Draw
from tillbook.db.records import EPOCH
from tillbook.db.table import Table, sums_of_amounts
from tillbook.pricing.payees import Payee


class FormerTerms(Struct, frozen=True, kw_only=True):
    id: str
    subject: str
    """The account or the listing, as `account_subject` and `listing_subject` name it, or `ALL_PLANS`."""
    ended_at: datetime
    markups: dict[str, int] | None = None
    """An account's own markups, or each plan's markup by the plan's id."""
    plan: str | None = None
    """The plan that the account was on."""
    payee: Payee | None = None
    """The listing's terms, or `None` for the time before the listing was made or after it was ended."""


ALL_PLANS = "plans"


def account_subject(id: str) -> str:
    return f"account:{id}"


def listing_subject(id: str) -> str:
    return f"listing:{id}"


FORMER_TERMS = Table("former_terms", FormerTerms, key="id", is_shared=True)
FORMER_MODEL_TERMS = FORMER_TERMS.where(
    "t.ended_at > k0 and t.subject in (select 'listing:' || id from listings where kind = 'model')", "timestamptz"
)
"""Find the terms of all listed models that ended after a time."""
FORMER_TERMS_OF = FORMER_TERMS.where(
    """t.subject = k0 and t.ended_at >= k1 and t.ended_at <= coalesce(
            (select min(ended_at) from former_terms where subject = k0 and ended_at > k2), k2)""",
    "text",
    "timestamptz",
    "timestamptz",
)
"""Find the terms that stood during a stretch of time, by subject, start and stop."""


class Accrual(Struct, frozen=True, kw_only=True):
    """An entry in the journal of earnings, signed from the owner's side."""

    id: str
    account: str
    """The account whose command wrote the accrual: the customer's or, for a payout, the owner's."""
    owner: str
    kind: Literal["charge", "chargeback", "payout"]
    amount: int
    house: str
    about: str
    """The id of the charge, the payment or the payout."""
    listing: str | None = None
    grant: int | None = None
    """The customer's purchased credit that the accrual comes from."""
    matures_at: datetime = EPOCH
    """A payout or a chargeback is mature from the start, so a process with a slow clock counts it too."""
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
    """The sum of all chargebacks, including those that were later given back."""
    cash: int
    """The sum of payouts in cash, which counts under generation 0."""


class EarnedCredit(Struct, frozen=True, kw_only=True):
    """The credit of one payout. It is clawed back as a payment's is, when the earnings behind it are reversed."""

    id: str
    """The id of the entry that granted this credit."""
    account: str
    grant: int
    amount: int
    generation: int
    """The generation is higher than that of any credit that the owner had earned from, or taken, before."""
    cash_before: int
    """The cash that the owner had been paid before this payout."""
    was_reversed: bool = False
    """Some credit was clawed back. The flag stays set until all is restored and every reversal has been passed on.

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
    """A note to an owner's account that a reversal, or the end of one, has changed their earnings.

    A refund or dispute is booked on the customer's account, and a command changes only one account. So the command
    leaves a setback, and the owner's next batch books it by adjusting the credit that the owner took from earnings.
    """

    account: str
    id: str
    is_booked: bool = False


class SetbackBacklog(Struct, frozen=True):
    """A sign that some owner who has taken earnings as credit has a setback that is not booked yet."""

    id: str


ACCRUALS = Table("accruals", Accrual, key="id")

EARNINGS_FROM_GRANT = Table("accruals", GrantEarnings, key="account grant owner").where(
    't.account = k0 and t."grant" = k1 group by t.account, t."grant", t.owner',
    "text",
    "bigint",
    sums='account, "grant", owner, ' + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'"),
)
"""Find the sums of each owner, by the customer's account and the grant's number."""

MATURE_EARNINGS_AT = Table("accruals", MatureEarnings, key="account amount", loaded_by="account").where(
    "t.owner = k0 and t.matures_at <= k1 group by t.owner",
    "text",
    "timestamptz",
    sums="owner, cast(sum(amount) as bigint)",
)
"""Find the sum that is mature, by owner and time."""

EARNINGS_BY_GENERATION = Table("accruals_by_generation", GenerationEarnings, key="account generation").where(
    "t.owner = k0 group by t.owner, t.generation",
    "text",
    sums=(
        "owner, generation, "
        + sums_of_amounts("kind = 'charge'", "kind = 'chargeback'", "kind = 'chargeback' and amount < 0")
        + ", -"
        + sums_of_amounts("kind = 'payout' and house <> 'earnings'")
    ),
)
"""Find the sums of each generation, by owner."""

EARNED_CREDITS = Table(
    "earned_credits", EarnedCredit, key="account grant", changing="was_reversed clawed_back taken owed"
)
ALL_EARNED_CREDITS = EARNED_CREDITS.where("t.account = k0", "text")
REVERSED_CREDITS = EARNED_CREDITS.where("t.account = k0 and t.was_reversed", "text")

SETBACKS = Table("setbacks", Setback, key="account id", changing="is_booked", loaded_by="account id")
UNBOOKED_SETBACKS = SETBACKS.where("t.account = k0 and not t.is_booked", "text")

ANY_SETBACK = Table("setbacks", SetbackBacklog, key="id", is_shared=True).where(
    "not t.is_booked and (select has_earned_credit from accounts where accounts.id = t.account) group by k0",
    "text",
    sums="k0",
)
"""Find out whether there is a backlog. The key is the account that asks."""
