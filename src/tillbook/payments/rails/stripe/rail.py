"""The Stripe rail: checkouts, saved cards, refills and refunds."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar

import msgspec

from tillbook.core.accounts.records import AccountState, Advice, Card
from tillbook.errors import Refusal
from tillbook.money.currencies import NATIONAL, USD
from tillbook.outside import path_of
from tillbook.payments.rails.rail import Headers, Rail, Window
from tillbook.payments.rails.stripe import events, monthly_invoices
from tillbook.payments.rails.stripe.billing import news
from tillbook.payments.rails.stripe.billing.api import Billing
from tillbook.payments.rails.stripe.client import Client, Forbidden, Rejection, Settings, unless_missing
from tillbook.payments.rails.stripe.customers import customer_for
from tillbook.payments.rails.stripe.declines import advice_on
from tillbook.payments.rails.stripe.history import created_since, read_history
from tillbook.payments.rails.stripe.objects import (
    Customer,
    Dispute,
    Envelope,
    Event,
    ExpandedSession,
    Intent,
    NewSession,
    Refund,
    Session,
    decode,
    scale,
)
from tillbook.payments.records.facts import Fact, Failed, Opened, Paid, Pending, Refunded, rejected
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp

_METHODS = {"card": "card", "ach": "us_bank_account"}
_CLOCKS_DIFFER_BY = timedelta(days=1)


class Stripe(Rail[Settings]):
    name = "stripe"
    decimals = NATIONAL
    methods: ClassVar = {"card": "Card", "ach": "US bank account"}
    only_in: ClassVar = {"ach": USD}
    can_refund = True
    finds_payments = True
    saves_cards = True
    sends_invoices = True
    collects_subscriptions = True
    payment_prefix = "pi_"

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        super().__init__(settings, public_url, is_live=settings.secret_key.split("_")[1] == "live")
        self._client = Client(settings)
        self.billing = Billing(self, self._client)

    async def open(self, top_up: TopUp) -> Opened:
        metadata = self._metadata(top_up)
        purpose = await self._for_saving(top_up) if top_up.kind == "card" else _for_paying(top_up, metadata)
        session = await self._client.post(
            "checkout/sessions",
            NewSession,
            f"{top_up.id}-session",
            client_reference_id=top_up.id,
            metadata=metadata,
            managed_payments={"enabled": False},  # On by default for some accounts, which then refuse this checkout.
            success_url=self.own_page(top_up) or top_up.return_url,
            cancel_url=top_up.return_url,
            expires_at=int(top_up.expires_at.timestamp()),
            **purpose,
        )
        return Opened(top_up=top_up.id, url=session.url, reference=session.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.kind == "refill":
            assert top_up.card
            return await self._check_refill(top_up, top_up.card, now)
        return await self._check_session(top_up.id, top_up.reference) if top_up.reference else []

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        assert refund.own_id
        if found := await self.find_refund(payment, refund):  # Stripe forgets a key after a day.
            return found
        try:
            made = await self._client.post(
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

    async def find_refund(self, payment: Payment, refund: PaymentRefund) -> Refunded | None:
        made = await self._client.all("refunds", Refund, payment_intent=payment.id)
        return next((each.as_fact(payment.id) for each in made if each.ours.refund == refund.own_id), None)

    async def find_payment(self, id: str) -> Paid | None:
        with unless_missing():
            intent = await self._client.get(path_of("payment_intents", id), Intent)
            return intent.as_paid() if intent.status == "succeeded" else None
        return None

    async def reversals_of(self, payment: Payment) -> list[Fact]:
        found: list[Refund | Dispute] = [*await self._client.all("refunds", Refund, payment_intent=payment.id)]
        with suppress(Forbidden):  # Such a key may still refund, since Stripe itself refuses if there is a dispute.
            found += await self._client.all("disputes", Dispute, payment_intent=payment.id)
        return [fact for each in found for fact in each.as_facts()]

    async def refills_of(self, card: Card, since: datetime) -> list[Fact]:
        return [
            intent.as_paid() if intent.status == "succeeded" else Pending(top_up=top_up, reference=intent.id)
            for intent in await self._intents_of(card, since)
            if (top_up := intent.ours.top_up)
            and intent.status in ("succeeded", "processing")
            and not self.stamper.is_another_ledgers(intent.ours.stamp)
        ]

    async def customer_for(self, account: AccountState, known: str | None) -> str:
        return await customer_for(self._client, self.stamper, account, known)

    def history(self, window: Window) -> AsyncIterator[Fact]:
        return read_history(self._client, self.stamper, window, live=self.is_live)

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        self._client.verify(headers.get("stripe-signature", ""), body)
        envelope = decode(body, Envelope)
        payments = events.of_payment(envelope.type, body)
        if envelope.account:
            return [msgspec.structs.replace(paid, top_up=None, stamp=None) for paid in payments]
        if envelope.type in news.TYPES and (heard := news.of_event(body, self.stamper.mark, live=self.is_live)):
            return [*heard]
        if changed := monthly_invoices.of_event(self.stamper, body):
            return changed
        if envelope.type not in events.OF_SESSIONS:
            return payments or events.after_payment(envelope.type, body, self.stamper)
        session = decode(body, Event[Session]).data.object
        if session.mode == "setup" and envelope.type.endswith(".completed") and session.ours.top_up:
            return await self._check_session(session.ours.top_up, session.id)  # The event does not name the card.
        return events.of_session(envelope.type, session)

    def _metadata(self, top_up: TopUp) -> dict[str, str]:
        return {"tillbook_top_up": top_up.id, "tillbook_stamp": self.stamper.stamp(top_up)}

    async def _for_saving(self, top_up: TopUp) -> dict[str, Any]:
        customer = None
        if top_up.card:
            with suppress(Rejection):  # This key does not know a customer of the other mode.
                customer = await self._client.get(path_of("customers", top_up.card.customer), Customer)
        if (not customer or customer.deleted) and self.customer_of:
            customer = Customer(id=await self.customer_of(top_up.account))
        if not customer or customer.deleted:
            metadata = {"tillbook_account": top_up.account}
            customer = await self._client.post("customers", Customer, f"{top_up.id}-customer", metadata=metadata)
        return {"mode": "setup", "customer": customer.id, "allowed_payment_method_types": ["card"]}

    async def _check_session(self, top_up: str, id: str) -> list[Fact]:
        expand = ["payment_intent", "setup_intent.payment_method"]
        session = await self._client.get(path_of("checkout/sessions", id), ExpandedSession, expand=expand)
        if session.status == "expired":
            return [Failed(top_up=top_up, reason=events.EXPIRED)]
        if session.status != "complete":
            return []  # After a decline, the customer can try another card.
        if not (intent := session.payment_intent):
            return session.setup_intent.as_facts(top_up) if session.setup_intent else []
        if intent.status == "succeeded":
            return [intent.as_paid()]
        if intent.doubt:
            return [intent.doubt]
        return [
            Failed(top_up=top_up, reason=intent.failure) if intent.failure else Pending(top_up=top_up, reference=id)
        ]

    async def _check_refill(self, top_up: TopUp, card: Card, now: datetime) -> list[Fact]:
        may_charge = now < top_up.expires_at and not top_up.is_finished
        intent = await self._find_refill(top_up, card)
        if not intent and may_charge:
            try:
                intent = await self._charge(top_up, card)
            except Rejection as rejection:
                return [Failed(top_up=top_up.id, reason=str(rejection.error), advice=advice_on(card, rejection.error))]
        if intent and intent.doubt:
            return [intent.doubt]
        match intent:
            case Intent(status="succeeded"):
                return [intent.as_paid()]
            case Intent(status="processing"):
                return [Pending(top_up=top_up.id, reference=intent.id)]
            case Intent(status="requires_action"):
                reason = "authentication_required: The bank wants the customer's consent."
                return [Failed(top_up=top_up.id, reason=reason, advice=Advice("when_saved_again"))]
            case Intent(failure=str(reason), last_payment_error=error):
                return [Failed(top_up=top_up.id, reason=reason, advice=advice_on(card, error) if error else None)]
        # Another process may be half-way through charging it.
        return [] if may_charge else [Failed(top_up=top_up.id, reason="The card was not charged in time.")]

    async def _find_refill(self, top_up: TopUp, card: Card) -> Intent | None:
        if top_up.reference:
            return await self._client.get(path_of("payment_intents", top_up.reference), Intent)
        made = await self._intents_of(card, top_up.created_at)  # Stripe forgets a key after a day.
        return next((intent for intent in made if intent.ours.top_up == top_up.id), None)

    async def _intents_of(self, card: Card, since: datetime) -> list[Intent]:
        recent = created_since(since - _CLOCKS_DIFFER_BY)
        with unless_missing():
            return await self._client.all("payment_intents", Intent, customer=card.customer, **recent)
        return []  # The customer is gone, which a charge will be told too.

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
            metadata=self._metadata(top_up),
        )


def _for_paying(top_up: TopUp, metadata: dict[str, str]) -> dict[str, Any]:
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
        "payment_intent_data": {"metadata": metadata},
    }
