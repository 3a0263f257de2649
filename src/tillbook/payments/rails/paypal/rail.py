"""The PayPal rail.

A webhook's signature covers only a CRC32 of its body, so the body is used for nothing but knowing what to ask the API.
"""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import ClassVar

from msgspec.structs import replace

from tillbook.errors import Refusal
from tillbook.outside import path_of
from tillbook.payments.rails.paypal.client import CAPTURES, DISPUTES, ORDERS, REFUNDS, Client, Settings
from tillbook.payments.rails.paypal.disputes import Dispute
from tillbook.payments.rails.paypal.history import History
from tillbook.payments.rails.paypal.objects import (
    Capture,
    Error,
    Event,
    Money,
    NewOrder,
    Order,
    Refund,
    custom_id,
    link,
    names_a_top_up,
    stamp_in,
    top_up_in,
)
from tillbook.payments.rails.paypal.reversals import refund_ids, reversals
from tillbook.payments.rails.rail import Headers, Rail, Window
from tillbook.payments.records.facts import Doubt, Fact, Failed, Nudge, Opened, Paid, Refunded, SentBack, rejected
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp

_WITH_CENTS = "AUD BRL CAD CHF CNY CZK DKK EUR GBP HKD ILS MXN MYR NOK NZD PHP PLN SEK SGD THB USD"
_ORDER_STATUSES = ("CREATED", "SAVED", "PAYER_ACTION_REQUIRED", "APPROVED", "COMPLETED")
_FOR_THE_PAYER = {
    "INSTRUMENT_DECLINED": "PayPal declined that way of paying.",
    "REDIRECT_PAYER_FOR_ALTERNATE_FUNDING": "PayPal declined that way of paying.",
    "PAYER_ACTION_REQUIRED": "PayPal needs the payment to be confirmed again.",
}
_LEFT_TO_THE_ORDER = ("ORDER_ALREADY_CAPTURED", "ORDER_COMPLETION_IN_PROGRESS", "ORDER_NOT_APPROVED")

_EVENTS = {
    "capture": [f"PAYMENT.CAPTURE.{what}" for what in ("COMPLETED", "PENDING", "DENIED", "DECLINED")],
    "refund": [
        *("PAYMENT.CAPTURE.REFUNDED", "PAYMENT.CAPTURE.REVERSED"),
        *(f"PAYMENT.REFUND.{what}" for what in ("COMPLETED", "PENDING", "FAILED", "CANCELLED")),
    ],
    "dispute": [*(f"CUSTOMER.DISPUTE.{what}" for what in ("CREATED", "UPDATED", "RESOLVED")), "RISK.DISPUTE.CREATED"],
}
_RESOURCE_OF = {event: resource for resource, events in _EVENTS.items() for event in events}
_MEAN_NOTHING = (
    *(f"CHECKOUT.ORDER.{what}" for what in ("COMPLETED", "PROCESSED", "SAVED", "VOIDED", "DECLINED")),
    "CHECKOUT.PAYMENT-APPROVAL.REVERSED",
)
"""No money moves with these events. The capture's own event, or the next check, says how the order ended."""


