"""What the ledger stores. Each record is one row, and each field one column, unless it says otherwise."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, PAR, USD
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Line
from tillbook.pricing.usage import Usage

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

NOT_STORED = frozenset({"replayed", "status", "grow_refused", "secret", "available"})
"""Fields that describe an answer rather than the record."""

SERVICE = ""
"""Stands for an account where something concerns the whole service."""

RETRY_KEY = "tillbook-retry:"
"""Begins the idempotency keys that a remote ledger makes for its own retries."""

DEBT = 0
"""Stands for a grant's number where a draw or a move concerns the account's debt."""

RECOVERY = -1
"""Likewise for its recovery debt."""

WITHDRAWN = 0
"""The digest of a charge whose estimate a release took back: it matches no report."""

TILLBOOK = "tillbook"
"""The actor behind what the ledger does by itself."""

UNNAMED = "operator"
"""The actor behind a correction whose caller names none."""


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


class AutoRefill(Struct, frozen=True, kw_only=True):
    account: str
    enabled: bool = True
    threshold: int
    amount: int
    monthly_cap: int
    operators_cap: int | None = None
    """The monthly cap that the operator set, which the customer cannot go above."""
    month: str | None = None
    spent: int = 0
    """What refills have bought in that month of UTC, with the one under way."""
    attempt: str | None = None
    """The top-up under way."""
    declines: int = 0
    """In a row."""
    paused_until: datetime | None = None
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
    created_at: datetime
    balance: int = 0
    held: int = 0
    sequence: int = 0
    debt: int = 0
    borrowed: int = 0
    repaid: int = 0
    recovery_debt: int = 0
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
            available=self.available,
            debt=self.debt,
            recovery_debt=self.recovery_debt,
            credit_limit="unlimited" if self.credit_limit is None else self.credit_limit,
            paused=self.paused,
        )


class Grant(Struct, frozen=True, kw_only=True):
    account: str
    number: int
    """The sequence number of the entry that made it."""
    kind: Literal["purchased", "promotional"]
    amount: int
    remaining: int = 0
    live: bool = False
    """Whether anything remains. Indexed in place of `remaining`, which changes with every charge."""
    expires_at: datetime | None = None
    draw_order: int = 0
    from_allowance: bool = False
    awaited: int = 0
    """Once it has expired: the sum of the open holds that were placed before then."""


class Draw(Struct, frozen=True, array_like=True):
    """Part of a charge, and what paid for it: a grant, or the stretch of the debt line from `start`."""

    grant: int
    amount: int
    start: int = 0


class Earning(Struct, frozen=True):
    """What a call has earned an owner from one grant."""

    listing: str
    grant: int
    owner: str
    amount: int
    matures_at: datetime


class Repayment(Struct, frozen=True):
    """A stretch of the debt line that a grant paid off or, with `DEBT` for a grant, that was refunded."""

    account: str
    start: int
    stop: int
    grant: int


class HoldState(StrEnum):
    OPEN = "open"
    SETTLED = "settled"
    RELEASED = "released"
    EXPIRED = "expired"


class Labelled(Struct, frozen=True, kw_only=True):
    user: str | None = None
    feature: str | None = None
    run: str | None = None
    app: str | None = None
    request_id: str | None = None
    description: str | None = None
    metadata: dict[str, Any] | None = None
    key_id: str | None = None
    byok: bool = False
    """Made on the customer's own provider key, so it takes no credit."""


class Hold(Labelled, frozen=True, kw_only=True):
    id: str
    account: str
    amount: int
    byok_cost: int = 0
    """What a call on the customer's own key holds in budgets."""
    state: HoldState = HoldState.OPEN
    settling: str | None = None
    """The outbox row in which its settle waits."""
    model: str | None = None
    """Of several candidates, the dearest."""
    alternatives: tuple[str, ...] | None = None
    service_tier: str | None = None
    max_output_tokens: int | None = None
    price_book: int
    markup_bps: int
    markups: dict[str, int] | None = None
    """The account's own, for whichever model serves the call."""
    payees: tuple[Payee, ...] | None = None
    provider_request_id: str | None = None
    """From a heartbeat. It lets a provider's report bill a call that never settles."""
    usage_so_far: Usage | None = None
    amount_so_far: int | None = None
    ttl: int
    idempotency_key: str | None = None
    placed_at: datetime
    expires_at: datetime
    closed_at: datetime | None = None
    grow_refused: str | None = None
    """On a heartbeat's answer: the code of the refusal, if the hold could not grow."""
    replayed: bool = False

    @property
    def charge_id(self) -> str:
        """The id that this call's charge has, or will have."""
        return charge_id_of(self.id)

    @property
    def budgeted(self) -> int:
        """What it holds in budgets."""
        return self.amount + self.byok_cost

    @property
    def can_expire(self) -> bool:
        return self.state is HoldState.OPEN and not self.settling


