"""Stripe's objects and events, as far as we read them, and the facts in them."""

from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tillbook.errors import Refusal
from tillbook.rules.facts import CardSaved, Disputed, Fact, Paid, Refunded
from tillbook.rules.payment_records import DisputeState, RefundState

T = TypeVar("T")

_REFUND_STATES: dict[str, RefundState] = {
    "pending": "pending",
    "requires_action": "pending",
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "failed",
}


class Ours(Struct, frozen=True, rename=lambda name: f"tillbook_{name}"):
    """Our ids travel in metadata, for anyone can put a `client_reference_id` on a payment link."""

    top_up: str | None = None
    refund: str | None = None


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
        return paid(self.ours.top_up, self.id, self.amount, self.currency, self.livemode)


class _Card(Struct):
    brand: str
    last4: str


class _Method(Object):
    type: str
    card: _Card | None = None


class _Setup(Struct):
    status: str
    customer: str
    livemode: bool
    payment_method: _Method | None = None

    def as_facts(self, top_up: str) -> list[Fact]:
        if self.status != "succeeded" or not (method := self.payment_method):
            return []
        name = f"{method.card.brand} ending in {method.card.last4}" if method.card else method.type
        return [
            CardSaved(top_up=top_up, customer=self.customer, method=method.id, description=name, live=self.livemode)
        ]


class NewSession(Object):
    url: str


class ExpandedSession(Struct):
    status: str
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


class Refund(Object):
    payment_intent: str | None
    amount: int
    currency: str
    status: str

    def as_fact(self, payment_id: str) -> Refunded:
        if self.status not in _REFUND_STATES:
            raise Refusal(f"Stripe's refund {self.id} has the unknown status {self.status!r}.")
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
    balance_transactions: list[_Movement]

    def as_fact(self, payment_id: str, event_time: int) -> Disputed:
        """Verdicts and appeals follow one another in time. What leads up to the first verdict is before them all."""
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
                raise Refusal(f"Stripe's dispute {self.id} has the unknown status {self.status!r}.")
        return Disputed(payment_id=payment_id, id=self.id, state=state, step=step)


Listed = TypeVar("Listed", bound=Object)


class List(Struct, Generic[Listed]):
    data: list[Listed]
    has_more: bool


class _Data(Struct, Generic[T]):
    object: T


class Event(Struct, Generic[T]):
    created: int
    data: _Data[T]


class Envelope(Struct):
    type: str
    account: str | None = None
    """Set if the event is about a connected account, which is another merchant."""


def scale(currency: str) -> int:
    """Stripe's units in one of ours: it still counts krónur in hundredths."""
    return 100 if currency.upper() == "ISK" else 1


def paid(top_up: str | None, id: str, amount: int, currency: str, live: bool) -> Paid:
    local_amount = amount // scale(currency)
    return Paid(top_up=top_up, payment_id=id, local_amount=local_amount, currency=currency.upper(), live=live)


def decode_event(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise Refusal(f"Stripe sent an event that cannot be read: {error}.") from None