class PayPal(Rail[Settings]):
    name = "paypal"
    label = "PayPal"
    decimals: ClassVar = dict.fromkeys(_WITH_CENTS.split(), 2) | {"HUF": 0, "JPY": 0}
    open_for = timedelta(hours=3)
    can_refund = True
    finds_payments = True

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        super().__init__(settings, public_url, is_live=settings.live)
        self._client = Client(settings)

    async def open(self, top_up: TopUp) -> Opened:
        back = self.own_page(top_up) or top_up.return_url
        page = {"return_url": back, "cancel_url": back, "user_action": "PAY_NOW", "shipping_preference": "NO_SHIPPING"}
        reference, amount = custom_id(top_up.id, self.stamper.stamp(top_up)), _price(top_up)
        body = {
            "intent": "CAPTURE",
            "purchase_units": [{"custom_id": reference, "amount": amount}],
            "payment_source": {"paypal": {"experience_context": page}},
        }
        order = (await self._client.post(ORDERS, body, key=f"{top_up.id}-order")).result(NewOrder)
        if not (url := link(order.links, "payer-action", "approve")):
            raise Refusal("PayPal's answer has no payer-action link.")
        return Opened(top_up=top_up.id, url=url, reference=order.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if not (id := top_up.reference):
            return []
        answer = await self._client.call("GET", path_of(ORDERS, id))
        if answer.status == 404 and top_up.state != "pending":
            return [Failed(top_up=top_up.id, reason="The PayPal order expired.")]
        order = answer.result(Order)
        # A declined order stays approved, so only its payer's return says that another try is wanted.
        if order.status == "APPROVED" and not (top_up.declines and top_up.failure):
            if setback := await self._capture(top_up, id, order):
                return [setback]
            order = await self._client.get(ORDERS, id, Order)
        if order.status == "VOIDED":
            return [Failed(top_up=top_up.id, reason="The PayPal order was voided.")]
        facts = [fact for capture in order.captures for fact in self._captured(capture)]
        if not facts and order.status not in _ORDER_STATUSES:
            message = (
                f"PayPal says that the order of top-up {top_up.id} is {order.status}, which Tillbook does not know."
            )
            return [Doubt(top_up=top_up.id, payment_id=id, message=message)]
        return facts

    def history(self, window: Window) -> AsyncIterator[Fact]:
        return History(self._client, window).facts()

    async def find_payment(self, id: str) -> Paid | None:
        capture = await self._client.find(CAPTURES, id, Capture)
        if not capture or capture.payee.merchant_id != self.settings.merchant_id:
            return None
        return next((fact for fact in self._captured(capture) if isinstance(fact, Paid)), None)

    async def reversals_of(self, payment: Payment) -> list[Fact]:
        return await self._reversals(payment.id)

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        body = {"amount": Money.of(refund.local_amount, payment.currency), "custom_id": refund.own_id}
        answer = await self._client.post(f"{path_of(CAPTURES, payment.id)}/refund", body, key=refund.own_id)
        # Any other refusal comes before the key is looked up, and so says nothing of an earlier try.
        if answer.status == 422:
            return rejected(payment, refund)
        return replace(_refunded(answer.result(Refund)), own_id=refund.own_id)

    async def find_refund(self, payment: Payment, refund: PaymentRefund) -> Refunded | None:
        ids = await refund_ids(self._client, await self._client.get(CAPTURES, payment.id, Capture))
        if ids is None:
            raise Refusal(f"PayPal does not show the order of payment {payment.id}, which would list its refunds.")
        for id in ids:
            made = await self._client.get(REFUNDS, id, Refund)
            if made.id == refund.id or (made.custom_id and made.custom_id == refund.own_id):
                return _refunded(made)
        return None

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        event = await self._client.verified(headers, body)
        if event.event_type == "CHECKOUT.ORDER.APPROVED":
            return [Nudge(top_up=id) for unit in event.mention.purchase_units if (id := top_up_in(unit.custom_id))]
        match _RESOURCE_OF.get(event.event_type):
            case "capture":
                top_up = top_up_in(event.mention.custom_id)
                answer = await self._client.call("GET", path_of(CAPTURES, event.mention.id))
                if answer.status == 404 and top_up:
                    return [Nudge(top_up=top_up)]  # The event is ahead of the API, but the order will tell.
                return self._captured(answer.result(Capture))
            case "refund":
                refund = await self._client.get(REFUNDS, event.mention.id, Refund)
                return await self._reversals(refund.capture, refund)
            case "dispute":
                dispute = await self._client.get(DISPUTES, event.mention.dispute_id or event.mention.id, Dispute)
                return [fact for capture in dispute.captures for fact in await self._reversals(capture, dispute)]
        return [] if event.event_type in _MEAN_NOTHING else await self._doubts(event)

    async def _capture(self, top_up: TopUp, id: str, order: Order) -> Failed | SentBack | None:
        """Capture the order, and return the reason if the money does not come."""
        if [unit.amount for unit in order.purchase_units] != [_price(top_up)]:
            reason = "The PayPal order was approved for another amount or currency, so it was not captured."
            return Failed(top_up=top_up.id, reason=reason)
        if order.purchase_units[0].payee.merchant_id != self.settings.merchant_id:
            reason = "The PayPal order pays another merchant than merchant_id, so it was not captured."
            return Failed(top_up=top_up.id, reason=reason)
        # A used key may replay its decline. Under whatever key, PayPal captures an order only once.
        key = f"{top_up.id}-capture" + (f"-{top_up.declines}" if top_up.declines else "")
        answer = await self._client.post(f"{path_of(ORDERS, id)}/capture", {}, key=key)
        if answer.is_ok or (error := answer.decode(Error)).cause in _LEFT_TO_THE_ORDER:
            return None
        if answer.status != 422:
            raise answer.refusal()
        if error.cause in _FOR_THE_PAYER:
            reason, url = _FOR_THE_PAYER[error.cause], link(error.links, "payer-action", "redirect")
            return SentBack(top_up=top_up.id, reason=reason, url=url, declines=top_up.declines + 1)
        return Failed(top_up=top_up.id, reason=f"PayPal would not take the payment: {error.cause}.")

    def _captured(self, capture: Capture) -> list[Fact]:
        return capture.facts(self.settings.merchant_id, self.is_live)

    async def _reversals(self, id: str, *known: Refund | Dispute) -> list[Fact]:
        capture = await self._client.find(CAPTURES, id, Capture)  # The merchant's other sales need not be captures.
        return await reversals(self._client, capture, *known) if capture else []

    async def _doubts(self, event: Event) -> list[Fact]:
        """Report an event of unknown type, if it is about one of our orders or its capture, refund or dispute."""
        about: list[tuple[str, str | None]] = []
        match event.resource_type:
            case "checkout-order":
                id = event.mention.id or event.mention.order_id
                order = await self._client.find(ORDERS, id, Order)
                about = [(id, unit.custom_id) for unit in order.purchase_units] if order else []
            case "capture" | "refund" | "dispute":
                captures = [await self._client.find(CAPTURES, id, Capture) for id in await self._captures_in(event)]
                about = [(capture.id, capture.custom_id) for capture in captures if capture]
        return [
            Doubt(
                payment_id=id,
                message=f"PayPal sent {event.event_type[:100]} about {id}, which Tillbook does not know.",
                reversal=event.event_type[:100],
            )
            for id, reference in about
            if names_a_top_up(reference) and not self.stamper.is_another_ledgers(stamp_in(reference))
        ]

    async def _captures_in(self, event: Event) -> list[str]:
        id = event.mention.dispute_id or event.mention.id
        if event.resource_type == "refund":
            refund = await self._client.find(REFUNDS, id, Refund)
            return [refund.capture] if refund else []
        if event.resource_type == "dispute":
            dispute = await self._client.find(DISPUTES, id, Dispute)
            return dispute.captures if dispute else []
        return [id]


def _price(top_up: TopUp) -> Money:
    return Money.of(top_up.local_total, top_up.currency)


def _refunded(refund: Refund) -> Refunded:
    if isinstance(fact := refund.as_fact(), Doubt):
        raise Refusal(fact.message)
    return fact
