"""Stripe's objects and events, as far as we read them, and the facts in them."""

from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from tillbook.errors import Refusal
from tillbook.payments.records.facts import CardSaved, Disputed, Doubt, Fact, Paid, Refunded
from tillbook.payments.records.payments import DisputeState, RefundState

T = TypeVar("T")

_REFUND_STATES: dict[str, RefundState] = {
    "pending": "pending",
    "requires_action": "pending",
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "failed",
}
_INTENT_STATUSES = (
    *("canceled", "processing", "succeeded"),
    *("requires_action", "requires_capture", "requires_confirmation", "requires_payment_method"),
)


class Ours(Struct, frozen=True, rename=lambda name: f"tillbook_{name}"):
    """Our ids in an object's metadata. A `client_reference_id` would not do, since a payer can set one."""

    top_up: str | None = None
    refund: str | None = None
    stamp: str | None = None
    ledger: str | None = None
    """The mark of the ledger that made a customer, a subscription or an invoice for its `account`."""
    account: str | None = None
    request: str | None = None
    revision: str | None = None
    terms: str | None = None
    canceled: str | None = None


class Object(Struct, kw_only=True):
    id: str
    metadata: Ours | None = None

    @property
    def ours(self) -> Ours:
        return self.metadata or Ours()


class Error(Struct):
    type: str | None = None
    code: str | None = None
    message: str | None = None
    decline_code: str | None = None
    advice_code: str | None = None
    network_advice_code: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.code or self.type, self.message)))


class Intent(Object):
    status: str
    amount: int
    currency: str
    livemode: bool
    last_payment_error: Error | None = None

    @property
    def failure(self) -> str | None:
        if self.status == "canceled":
            return "The payment was canceled."
        if self.status == "requires_payment_method" and self.last_payment_error:
            return str(self.last_payment_error)
        return None

    def as_paid(self) -> Paid:
        return paid(self.ours, self.id, self.amount, self.currency, self.livemode)

    @property
    def doubt(self) -> Doubt | None:
        if self.status in _INTENT_STATUSES:
            return None
        return Doubt(top_up=self.ours.top_up, payment_id=self.id, message=_unknown("payment", self.id, self.status))


class _Card(Struct):
    brand: str
    last4: str
    fingerprint: str | None = None


class _Method(Object):
    type: str
    card: _Card | None = None

    @property
    def description(self) -> str:
        return f"{self.card.brand} ending in {self.card.last4}" if self.card else self.type


class _Setup(Struct):
    status: str
    customer: str
    livemode: bool
    payment_method: _Method | None = None

    def as_facts(self, top_up: str) -> list[Fact]:
        if self.status != "succeeded" or not (method := self.payment_method):
            return []
        return [
            CardSaved(
                top_up=top_up,
                customer=self.customer,
                method=method.id,
                description=method.description,
                live=self.livemode,
                fingerprint=method.card.fingerprint if method.card else None,
            )
        ]


class NewSession(Object):
    url: str


class ExpandedSession(Struct):
    status: str
    url: str | None = None
    success_url: str | None = None
    payment_intent: Intent | None = None
    setup_intent: _Setup | None = None


class Session(Object):
    mode: str
    payment_status: str
    livemode: bool
    payment_intent: str | None = None
    amount_total: int | None = None
    currency: str | None = None


class Customer(Object):
    deleted: bool = False
    name: str | None = None
    email: str | None = None


class Refund(Object):
    payment_intent: str | None
    amount: int
    currency: str
    status: str | None

    def as_facts(self) -> list[Fact]:
        if not (payment_id := self.payment_intent):
            return []
        if self.status in _REFUND_STATES:
            return [self.as_fact(payment_id)]
        return [Doubt(payment_id=payment_id, message=_unknown("refund", self.id, self.status), reversal=self.id)]

    def as_fact(self, payment_id: str) -> Refunded:
        if self.status is None or self.status not in _REFUND_STATES:
            raise Refusal(_unknown("refund", self.id, self.status))
        return Refunded(
            payment_id=payment_id,
            id=self.id,
            local_amount=self.amount // scale(self.currency),
            currency=self.currency.upper(),
            state=_REFUND_STATES[self.status],
            own_id=self.ours.refund,
        )


class _Movement(Struct):
    amount: int


class Dispute(Object):
    payment_intent: str | None
    status: str
    amount: int
    currency: str
    created: int
    balance_transactions: list[_Movement]

    def as_facts(self, at: int = 0) -> list[Fact]:
        """Return the dispute as a fact. Verdicts and appeals are ordered by time, and earlier stages come before all.

        `at` is a time by which the dispute surely had this status. A time that is too early overrules no event.
        """
        if not (payment_id := self.payment_intent):
            return []
        event_time = max(at, self.created)
        state: DisputeState
        match self.status:
            case "won":
                state, step = "won", event_time
            case "lost":
                state, step = "lost", event_time
            case "appeal_needs_response" | "appeal_under_review":
                state, step = "open", event_time
            case "needs_response" | "under_review":
                state, step = "open", 0
            case "prevented" if sum(movement.amount for movement in self.balance_transactions) < 0:
                state, step = "lost", event_time  # Prevented by giving the money back.
            case "prevented" | "warning_needs_response" | "warning_under_review" | "warning_closed":
                state, step = "inquiry", 0
            case _:
                message = _unknown("dispute", self.id, self.status)
                return [Doubt(payment_id=payment_id, message=message, reversal=self.id)]
        part, currency = self.amount // scale(self.currency), self.currency.upper()
        return [
            Disputed(payment_id=payment_id, id=self.id, state=state, step=step, local_amount=part, currency=currency)
        ]


class Subject(Struct):
    """What an event of any type is about."""

    object: str | None = None
    id: str | None = None
    payment_intent: Any = None
    metadata: Ours | None = None

    @property
    def payment_id(self) -> str | None:
        if self.object == "payment_intent":
            return self.id
        return self.payment_intent if isinstance(self.payment_intent, str) else None


class List(Struct):
    data: list[msgspec.Raw]
    has_more: bool


class _Data(Struct, Generic[T]):
    object: T


class Event(Struct, Generic[T]):
    id: str
    created: int
    data: _Data[T]


class Envelope(Struct):
    type: str
    account: str | None = None
    """Set if the event is about a connected account, which is another merchant."""


def scale(currency: str) -> int:
    """Return how many of Stripe's units make one of ours. Stripe still counts krónur in hundredths."""
    return 100 if currency.upper() == "ISK" else 1


def paid(ours: Ours, id: str, amount: int, currency: str, live: bool) -> Paid:
    part, currency = amount // scale(currency), currency.upper()
    return Paid(top_up=ours.top_up, payment_id=id, local_amount=part, currency=currency, live=live, stamp=ours.stamp)


def decode(body: bytes, kind: type[T], what: str = "an event") -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise Refusal(f"Stripe sent {what} that cannot be read: {error}.") from None


def _unknown(what: str, id: str, status: str | None) -> str:
    return f"Stripe's {what} {id} has the unknown status {status!r}. See in its Dashboard whether money moved."
