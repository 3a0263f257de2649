"""An account: its stored row, and what callers see of it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.credit.records import Draw
from tillbook.core.rate_limits.records import Use
from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table
from tillbook.erasure.records import Erasing
from tillbook.invoices.records import Invoicing
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, PAR, USD
from tillbook.plans.records.plans import Plan
from tillbook.pricing.terms import with_plans_markup

CREDITS = "credits"


class Allowance(Struct, frozen=True, kw_only=True):
    account: str
    amount: int
    rollover_cap: int
    timezone: str
    period_start: datetime
    renews_at: datetime
    rolled_over: int = 0
    """The credit that was carried into the current month."""
    replayed: bool = False


class Card(Struct, frozen=True, kw_only=True):
    """A saved card. Its number stays with the rail."""

    rail: str
    customer: str
    method: str
    description: str
    top_up: str
    """The id of the top-up that saved the card."""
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
    """The card is not tried again before this time."""
    retry: Retry
    is_forgiven: bool = False
    """The card has paid since this decline."""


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
    """The most that the card is charged in a calendar month, fees included."""
    currency: str | None = None
    """The currency of the three `local_` terms. The dollar terms then give their worth when they were set."""
    local_threshold: int | None = None
    local_amount: int | None = None
    local_monthly_cap: int | None = None
    operators_cap: int | None = None
    """The monthly cap that the operator set, which the customer cannot go above."""
    operators_currency: str | None = None
    """The currency of `local_operators_cap`, if the operator gave local amounts."""
    local_operators_cap: int | None = None
    month: str | None = None
    spent: int = 0
    """The credit that refills have bought in `month`, including the refill under way."""
    fees: int = 0
    charged: dict[str, Charged] = {}
    """The sum of `spent` and `fees`, by the currency in which the card was charged."""
    attempt: str | None = None
    """The id of the top-up that is under way."""
    attempt_sent_at: Bookkeeping[datetime | None] = None
    """The last time that the attempt was cleared to charge the card."""
    declines: int = 0
    """The number of times in a row that the saved card was declined."""
    declined: Bookkeeping[tuple[Decline, ...]] = ()
    """The declines, of any card, that still limit attempts. The oldest comes first."""
    paused_until: datetime | None = None
    paid_at: datetime | None = None
    """The time at which the last refill was paid."""
    half_used_at: Bookkeeping[int] = 0
    """The available credit at which half of the last refill is used."""
    paced_until: Bookkeeping[datetime | None] = None
    """A time that each paid refill moves on. No refill starts while this time is far ahead."""
    replayed: bool = False


class Display(Struct, frozen=True):
    """The currency or the credits in which an account reads its amounts, if not dollars."""

    currency: str
    credit_value: int | None = None
    """The worth of one credit, if `currency` is the name of credits."""
    carried: int = DOLLAR * PAR // 2
    """The fraction of a minor unit that rounding has left. It starts at a half, so totals round to the nearest."""
    after: int = 0
    """The sequence number of the last entry before credits got this name and worth."""

    @property
    def own_rate(self) -> int | None:
        return self.credit_value and DOLLAR * PAR // self.credit_value

    @property
    def decimals(self) -> int:
        return DECIMALS.get(self.currency, 0)


class Account(Struct, frozen=True, kw_only=True):
    id: str
    name: str | None = None
    email: str | None = None
    metadata: dict[str, Any] | None = None
    credit_limit: int | Literal["unlimited"]
    """The account's own limit. If that is 0, its plan's applies."""
    limit_in_force: int | Literal["unlimited"]
    """The credit limit that applies: the account's own, or its plan's."""
    paused: bool
    plan: str | None = None
    allowance: Allowance | None
    low_balance: int | None
    """An event is sent when the balance falls below this amount."""
    currency: str
    credit_value: int | None
    """The worth of one credit, if `currency` is the name of credits."""
    card: Card | None
    auto_refill: AutoRefill | None
    payee: str | None
    """The account's id at Routable."""
    markups: dict[str, int]
    """The account's own markups in basis points, by a model's name, `provider/*` or `*`."""
    invoicing: Invoicing = Invoicing()
    created_at: datetime
    erased_at: datetime | None = None
    replayed: bool = False


