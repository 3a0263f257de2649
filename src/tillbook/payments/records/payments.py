"""What is stored about money that comes in. Amounts named `local_…` are minor units of the record's currency."""

from datetime import datetime, timedelta
from fractions import Fraction
from typing import Any, Literal, get_args

from msgspec import Struct

from tillbook.core.accounts.records import Card
from tillbook.core.credit.records import Draw
from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table
from tillbook.money.amounts import MAX_AMOUNT

MANUAL = "manual"
"""The name that stands for the rail when `grant` records money that was taken elsewhere."""

BANK = "bank"

RefundState = Literal["requested", "rejected", "pending", "succeeded", "failed"]
DisputeState = Literal["inquiry", "open", "lost", "won"]
REFUND_ORDER, DISPUTE_ORDER = get_args(RefundState), get_args(DisputeState)
"""A later state overrules an earlier one, within one step of a dispute. A refund can fail after it succeeded."""


class ExchangeRate(Struct, frozen=True, forbid_unknown_fields=True):
    currency: str
    day: str
    """The day of the rate, such as 2026-12-24."""
    rate: int
    """Units of the currency for $10,000,000,000."""


class Offer(Struct, frozen=True, kw_only=True):
    """A rail's terms, as the process that has its configuration knows them."""

    rail: str = BANK
    live: bool = True
    decimals: dict[str, int]
    """The currencies that the rail takes, each with the number of decimals that it can move."""
    rate: int | None = None
    """The rail's own exchange rate, which replaces the day's rate."""
    min_amount: int = 1
    max_amount: int = MAX_AMOUNT
    fee_bps: int = 0
    fee_fixed: int = 0
    fee_cap: int | None = None
    fee_floor: int = 0
    open_for: timedelta = timedelta(hours=23)
    first_check_after: timedelta = timedelta(minutes=1)


class Priced(Struct, frozen=True, kw_only=True):
    amount: int
    """The principal: the credit that is bought."""
    fee: int = 0
    currency: str
    rate: int
    local_amount: int
    local_fee: int = 0
    local_step: Bookkeeping[int] = 1
    """The rail moves only multiples of this."""

    @property
    def local_total(self) -> int:
        """Return what the customer pays, which includes the fee."""
        return self.local_amount + self.local_fee

    def terms(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Priced.__struct_fields__}


class TopUp(Priced, frozen=True, kw_only=True):
    """A request for money, or for a card to save."""

    id: str
    account: str
    rail: str
    kind: Literal["checkout", "refill", "card"]
    method: str | None = None
    live: bool
    state: Literal["new", "open", "pending", "paid", "saved", "failed", "review"] = "new"
    url: str | None = None
    """The page on which the customer pays."""
    return_url: str | None = None
    reference: str | None = None
    """The id by which the rail finds the top-up again."""
    card: Card | None = None
    """The card that the account had saved when the top-up was made."""
    payment_id: str | None = None
    failure: str | None = None
    """The reason why the top-up failed or, while it is open, why the customer must go back to `url`."""
    declines: int = 0
    created_at: datetime
    expires_at: datetime
    replayed: bool = False

    @property
    def is_finished(self) -> bool:
        return self.state not in ("new", "open", "pending")

    @property
    def is_sent_back(self) -> bool:
        return self.state == "open" and self.failure is not None


class RefundNews(Struct, frozen=True, order=True):
    """A report of whether a refund has failed, from a rail that retries failed refunds under the same id."""

    source: str
    """The origin of the report. Only times from the same source can be compared."""
    at: datetime
    has_failed: bool