class Charge(Labelled, frozen=True, kw_only=True):
    """A call's permanent record."""

    id: str
    account: str
    amount: int = 0
    """The total billed to the customer, before refunds."""
    cost: int = 0
    refunded: int = 0
    absorbed: int = 0
    """The part of the price above the hold that the house paid."""
    held: int | None = None
    model: str | None = None
    served_model: str | None = None
    service_tier: str | None = None
    usage: Usage | None = None
    lines: tuple[Line, ...] = ()
    estimated: bool = False
    price_book: int
    markup_bps: int
    discount_bps: int | None = None
    """The provider's, which is in the cost already."""
    payees: tuple[Payee, ...] | None = None
    earnings: tuple[Earning, ...] | None = None
    owed_until: int | None = None
    """If its payees may earn more: how far the debt line must be repaid first."""
    provider_request_id: str | None = None
    occurred_at: datetime
    """When the hold was placed. Prices are those of this moment."""
    booked_at: datetime
    reconciled_at: datetime | None = None
    """When the provider's report that last corrected it was made."""
    entry_id: str | None = None
    """The first entry that billed it."""
    draws: tuple[Draw, ...] = ()
    digest: int = 0
    """Of what was reported as used, to recognise the same report again."""
    status: Literal["booked", "pending"] = "booked"
    available: int | None = None
    """On the answer of a settle `with_available`: the credit that the account has left."""
    replayed: bool = False

    @property
    def budgeted(self) -> int:
        """What it spends of budgets."""
        return self.cost if self.byok else self.amount - self.refunded

    @property
    def counted_at(self) -> datetime:
        """Usage that is recorded with a time in the future counts in the present window."""
        return min(self.occurred_at, self.booked_at)


class EntryKind(StrEnum):
    GRANT = "grant"
    CHARGE = "charge"
    REFUND = "refund"
    ADJUSTMENT = "adjustment"
    EXPIRY = "expiry"
    ROLLOVER = "rollover"
    CLAWBACK = "clawback"
    RESTORATION = "restoration"


class House:
    """The operator's side of an entry. Each rail also has its `cash`."""

    REVENUE = "revenue"
    PROMOTIONS = "promotions"
    FEES = "fees"
    EARNINGS = "earnings"
    ADJUSTMENTS = "adjustments"
    EXPIRED = "expired"
    LOSSES = "losses"
    VARIANCE = "variance"
    BILLED_VARIANCE = "billed_variance"
    PROVIDERS = "providers"
    OPENING = "opening"


def cash(rail: str) -> str:
    return f"cash:{rail}"


class Entry(Struct, frozen=True, kw_only=True):
    """Money moved between a customer and a house account, signed from the customer's side."""

    id: str
    account: str
    sequence: int
    kind: EntryKind
    amount: int
    balance_after: int
    house: str
    moves: tuple[tuple[int, int], ...]
    """The amount, split by the number of each grant that it changed; 0 is the debt, and -1 the recovery debt."""
    currency: str | None = None
    """Set, with the rate that applied and the amount in minor units, if the account did not read in dollars."""
    rate: int | None = None
    local_amount: int | None = None
    charge_id: str | None = None
    corrects: str | None = None
    reason: str | None = None
    actor: str | None = None
    payment_id: str | None = None
    idempotency_key: str | None = None
    occurred_at: datetime
    booked_at: datetime
    replayed: bool = False


class HouseEntry(Struct, frozen=True, kw_only=True):
    """Money moved between two house accounts, on a customer's behalf."""

    id: str
    account: str
    about: str
    """The id of the charge or the payment, or a variance's day and model."""
    source: str
    target: str
    amount: int
    occurred_at: datetime
    booked_at: datetime


class ReviewKind(StrEnum):
    RELEASE_AFTER_CHARGE = "release_after_charge"
    SETTLE_AFTER_RELEASE = "settle_after_release"
    UNPRICED_USAGE = "unpriced_usage"
    NEVER_SETTLED = "never_settled"
    UNCONFIRMED_CALL = "unconfirmed_call"
    DEAD_SETTLE = "dead_settle"
    DEAD_DELIVERY = "dead_delivery"
    UNMATCHED_PAYMENT = "unmatched_payment"
    UNMATCHED_REVERSAL = "unmatched_reversal"
    PAYMENT_IN_DOUBT = "payment_in_doubt"
    DISPUTE = "dispute"
    REFUND_FAILED = "refund_failed"
    PAYOUT_FAILED = "payout_failed"
    LARGE_CORRECTION = "large_correction"
    PRICE_CHANGE = "price_change"


class Review(Struct, frozen=True, kw_only=True):
    """Something that a person should look at."""

    id: str
    account: str
    kind: ReviewKind
    message: str
    charge_id: str | None
    about: str | None = None
    """The id of the payment, dispute, refund or payout, or the name of the provider or model."""
    message_id: str | None = None
    """The dead row of the outbox that it is about."""
    unbooked: Charge | None = None
    """Priced usage that resolving this item can book."""
    proposal: dict[str, Any] | None = None
    """The correction, price change or payment that waits for approval."""
    created_at: datetime
    resolution: Literal["booked", "dismissed"] | None = None
    resolved_by: str | None = None
    resolved_at: datetime | None = None
    replayed: bool = False


class Receipt(Struct, frozen=True):
    """Proof that an idempotency key was used, and for what."""

    scope: str
    """An account, or the empty string for Tillbook's own keys."""
    operation: str
    key: str
    digest: int
    target: str
    """The id of the result or, for an entry, its sequence number."""


def charge_id_of(call_id: str) -> str:
    """A call's hold and its charge differ only in the prefix of their ids."""
    return "chg_" + call_id.partition("_")[2]


def hold_id_of(call_id: str) -> str:
    return "hold_" + call_id.partition("_")[2]


def id_stem(at: datetime) -> str:
    """How the ids made at this time begin, after their prefix. Later ids sort later."""
    return f"{(at - EPOCH) // MICROSECOND:013x}"