class Balance(Struct, frozen=True, kw_only=True):
    account: str
    balance: int
    held: int
    available: int | None
    """The balance plus the credit limit, less open holds. An unlimited account has `None`."""
    debt: int
    recovery_debt: int
    """The amount that is owed for reversed payments. New calls are refused while there is any."""
    credit_limit: int | Literal["unlimited"]
    paused: bool
    currency: str | None = None
    """The account's currency, if it is not dollars. The `local_` figures are its minor units at the latest rate."""
    local_balance: int | None = None
    local_available: int | None = None
    leased: int = 0
    """The part of `held` that leases have. It is given back when a call needs it."""


class AccountState(Struct, kw_only=True):
    """An account's row: the one record that is locked, and the one that rules change in place."""

    id: str
    version: int = 0
    """A random number that each change to the account replaces, so none comes back after a restore.

    SQL outside a batch sets it to 0, which is never cached.
    """
    name: str | None = None
    email: str | None = None
    metadata: dict[str, Any] | None = None
    credit_limit: int | None
    """The limit is `None` on an unlimited account."""
    paused: bool = False
    allowance: Allowance | None = None
    low_balance: int | None = None
    display: Display | None = None
    chose_currency: bool = False
    """The account's `display` is its own choice, so it does not follow its plan's credits."""
    card: Card | None = None
    auto_refill: AutoRefill | None = None
    payee: str | None = None
    markups: dict[str, int] | None = None
    plan: str | None = None
    on_plan: Plan | None = None
    """The plan itself, which is added when the row is read. A change of its limits thus reaches all subscribers."""
    on_trial: bool = False
    """The plan has never been paid for, so its credit limit does not apply."""
    subscribed: bool = False
    """The account has a subscription, which may have ended. Other accounts are spared the look-ups."""
    requests_per_minute: int | None = None
    """This and the next two are the lowest figures among the account's own limits on all of its calls."""
    tokens_per_minute: int | None = None
    concurrent: int | None = None
    rate_use: Use | None = None
    narrow_limits: int = 0
    """The number of its rate limits for users, keys and models. Other accounts are spared the look-ups."""
    open_calls: int = 0
    """The number of its open holds that are not leases."""
    budgeted: bool = False
    """The account has had a budget. Other accounts are spared the look-up."""
    plan_budgets: int = 0
    """The digest of the plan's budgets as they were last copied to the account, or 0 if it has none of them."""
    ceilings: int = 0
    """The sum of its open holds' ceilings. A call that leaves this much free is spared the look-up of those holds."""
    has_earned_credit: bool = False
    """The account has taken earnings as credit. Other accounts are spared the look-ups."""
    erasing: Erasing | None = None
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
    written_off: int = 0
    invoicing: Invoicing | None = None
    invoice_due_at: datetime | None = None
    """No invoice is due before this time. It is `None` while the account is not being invoiced."""
    booked_at: datetime | None = None
    """The time of the latest entry that had a trusted clock. No new entry is booked before it."""
    refill_due_at: datetime | None = None
    due_at: datetime | None = None
    """No hold, grant or allowance runs out before this time."""
    waiting: bool = False
    """Expired credit is still part of the balance, because an earlier hold may need it."""

    @property
    def available(self) -> int | None:
        return None if (limit := self.limit_in_force) is None else self.balance + limit - self.held

    @property
    def limit_in_force(self) -> int | None:
        """Return the account's own credit limit or, if that is 0, its plan's."""
        if self.credit_limit != 0 or self.plan is None or self.on_trial:
            return self.credit_limit
        assert self.on_plan, "The account was read without its plan."
        return None if self.on_plan.credit_limit == "unlimited" else self.on_plan.credit_limit

    @property
    def markups_in_force(self) -> dict[str, int] | None:
        if self.plan is None:
            return self.markups
        assert self.on_plan, "The account was read without its plan."
        return with_plans_markup(self.markups, self.on_plan.markup_bps)

    @property
    def all_debt(self) -> int:
        return self.debt + self.recovery_debt

    @property
    def reinstated(self) -> tuple[Draw, ...]:
        return self.invoicing.reinstated if self.invoicing else ()

    @property
    def is_invoiced(self) -> bool:
        """Return whether the account is post-paid, or has been so lately that some debt may await its invoice."""
        is_post_paid = self.limit_in_force != 0 and (self.invoicing is None or self.invoicing.enabled)
        return is_post_paid or self.invoice_due_at is not None

    def begin_invoicing(self, now: datetime) -> None:
        self.invoicing, self.invoice_due_at = replace(self.invoicing or Invoicing(), since=now), now

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the account, whatever its invoices say. Paying one then lifts no pause."""
        self.paused = paused
        self.invoicing = self.invoicing and replace(self.invoicing, has_paused=False)

    @property
    def erased_at(self) -> datetime | None:
        return self.erasing.erased_at if self.erasing else None

    def stay_erased(self) -> None:
        """Drop the details of an erased account. A rail's late or repeated news could otherwise bring its card back."""
        self.name = self.email = self.metadata = self.card = self.auto_refill = self.refill_due_at = self.payee = None
        self.set_paused(True)

    def join(self, plan: Plan | None) -> None:
        self.plan, self.on_plan = plan.id if plan else None, plan

    def follow_plans_credits(self) -> None:
        """Read in the plan's credits, or in dollars if it has none. A choice of the account's own stays."""
        if (plan := self.on_plan) and not self.chose_currency:
            if plan.credit_value:
                self.read_in_credits(plan.credit_name or CREDITS, plan.credit_value)
            else:
                self.display = None

    def read_in_credits(self, name: str, value: int) -> None:
        if not self.display or (self.display.currency, self.display.credit_value) != (name, value):
            self.display = Display(name, value, after=self.sequence)

    @property
    def currency(self) -> str:
        return self.display.currency if self.display else USD

    def is_due(self, now: datetime) -> bool:
        return self.due_at is not None and self.due_at <= now

    def as_account(self) -> Account:
        return Account(
            id=self.id,
            name=self.name,
            email=self.email,
            metadata=self.metadata,
            credit_limit="unlimited" if self.credit_limit is None else self.credit_limit,
            limit_in_force="unlimited" if self.limit_in_force is None else self.limit_in_force,
            paused=self.paused,
            plan=self.plan,
            allowance=self.allowance,
            low_balance=self.low_balance,
            currency=self.currency,
            credit_value=self.display.credit_value if self.display else None,
            card=self.card,
            auto_refill=self.auto_refill,
            payee=self.payee,
            markups=dict(self.markups or {}),
            invoicing=self.invoicing.settings if self.invoicing else Invoicing(),
            created_at=self.created_at,
            erased_at=self.erased_at,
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
            credit_limit="unlimited" if self.limit_in_force is None else self.limit_in_force,
            paused=self.paused,
        )


ACCOUNTS = Table(
    "accounts",
    AccountState,
    key="id",
    changing_often="version balance held leased sequence debt borrowed open_calls rate_use ceilings due_at booked_at",
    changing="requests_per_minute tokens_per_minute concurrent narrow_limits written_off invoicing invoice_due_at "
    "name email metadata credit_limit paused allowance low_balance display card auto_refill payee markups "
    "budgeted repaid recovery_debt refill_due_at waiting has_earned_credit plan on_trial subscribed "
    "erasing plan_budgets chose_currency",
    missing="There is no account {!r}; create it first.",
)
ACCOUNT_AT_VERSION = ACCOUNTS.where("t.id = k0 and t.version = k1", "text", "bigint", is_locked=True)
