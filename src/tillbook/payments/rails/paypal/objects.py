"""What PayPal says of orders, captures and refunds, and the facts in it."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

import msgspec
from msgspec import Struct

from tillbook.errors import Refusal
from tillbook.money.currencies import DECIMALS
from tillbook.payments.records.facts import Doubt, Fact, Failed, Paid, Pending, Refunded
from tillbook.payments.records.payments import RefundState

_REFUND_STATES: dict[str, RefundState] = {
    "PENDING": "pending",
    "COMPLETED": "succeeded",
    "FAILED": "failed",
    "CANCELLED": "failed",
}


def custom_id(top_up: str, stamp: str) -> str:
    return f"{top_up}:{stamp}"


def top_up_in(custom_id: str | None) -> str | None:
    return (custom_id or "").partition(":")[0] or None


def names_a_top_up(custom_id: str | None) -> bool:
    return (custom_id or "").startswith("top_")


def stamp_in(custom_id: str | None) -> str | None:
    return (custom_id or "").partition(":")[2] or None


class Money(Struct, frozen=True):
    currency_code: str
    value: Decimal

    @classmethod
    def of(cls, local_amount: int, currency: str) -> "Money":
        # A whole amount goes without decimals, which PayPal refuses for HUF.
        return cls(currency, Decimal(local_amount) / 10 ** DECIMALS.get(currency, 0))

    @property
    def local_amount(self) -> int:
        return int(abs(self.value).scaleb(DECIMALS.get(self.currency_code, 0)))


class Link(Struct):
    rel: str
    href: str


def link(links: Iterable[Link], *relations: str) -> str | None:
    return next((link.href for link in links if link.rel in relations), None)


class _Payee(Struct, frozen=True):
    merchant_id: str | None = None


class _RelatedIds(Struct, frozen=True):
    order_id: str | None = None


class _Supplement(Struct, frozen=True):
    related_ids: _RelatedIds = _RelatedIds()


class _Purchase(Struct, kw_only=True):
    amount: Money
    custom_id: str | None = None
    payee: _Payee = _Payee()


class Capture(_Purchase, kw_only=True):
    id: str
    status: str
    supplementary_data: _Supplement = _Supplement()

    @property
    def is_refunded(self) -> bool:
        return self.status in ("PARTIALLY_REFUNDED", "REFUNDED")

    def facts(self, merchant_id: str, live: bool) -> list[Fact]:
        ours = self.custom_id if self.payee.merchant_id == merchant_id else None
        top_up = top_up_in(ours)
        match self.status:
            case "COMPLETED" | "PARTIALLY_REFUNDED" | "REFUNDED":
                paid, currency, stamp = self.amount.local_amount, self.amount.currency_code, stamp_in(ours)
                return [
                    Paid(
                        top_up=top_up, payment_id=self.id, local_amount=paid, currency=currency, live=live, stamp=stamp
                    )
                ]
            case "PENDING":
                return [Pending(top_up=top_up)] if top_up else []
            case "DECLINED" | "FAILED":
                return [Failed(top_up=top_up, reason="PayPal declined the payment.")] if top_up else []
        message = f"PayPal says that payment {self.id} is {self.status}, which Tillbook does not know."
        # A doubt that names a top-up holds it for a person, but is dropped if that top-up is paid.
        doubt = Doubt(payment_id=self.id, message=message, reversal=self.status)
        return [doubt, msgspec.structs.replace(doubt, top_up=top_up)] if top_up else [doubt]


class _Id(Struct):
    id: str


class _Payments(Struct, frozen=True):
    captures: tuple[Capture, ...] = ()
    refunds: tuple[_Id, ...] = ()


class Unit(_Purchase, kw_only=True):
    payments: _Payments = _Payments()


class NewOrder(Struct):
    id: str
    links: list[Link]


class Order(Struct):
    status: str
    purchase_units: tuple[Unit, ...]

    @property
    def captures(self) -> list[Capture]:
        """Return the captures, each with the payee and the `custom_id` that only its purchase unit has."""
        return [
            msgspec.structs.replace(capture, custom_id=unit.custom_id, payee=unit.payee)
            for unit in self.purchase_units
            for capture in unit.payments.captures
        ]


class Refund(Struct):
    """A refund, or a reversal in which PayPal itself takes money back."""

    id: str
    status: str
    amount: Money
    create_time: datetime
    links: list[Link]
    custom_id: str | None = None
    note_to_payer: str = ""

    @property
    def capture(self) -> str:
        if not (up := link(self.links, "up")):
            raise Refusal(f"PayPal's refund {self.id} has no link to its payment.")
        return up.rpartition("/")[2]

    @property
    def is_reversal(self) -> bool:
        """Return whether PayPal's note calls this a reversal. The note is the same however we hear of the refund."""
        return self.note_to_payer == "Payment reversed"

    @property
    def stands(self) -> bool:
        return self.status in ("PENDING", "COMPLETED")

    def as_fact(self) -> Refunded | Doubt:
        if self.status not in _REFUND_STATES:
            message = f"PayPal says that refund {self.id} is {self.status}, which Tillbook does not know."
            return Doubt(payment_id=self.capture, message=message, reversal=self.id)
        return Refunded(
            payment_id=self.capture,
            id=self.id,
            local_amount=self.amount.local_amount,
            currency=self.amount.currency_code,
            state=_REFUND_STATES[self.status],
            own_id=self.custom_id,
        )


class _Issue(Struct):
    issue: str


class Error(Struct):
    error: str = ""
    name: str = ""
    details: tuple[_Issue, ...] = ()
    links: tuple[Link, ...] = ()

    @property
    def cause(self) -> str:
        return self.details[0].issue if self.details else self.name or self.error

    def __str__(self) -> str:
        return self.cause


class Mention(Struct):
    """What a webhook says of its resource."""

    id: str = ""
    dispute_id: str = ""
    order_id: str = ""
    custom_id: str | None = None
    purchase_units: "tuple[Mention, ...]" = ()


class Event(Struct):
    event_type: str = ""
    resource_type: str = ""
    resource: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def mention(self) -> Mention:
        try:
            mention = msgspec.json.decode(self.resource, type=Mention)
        except msgspec.DecodeError as error:
            raise Refusal(f"PayPal's {self.event_type} cannot be read: {error}.") from None
        if not (mention.id or mention.dispute_id or mention.order_id):
            raise Refusal(f"PayPal's {self.event_type} cannot be read: it has no id.")
        return mention
