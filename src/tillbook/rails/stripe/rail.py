"""Opening, checking and refunding at Stripe, and what each of its events means."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import msgspec

from tillbook.errors import Refusal
from tillbook.money.currencies import NATIONAL, USD
from tillbook.rails.rail import Headers, Rail, rejected
from tillbook.rails.stripe.client import Client, Rejection, Settings
from tillbook.rails.stripe.objects import (
    Customer,
    Dispute,
    Envelope,
    Event,
    ExpandedSession,
    Intent,
    List,
    NewSession,
    Ours,
    Refund,
    Session,
    decode_event,
    paid,
    scale,
)
from tillbook.rules.account_records import Card
from tillbook.rules.facts import Fact, Failed, Opened, Pending, Refunded
from tillbook.rules.payment_records import Payment, PaymentRefund, TopUp

_METHODS = {"card": "card", "ach": "us_bank_account"}
_EXPIRED = "The checkout expired."
_BOUNCED = "The bank debit failed."


class Stripe(Rail[Settings]):
    name = "stripe"
    decimals = NATIONAL
    methods = tuple(_METHODS)
    can_refund = True
    saves_cards = True

    @cached_property
    def _client(self) -> Client:
        return Client(self.settings)

    @property
    def is_live(self) -> bool:
        return self.settings.secret_key.split("_")[1] == "live"

    async def open(self, top_up: TopUp) -> Opened:
        purpose = await self._for_saving(top_up) if top_up.kind == "card" else _for_paying(top_up)
        session = await self._client.post(
            "checkout/sessions",
            NewSession,
            top_up.id,
            client_reference_id=top_up.id,
            metadata={"tillbook_top_up": top_up.id},
            success_url=self.own_page(top_up) or top_up.return_url,
            cancel_url=top_up.return_url,
            expires_at=int(top_up.expires_at.timestamp()),
            **purpose,
        )
        return Opened(top_up=top_up.id, url=session.url, reference=session.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.kind == "refill":
            return await self._check_refill(top_up, now)
        return await self._check_session(top_up.id, top_up.reference) if top_up.reference else []

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        assert refund.own_id
        made = await self._client.find("refunds", List[Refund], Ours(refund=refund.own_id), payment_intent=payment.id)
        try:
            made = made or await self._client.post(
                "refunds",
                Refund,
                refund.own_id,
                payment_intent=payment.id,
                amount=refund.local_amount * scale(payment.currency),
                metadata={"tillbook_refund": refund.own_id},
            )
        except Rejection:
            return rejected(payment, refund)
        return made.as_fact(payment.id)

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        await self._client.verify(headers.get("stripe-signature", ""), body)
        envelope = decode_event(body, Envelope)
        if envelope.type == "payment_intent.succeeded":
            fact = decode_event(body, Event[Intent]).data.object.as_paid()
            return [msgspec.structs.replace(fact, top_up=None) if envelope.account else fact]
        if envelope.account:
            return []
        match envelope.type.split("."):
            case ["checkout", "session", what]:
                return await self._session_event(what, decode_event(body, Event[Session]).data.object)
            case ["refund", _]:
                refund = decode_event(body, Event[Refund]).data.object
                return [refund.as_fact(refund.payment_intent)] if refund.payment_intent else []
            case ["charge", "dispute", _]:
                event = decode_event(body, Event[Dispute])
                dispute = event.data.object
                return [dispute.as_fact(dispute.payment_intent, event.created)] if dispute.payment_intent else []
        return []

    async def _for_saving(self, top_up: TopUp) -> dict[str, Any]:
        customer = None
        if top_up.card:
            with suppress(Rejection):  # Unknown to this key: it was saved in test mode, say.
                customer = await self._client.get(f"customers/{quote(top_up.card.customer, safe='')}", Customer)
        if not customer or customer.deleted:
            metadata = {"tillbook_account": top_up.account}
            customer = await self._client.post("customers", Customer, f"{top_up.id}-customer", metadata=metadata)
        return {"mode": "setup", "customer": customer.id, "allowed_payment_method_types": ["card"]}

    async def _check_session(self, top_up: str, id: str) -> list[Fact]:
        expand = ["payment_intent", "setup_intent.payment_method"]
        session = await self._client.get(f"checkout/sessions/{quote(id, safe='')}", ExpandedSession, expand=expand)
        if session.status == "expired":
            return [Failed(top_up=top_up, reason=_EXPIRED)]
        if session.status != "complete":
            return []  # After a decline, the customer can try another card.
        if not (intent := session.payment_intent):
            return session.setup_intent.as_facts(top_up) if session.setup_intent else []
        if intent.status == "succeeded":
            return [intent.as_paid()]
        return [
            Failed(top_up=top_up, reason=intent.failure) if intent.failure else Pending(top_up=top_up, reference=id)
        ]

    async def _session_event(self, what: str, session: Session) -> list[Fact]:
        if not (top_up := session.ours.top_up):
            return []
        match what, session:
            case "expired", _:
                return [Failed(top_up=top_up, reason=_EXPIRED)]
            case "async_payment_failed", _:
                return [Failed(top_up=top_up, reason=_BOUNCED)]
            case "completed", Session(mode="setup"):
                return await self._check_session(top_up, session.id)  # The event does not name the card.
            case "completed", Session(payment_status="unpaid"):
                return [Pending(top_up=top_up, reference=session.id)]
            case _, Session(
                payment_status="paid", payment_intent=str(id), amount_total=int(amount), currency=str(unit)
            ):
                return [paid(top_up, id, amount, unit, session.livemode)]
            case _, Session(payment_status="paid"):
                raise Refusal(f"Stripe's paid session {session.id} lacks its payment, amount or currency.")
        return []

    async def _check_refill(self, top_up: TopUp, now: datetime) -> list[Fact]:
        assert top_up.card
        may_charge = now < top_up.expires_at and not top_up.is_finished
        intent = await self._find_refill(top_up, top_up.card)
        if not intent and may_charge:
            try:
                intent = await self._charge(top_up, top_up.card)
            except Rejection as rejection:
                return [Failed(top_up=top_up.id, reason=str(rejection.error))]
        match intent:
            case Intent(status="succeeded"):
                return [intent.as_paid()]
            case Intent(status="processing"):
                return [Pending(top_up=top_up.id, reference=intent.id)]
            case Intent(status="requires_action"):
                return [
                    Failed(top_up=top_up.id, reason="authentication_required: The bank wants the customer's consent.")
                ]
            case Intent(failure=str(reason)):
                return [Failed(top_up=top_up.id, reason=reason)]
        # Another process may be half-way through charging it.
        return [] if may_charge else [Failed(top_up=top_up.id, reason="The card was not charged in time.")]

    async def _find_refill(self, top_up: TopUp, card: Card) -> Intent | None:
        if top_up.reference:
            return await self._client.get(f"payment_intents/{quote(top_up.reference, safe='')}", Intent)
        since = int(top_up.created_at.timestamp()) - 24 * 3600  # Our clock may be ahead of Stripe's.
        try:
            return await self._client.find(
                "payment_intents",
                List[Intent],
                Ours(top_up=top_up.id),
                customer=card.customer,
                created={"gte": since},
            )
        except Rejection as rejection:
            if rejection.error.code == "resource_missing":
                return None  # No such customer, which the charge will be told too.
            raise

    async def _charge(self, top_up: TopUp, card: Card) -> Intent:
        return await self._client.post(
            "payment_intents",
            Intent,
            top_up.id,
            amount=top_up.local_total * scale(top_up.currency),
            currency=top_up.currency.lower(),
            customer=card.customer,
            payment_method=card.method,
            off_session=True,
            confirm=True,
            metadata={"tillbook_top_up": top_up.id},
        )


def _for_paying(top_up: TopUp) -> dict[str, Any]:
    if top_up.method == "ach" and top_up.currency != USD:
        raise Refusal(f"ACH takes only USD, and this top-up is in {top_up.currency}.")
    price = {
        "currency": top_up.currency.lower(),
        "unit_amount": top_up.local_total * scale(top_up.currency),
        "product_data": {"name": "Prepaid credit"},
    }
    return {
        "mode": "payment",
        "allowed_payment_method_types": [_METHODS[top_up.method or "card"]],
        "line_items": [{"quantity": 1, "price_data": price}],
        "adaptive_pricing": {"enabled": False},
        "payment_intent_data": {"metadata": {"tillbook_top_up": top_up.id}},
    }
