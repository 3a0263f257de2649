"""The objects of Stripe Billing, as far as we read them."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from msgspec import Struct

from tillbook.payments.rails.stripe.objects import Object, Ours

T = TypeVar("T")


def moment(timestamp: int) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


class Some(Struct, Generic[T]):
    data: list[T]
    has_more: bool = False


class _Recurring(Struct):
    interval: str


class Price(Object):
    active: bool
    lookup_key: str | None = None
    unit_amount: int | None = None
    recurring: _Recurring | None = None


class Item(Struct):
    id: str
    price: Price
    current_period_end: int
    quantity: int | None = None


class PhaseItem(Struct):
    price: str
    quantity: int | None = None


class _PhaseDiscount(Struct):
    discount: str | None = None
    coupon: str | None = None
    promotion_code: str | None = None


class Phase(Struct):
    start_date: int
    end_date: int
    items: list[PhaseItem]
    discounts: list[_PhaseDiscount] = []
    default_tax_rates: list[Object] | None = None


class Schedule(Object):
    phases: list[Phase]


class _PendingUpdate(Struct):
    metadata: Ours | None = None


class _PaymentSettings(Struct):
    save_default_payment_method: str | None = None


class Subscription(Object):
    customer: str
    status: str
    created: int
    items: Some[Item]
    cancel_at_period_end: bool
    cancel_at: int | None = None
    ended_at: int | None = None
    latest_invoice: str | None = None
    pending_update: _PendingUpdate | None = None
    pause_collection: dict[str, object] | None = None
    payment_settings: _PaymentSettings | None = None
    schedule: Schedule | None = None


class _Span(Struct):
    start: int
    end: int


class _PriceDetails(Struct):
    price: str


class _Pricing(Struct):
    price_details: _PriceDetails | None = None


class _ProrationDetails(Struct):
    credited_items: dict[str, object] | None = None


class _LineOrigin(Struct):
    proration: bool
    proration_details: _ProrationDetails | None = None


class _LineParent(Struct):
    subscription_item_details: _LineOrigin | None = None
    invoice_item_details: _LineOrigin | None = None


class Line(Struct):
    amount: int
    """A period's amount is before discounts, so only a trial's is zero. A proration's is after them."""
    period: _Span
    quantity: int | None = None
    pricing: _Pricing | None = None
    parent: _LineParent | None = None

    @property
    def price(self) -> str | None:
        return self.pricing.price_details.price if self.pricing and self.pricing.price_details else None

    @property
    def _origin(self) -> _LineOrigin | None:
        return (self.parent.subscription_item_details or self.parent.invoice_item_details) if self.parent else None

    @property
    def is_proration(self) -> bool:
        return bool(self._origin and self._origin.proration)

    @property
    def is_credit(self) -> bool:
        details = self._origin.proration_details if self._origin else None
        return self.amount < 0 or bool(details and details.credited_items)

    @property
    def is_period(self) -> bool:
        return bool(self.parent and self.parent.subscription_item_details) and not self.is_proration


class _Means(Struct):
    payment_intent: str | None = None


class _InvoicePayment(Struct):
    status: str
    payment: _Means
    amount_paid: int | None = None


class _SubscriptionDetails(Struct):
    subscription: str
    metadata: Ours | None = None


class _Parent(Struct):
    subscription_details: _SubscriptionDetails | None = None


class WaitingItem(Object):
    """A line that waits for the customer's next invoice."""

    proration: bool = False
    parent: _Parent | None = None

    def prorates(self, subscription: str) -> bool:
        details = self.parent.subscription_details if self.parent else None
        return self.proration and details is not None and details.subscription == subscription


class InvoiceHead(Object):
    parent: _Parent | None = None

    @property
    def subscription(self) -> _SubscriptionDetails | None:
        return self.parent.subscription_details if self.parent else None


class Invoice(InvoiceHead, kw_only=True):
    status: str | None
    created: int
    currency: str
    total: int
    amount_due: int
    lines: Some[Line]
    attempted: bool
    auto_advance: bool = False
    billing_reason: str | None = None
    collection_method: str | None = None
    total_excluding_tax: int | None = None
    starting_balance: int = 0
    ending_balance: int | None = None
    pre_payment_credit_notes_amount: int = 0
    hosted_invoice_url: str | None = None
    payments: Some[_InvoicePayment] | None = None

    @property
    def paid_total(self) -> int:
        """Leave out what a credit note forgave, and an amount too small to charge, which goes on the next invoice."""
        put_off = max(0, (self.ending_balance or 0) - max(0, self.starting_balance))
        return self.total - self.pre_payment_credit_notes_amount - put_off

    @property
    def paid_tax(self) -> int:
        tax = 0 if self.total_excluding_tax is None else self.total - self.total_excluding_tax
        return tax * self.paid_total // self.total if tax and self.total else 0


class PaymentOfInvoice(Struct):
    invoice: InvoiceHead


class CheckoutSession(Object):
    mode: str
    url: str | None = None


class _OlderDetails(Struct):
    metadata: Ours | None = None


class Named(InvoiceHead, kw_only=True):
    """A subscription, an invoice or a checkout, as far as an event must be read to know whose it is."""

    object: str
    livemode: bool
    customer: str | None = None
    status: str | None = None
    subscription_details: _OlderDetails | None = None
    """Stripe lists events in the account's own API version, and those before 2025 have this in place of `parent`."""
