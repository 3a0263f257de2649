"""An account: its stored row, and what callers see of it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, PAR, USD


class Allowance(Struct, frozen=True, kw_only=True):
    account: str
    amount: int
    rollover_cap: int
    timezone: str
    period_start: datetime
    renews_at: datetime
    rolled_over: int = 0
    """Credit carried into the current month."""
    replayed: bool = False


class Card(Struct, frozen=True, kw_only=True):
    """A saved card. Its number stays with the rail."""

    rail: str
    customer: str
    method: str
    description: str
    top_up: str
    """The one that saved it."""
    fingerprint: Bookkeeping[str | None] = None
    """The rail's mark for the card's number, which stays the same when the card is saved again."""

    def is_the_same_as(self, other: "Card") -> bool:
        if self.fingerprint and other.fingerprint:
            return self.fingerprint == other.fingerprint
        return self.description == other.description


Retry = Literal["later", "when_saved_again", "never"]


class Advice(Struct, frozen=True):
    """What a rail says about trying a declined card again."""

    retry: Retry = "later"
    wait_hours: int = 0


class Decline(Struct, frozen=True, kw_only=True):
    card: Card
    at: datetime
    until: datetime
    """The card rests until then."""
    retry: Retry
    is_forgiven: bool = False
    """The card has paid since."""


class Charged(Struct, frozen=True):
    """A sum of charges in one currency, and what they were worth in micro-dollars."""

    amount: int = 0
    local_amount: int = 0


class AutoRefill(Struct, frozen=True, kw_only=True):
    account: str
    enabled: bool = True
    threshold: int
    amount: int
    monthly_cap: int
    """The most that the card is charged in a month of UTC, fees included."""
    currency: str | None = None
    """If set, the terms are the next three, in its minor units. Those above are then their worth when they were set."""
    local_threshold: int | None = None
    local_amount: int | None = None
    local_monthly_cap: int | None = None
    operators_cap: int | None = None
    """The monthly cap that the operator set, which the customer cannot go above."""
    operators_currency: str | None = None
    """Set, with the next, if the operator gave local amounts."""
    local_operators_cap: int | None = None
    month: str | None = None
    spent: int = 0
    """What refills have bought in that month, with the one under way."""
    fees: int = 0
    charged: dict[str, Charged] = {}
    """The two together, by the currency of the charges."""
    attempt: str | None = None
    """The top-up under way."""
    attempt_sent_at: Bookkeeping[datetime | None] = None
    """The last time that the attempt was cleared to charge the card."""
    declines: int = 0
    """Those of the saved card, in a row."""
    declined: Bookkeeping[tuple[Decline, ...]] = ()
    """Those of all cards that still limit attempts, oldest first."""
    paused_until: datetime | None = None
    paid_at: datetime | None = None
    """When the last refill was paid."""
    half_used_at: Bookkeeping[int] = 0
    """The available credit at which half of the last refill is used."""
    paced_until: Bookkeeping[datetime | None] = None
    """Each paid refill moves this on, and none starts while it is far ahead."""
    replayed: bool = False


class Display(Struct, frozen=True):
    """What an account reads its amounts in, if not dollars."""

    currency: str
    credit_value: int | None = None
    """Set if `currency` is the name of credits."""
    carried: int = DOLLAR * PAR // 2
    """A fraction of a minor unit. It starts at a half, so that totals are rounded to the nearest."""

    @property
    def own_rate(self) -> int | None:
        return self.credit_value and DOLLAR * PAR // self.credit_value

    @property
    def decimals(self) -> int:
        return DECIMALS.get(self.currency, 0)


class Account(Struct, frozen=True, kw_only=True):
    id: str
    credit_limit: int | Literal["unlimited"]
    paused: bool
    allowance: Allowance | None
    low_balance: int | None
    """A balance that falls below this is announced."""
    currency: str
    credit_value: int | None
    """Set if `currency` is the name of credits: what one is worth."""
    card: Card | None
    auto_refill: AutoRefill | None
    payee: str | None
    """Its id at Routable."""
    markups: dict[str, int]
    """Its own, in basis points, by a model's name, `provider/*` or `*`."""
    created_at: datetime
    replayed: bool = False


class Balance(Struct, frozen=True, kw_only=True):
    account: str
    balance: int
    held: int
    available: int | None
    """Balance plus credit limit, less open holds. `None` on an unlimited account."""
    debt: int
    recovery_debt: int
    """Owed for reversed payments. While there is any, new calls are refused."""
    credit_limit: int | Literal["unlimited"]
    paused: bool
    currency: str | None = None
    """Set, with the balance in its minor units at the latest rate, if the account does not read in dollars."""
    local_balance: int | None = None
    local_available: int | None = None
    leased: int = 0
    """The part of `held` that leases have. It is given back when a call needs it."""


class AccountState(Struct, kw_only=True):
    """An account's row: the one record that is locked, and the one that rules change in place."""

    id: str
    credit_limit: int | None
    """`None` is unlimited."""
    paused: bool = False
    allowance: Allowance | None = None
    low_balance: int | None = None
    display: Display | None = None
    card: Card | None = None
    auto_refill: AutoRefill | None = None
    payee: str | None = None
    markups: dict[str, int] | None = None
    budgeted: bool = False
    """It has had a budget. Other accounts are spared the look-up."""
    has_ceilings: bool = False
    """It may have an open hold with a ceiling. Other accounts are spared the look-up."""
    has_earned_credit: bool = False
    """It has taken earnings as credit. Other accounts are spared the look-ups."""
    created_at: datetime
    balance: int = 0
    held: int = 0
    leased: int = 0
    """The part of `held` that leases have and no call has been billed or held from."""
    sequence: int = 0
    debt: int = 0
    borrowed: int = 0
    repaid: int = 0
    recovery_debt: int = 0
    booked_at: datetime | None = None
    """No new entry is booked before this, which is the time of the latest entry that had a trusted clock."""
    refill_due_at: datetime | None = None
    due_at: datetime | None = None
    """No hold, grant or allowance runs out before this."""
    waiting: bool = False
    """Expired credit is still part of the balance."""

    @property
    def available(self) -> int | None:
        return None if self.credit_limit is None else self.balance + self.credit_limit - self.held

    @property
    def currency(self) -> str:
        return self.display.currency if self.display else USD

    def is_due(self, now: datetime) -> bool:
        return self.due_at is not None and self.due_at <= now

    def as_account(self) -> Account:
        return Account(
            id=self.id,
            credit_limit="unlimited" if self.credit_limit is None else self.credit_limit,
            paused=self.paused,
            allowance=self.allowance,
            low_balance=self.low_balance,
            currency=self.currency,
            credit_value=self.display.credit_value if self.display else None,
            card=self.card,
            auto_refill=self.auto_refill,
            payee=self.payee,
            markups=dict(self.markups or {}),
            created_at=self.created_at,
        )

    def as_balance(self) -> Balance:
        return Balance(
            account=self.id,
            balance=self.balance,
            held=self.held,
            leased=self.leased,
            available=self.available,
            debt=self.debt,
            recovery_debt=self.recovery_debt,
            credit_limit="unlimited" if self.credit_limit is None else self.credit_limit,
            paused=self.paused,
        )


ACCOUNTS = Table(
    "accounts",
    AccountState,
    key="id",
    changing="credit_limit paused allowance low_balance display card auto_refill payee markups budgeted "
    "balance held sequence debt borrowed repaid recovery_debt refill_due_at due_at waiting has_ceilings leased "
    "booked_at has_earned_credit",
    missing="There is no account {!r}; create it first.",
)