class PaymentRefund(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str | None = None
    """The rail's id of the refund."""
    local_amount: int
    state: RefundState
    own_id: str | None = None
    """Our id of the refund. It is set, with `amount`, if an operator asked this ledger for the refund."""
    amount: int | None = None
    sent_at: Bookkeeping[datetime | None] = None
    """The time at which the latest attempt to send the refund began."""
    news: Bookkeeping[tuple[RefundNews, ...]] = ()

    @property
    def stands(self) -> bool:
        return self.state not in ("rejected", "failed")


class Dispute(Struct, frozen=True):
    id: str
    state: DisputeState
    step: Bookkeeping[int] = 0
    local_amount: int | None = None
    """The part that is disputed, in `currency`. `None` is all of the payment."""
    currency: str | None = None
    amount_as_of: Bookkeeping[tuple[int, int] | None] = None
    """The step and the rank of the state at which the rail gave that amount."""
    may_be_refund: bool = False
    """The rail may report the same money as a refund."""

    @property
    def stands(self) -> bool:
        return self.state in ("open", "lost")

    @property
    def is_reversal(self) -> bool:
        """Return whether the rail named no dispute for this money, which may thus be that of the other disputes."""
        return self.id.startswith("reversal-")


class Payment(Priced, frozen=True, kw_only=True):
    """Money that arrived, the credit that it bought, and what has gone back since."""

    id: str
    """The rail's id of the payment."""
    account: str
    rail: str
    grant: int
    entry_id: str
    top_up: str | None = None
    plan: str | None = None
    """The plan that was paid for. Then `amount` is a price, which buys months of credit, and `fee` is tax."""
    invoice: str | None = None
    """The month of the invoice that was paid, or of the first of several. Then `fee` is tax."""
    untaxed: Bookkeeping[int] = 0
    """The part of a taxed payment's `amount` that bore no tax, such as what was paid too much. It goes back first."""
    allocated: Bookkeeping[int] = 0
    """The part of a plan's payment that has bought months."""
    spent_ahead: Bookkeeping[int] = 0
    """The part of a plan's payment that is prepaid again, although the credit that it first bought was spent."""
    released: Bookkeeping[int] = 0
    """The part of a plan's payment that the house no longer holds as prepaid."""
    is_provisional: bool = False
    """The rail has not given the payment's id yet, so `id` only stands in for it."""
    refunds: tuple[PaymentRefund, ...] = ()
    disputes: tuple[Dispute, ...] = ()
    clawed_back: int = 0
    fee_returned: int = 0
    taken: Bookkeeping[tuple[Draw, ...]] = ()
    """The grants that paid for the clawback."""
    owed: int = 0
    """The rest of the clawback: this payment's part of the account's recovery debt."""
    created_at: datetime
    replayed: bool = False

    @property
    def is_taxed(self) -> bool:
        """Return whether `fee` is tax, which the house only passes on."""
        return self.plan is not None or self.invoice is not None

    @property
    def local_refundable(self) -> int:
        """Return what a full refund of ours sends back. A top-up's fee stays, and tax goes back."""
        return self.local_total if self.is_taxed else self.local_amount

    @property
    def local_gone(self) -> int:
        return self.local_asked_here + self.local_taken_by_rail

    def money_in(self, local_amount: int) -> Fraction:
        return Fraction((self.amount + self.fee) * local_amount, self.local_total)

    def principal_in(self, local_amount: int) -> int:
        """Return the principal in this much of a partly untaxed payment, counted from the first that goes back."""
        money, taxed = self.money_in(local_amount), self.amount - self.untaxed
        return min(int(money), self.amount, self.untaxed + (money - self.untaxed) * taxed // (taxed + self.fee))

    @property
    def prepaid(self) -> int:
        """Return the part of a plan's payment that has neither bought a month nor gone back."""
        return max(0, self.amount - self.allocated - self.clawed_back)

    def reversed_share_of(self, bought: int) -> int:
        """Return the share of something that a plan's payment bought, which its refunds and disputes take back."""
        used = self.allocated + self.spent_ahead
        reversed_part = self.clawed_back - (self.amount - used)
        return bought * reversed_part // used if reversed_part > 0 else 0

    def own_refund(self, own_id: str) -> PaymentRefund:
        return next(refund for refund in self.refunds if refund.own_id == own_id)

    @property
    def shortfall(self) -> int:
        """Return the part of the clawback that the payment's own credit did not cover, since that was used up."""
        return self.owed + sum(draw.amount for draw in self.taken if draw.grant != self.grant)

    @property
    def local_clawed_back(self) -> int:
        """Return the clawback in the payment's currency. Converting `clawed_back` would round a second time."""
        if self.clawed_back == self.amount or self.is_taxed:
            return self.local_amount * self.clawed_back // self.amount
        return self.local_asked_here + self.local_amount * self.local_taken_by_rail // self.local_total

    @property
    def local_asked_here(self) -> int:
        return sum(refund.local_amount for refund in self.refunds if refund.stands and refund.amount is not None)

    @property
    def local_taken_by_rail(self) -> int:
        """Return the sum of the disputes and of the refunds made at the rail. Money reported twice counts once."""
        refunds = [refund for refund in self.refunds if refund.stands]
        disputes = [dispute for dispute in self.disputes if dispute.stands and not dispute.is_reversal]
        reversals = [dispute for dispute in self.disputes if dispute.stands and dispute.is_reversal]
        if any(dispute.state == "lost" for dispute in disputes):  # That explains a reversal of unknown size.
            reversals = [reversal for reversal in reversals if reversal.local_amount is not None]
        maybe_refunded = sum(self._part(dispute) for dispute in disputes if dispute.may_be_refund)
        counted_twice = min(maybe_refunded, sum(refund.local_amount for refund in refunds))
        disputed = max(sum(map(self._part, disputes)) - counted_twice, sum(map(self._part, reversals)))
        return disputed + sum(refund.local_amount for refund in refunds if refund.amount is None)

    def _part(self, dispute: Dispute) -> int:
        if dispute.local_amount is None or dispute.currency != self.currency:
            return self.local_total
        return dispute.local_amount


TOP_UPS = Table(
    "top_ups",
    TopUp,
    key="id",
    changing="state url reference payment_id failure declines",
    missing="There is no top-up {!r}.",
)
UNPAID_TOP_UPS = TOP_UPS.where(
    "t.account = k0 and t.id >= k1 and t.kind <> 'refill' and t.state <> 'paid'", "text", "text"
)
"""Find the checkouts and save-card pages that are not paid, by account and lowest id."""

PAYMENTS = Table(
    "payments",
    Payment,
    key="account grant",
    changing="id rail top_up is_provisional fee currency rate local_amount local_fee local_step refunds disputes "
    "clawed_back fee_returned taken owed allocated spent_ahead released",
    missing="There is no payment {!r}.",
)
PAYMENT_BY_ID = PAYMENTS.where("t.account || '' = k0 and t.id = k1", "text", "text")
OWING_PAYMENTS = PAYMENTS.where("t.account = k0 and t.owed > 0", "text")
PLAN_PAYMENTS = PAYMENTS.where("t.account = k0 and t.plan is not null", "text")
REVERSED_PAYMENTS = PAYMENTS.where("t.account = k0 and t.clawed_back > 0", "text")

_KEEP_THE_NEWEST = """
    on conflict (currency) do update set day = excluded.day, rate = excluded.rate where excluded.day >= rates.day
"""
RATES = Table("rates", ExchangeRate, key="currency", on_conflict=_KEEP_THE_NEWEST, is_shared=True, cache="compared")
