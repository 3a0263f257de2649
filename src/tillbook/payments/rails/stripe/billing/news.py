"""Stripe's events about subscriptions. One says only whose subscription to read."""

from tillbook.payments.rails.stripe.billing.objects import Named
from tillbook.payments.rails.stripe.objects import Event, Ours, decode
from tillbook.payments.records.facts import SubscriptionNews

TYPES = (
    *(f"customer.subscription.{what}" for what in ("created", "updated", "deleted", "paused", "resumed")),
    *(f"customer.subscription.pending_update_{what}" for what in ("applied", "expired")),
    *(f"invoice.{what}" for what in ("created", "paid", "payment_failed", "payment_action_required", "voided")),
    *(f"checkout.session.{what}" for what in ("completed", "expired")),
)


def of_event(body: bytes, mark: str, *, live: bool) -> list[SubscriptionNews]:
    event = decode(body, Event[Named])
    return _of(event.data.object, event.id, mark, live)


def of_paid_event(body: bytes, mark: str, *, live: bool) -> list[SubscriptionNews]:
    return _of(decode(body, Event[Named]).data.object, None, mark, live)


def of_paid_invoice(body: bytes, mark: str, *, live: bool) -> list[SubscriptionNews]:
    return _of(decode(body, Named, "an invoice"), None, mark, live)


def _of(found: Named, event: str | None, mark: str, live: bool) -> list[SubscriptionNews]:
    is_invoice = found.object == "invoice"
    details = found.subscription or found.subscription_details
    ours = ((details and details.metadata) or Ours()) if is_invoice else found.ours
    if not (ours.ledger == mark and ours.account and found.customer and found.livemode == live):
        return []
    paid = found.id if is_invoice and found.status == "paid" else None
    return [SubscriptionNews(account=ours.account, customer=found.customer, event=event, paid_invoice=paid)]
