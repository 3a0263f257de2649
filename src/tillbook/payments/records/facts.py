"""The facts that a rail can report. They may arrive in any order, and any number of times.

`top_up` is our own id, as the rail gave it back. Amounts are minor units as `DECIMALS` counts them, whatever the
rail's own habit, and currencies are in capitals.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.core.accounts.records import Advice
from tillbook.db.table import KEEP_THE_FIRST, Table
from tillbook.invoices.records import RailState
from tillbook.payments.records.payments import DisputeState, Payment, PaymentRefund, Priced, RefundNews, RefundState


class _Fact(Struct, frozen=True, kw_only=True, tag=True):
    pass


class Opened(_Fact, frozen=True, kw_only=True):
    top_up: str
    url: str
    reference: str | None = None


class Authorized(_Fact, frozen=True, kw_only=True):
    """The customer has signed a payment that we are yet to collect. It can then pay for no other top-up."""

    top_up: str
    payment_id: str
    reference: str


class Noted(_Fact, frozen=True, kw_only=True):
    """A rail's new `reference` for a pending top-up. It is stored only over the one that it `replaces`."""

    top_up: str
    replaces: str | None
    reference: str


class Pending(_Fact, frozen=True, kw_only=True):
    """The customer has done their part, and the money is on its way. The top-up no longer expires."""

    top_up: str
    reference: str | None = None


class Paid(_Fact, frozen=True, kw_only=True):
    top_up: str | None
    """The top-up, or `None` if the payment names none or went to another merchant."""
    payment_id: str
    local_amount: int
    currency: str
    live: bool
    is_provisional: bool = False
    """The rail says that the top-up is paid, but not by which payment: `payment_id` only stands in."""
    stamp: str | None = None
    """The top-up's stamp, as the rail gave it back."""


class Failed(_Fact, frozen=True, kw_only=True):
    """Nothing more is expected, so the rail is no longer asked. A payment that comes after all still credits."""

    top_up: str
    reason: str
    advice: Advice | None = None
    """The bank's advice, if a saved card was tried and declined."""


class SentBack(_Fact, frozen=True, kw_only=True):
    """The rail took nothing, and wants the customer to come back and try again."""

    top_up: str
    reason: str
    url: str | None
    """The address to come back to, if it is not the checkout's own."""
    declines: int
    """The number of declines, including this one."""


class CardSaved(_Fact, frozen=True, kw_only=True):
    top_up: str
    customer: str
    method: str
    description: str
    live: bool
    fingerprint: str | None = None


class Doubt(_Fact, frozen=True, kw_only=True):
    """A case that only a person can decide. If it names a top-up, that top-up waits for them."""

    top_up: str | None = None
    payment_id: str
    message: str
    reversal: str | None = None
    """The refund or dispute that is in doubt, if the payment itself is not."""


class Nudge(_Fact, frozen=True, kw_only=True):
    """The customer has done their part, so ask the rail about this top-up now."""

    top_up: str


class Refunded(_Fact, frozen=True, kw_only=True):
    payment_id: str
    id: str | None
    """The rail's id of the refund. It is `None` only if the rail rejected our request, and so made no refund."""
    local_amount: int
    """The amount of this refund alone."""
    currency: str
    state: RefundState
    own_id: str | None = None
    """Our reference, if the rail gives one back. One that we do not know was lost in a restore."""
    news: RefundNews | None = None
    """The rail's report on a refund that it may retry. Without one, a refund that has failed stays failed."""

    @property
    def is_the_ledgers(self) -> bool:
        """Return whether a ledger asked for this refund, rather than a person at the rail."""
        return (self.own_id or "").startswith("ref_")


class Disputed(_Fact, frozen=True, kw_only=True):
    """A dispute of a payment. A payment that the rail has undone is reported as a dispute that is lost.

    A payment's disputes and refunds add up, so a rail must keep the same money from counting twice:

    - Every fact about one dispute has the same `id`, and its amount is the whole dispute's as it then stands.
    - Money that was taken back with no word of which dispute it belongs to has an id that starts with `reversal-`.
      Of a payment's reversals and its other disputes, only the larger sum counts.
    - A dispute whose money may also be reported as `Refunded` has `may_be_refund`. It then takes only what the
      payment's refunds do not cover. Report no reversal as a refund.
    """

    payment_id: str
    id: str
    state: DisputeState
    step: int = 0
    """The dispute's stage. Of two facts about one dispute, the one with the higher step holds."""
    local_amount: int | None = None
    """The part of what the customer paid that is disputed, in `currency` and without the rail's own dispute fee.

    The latest fact that has an amount holds. Until one has, the dispute is for all of the payment.
    """
    currency: str | None = None
    """The currency of the amount. If it is not the payment's, the whole payment is taken back and a person is told."""
    may_be_refund: bool = False


class SubscriptionNews(_Fact, frozen=True, kw_only=True):
    """Something has happened to an account's subscription, so it is to be read again."""

    account: str
    customer: str
    event: str | None
    """The rail's id of the event. News from the rail's history has none, and always names a paid invoice."""
    paid_invoice: str | None = None


class InvoiceChanged(_Fact, frozen=True, kw_only=True):
    """An account's invoice for a month has changed, so ask the rail about it now."""

    account: str
    month: str
    reference: str
    state: RailState
    paid: int
    """What has been paid so far, in micro-dollars."""


class PayoutSeen(_Fact, frozen=True, kw_only=True):
    payout: str
    """Our id of the payout. It is empty if the rail names only its own `reference`."""
    state: Literal["pending", "paid", "stalled", "canceled"]
    """A stalled payout has failed but may be restarted. Only `canceled` frees its funds."""
    reference: str | None = None
    reason: str | None = None
    asked_at: datetime | None = None
    """The time at which Routable was asked, which keeps a slow answer from overruling a later one."""
    payee: str | None = None
    amount: int | None = None
    """The amount in micro-dollars."""
    created_at: datetime | None = None
    is_ours: bool | None = None
    """True if the payable has this ledger's mark, false if it has another ledger's, and `None` if it has no mark."""
    can_be_canceled: bool = False
    doubt: str | None = None
    """A problem that a person must look into."""


TopUpFact = Opened | Authorized | Noted | Pending | Paid | Failed | SentBack | CardSaved
Reversal = Refunded | Disputed
Fact = TopUpFact | Reversal | Doubt | Nudge | SubscriptionNews | InvoiceChanged | PayoutSeen


def rejected(payment: Payment, refund: PaymentRefund) -> Refunded:
    return Refunded(
        payment_id=payment.id,
        id=None,
        local_amount=refund.local_amount,
        currency=payment.currency,
        state="rejected",
        own_id=refund.own_id,
    )


class EarlyReversal(Struct, frozen=True, kw_only=True):
    """A row of the inbox: a refund or dispute of a payment that has not been credited."""

    id: str
    rail: str
    payment_id: str
    fact: Reversal
    created_at: datetime
    is_flagged: bool = False


INBOX = Table("inbox", EarlyReversal, key="id", on_conflict=KEEP_THE_FIRST)


class HeldReversal(Struct, frozen=True):
    """The proposal of a review item: a refund or dispute that is booked only if a person approves."""

    rail: str
    reports: tuple[Reversal, ...]
    """All that the rail has said about this money, in the order in which it came."""


class LostTopUp(Priced, frozen=True, kw_only=True):
    """The terms of a top-up that the ledger no longer has, as its payment's stamp gives them."""

    is_refill: bool
    live: bool
