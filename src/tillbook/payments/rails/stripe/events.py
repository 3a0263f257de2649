"""What Stripe's events mean, whether they come by webhook or from its list."""

from tillbook.errors import Refusal
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe.objects import Dispute, Event, Intent, Ours, Refund, Session, Subject, decode, paid
from tillbook.payments.records.facts import Doubt, Fact, Failed, Pending

PAID = "payment_intent.succeeded"
EXPIRED = "The checkout expired."
_BOUNCED = "The bank debit failed."

OF_SESSIONS = frozenset(
    f"checkout.session.{what}" for what in ("completed", "expired", "async_payment_succeeded", "async_payment_failed")
)
_HARMLESS = frozenset(
    f"{family}.{what}"
    for family, kinds in {
        "payment_intent": "amount_capturable_updated canceled created partially_funded payment_failed processing "
        "requires_action succeeded",
        "charge": "captured expired failed pending refunded succeeded updated",
        "radar.early_fraud_warning": "created updated",
        "review": "closed opened",
    }.items()
    for what in kinds.split()
)
"""These events move no money, or tell of what another event tells too."""


def of_session(type: str, session: Session) -> list[Fact]:
    if not (top_up := session.ours.top_up):
        return []
    match type.removeprefix("checkout.session."), session:
        case "expired", _:
            return [Failed(top_up=top_up, reason=EXPIRED)]
        case "async_payment_failed", _:
            return [Failed(top_up=top_up, reason=_BOUNCED)]
        case "completed", Session(payment_status="unpaid"):
            return [Pending(top_up=top_up, reference=session.id)]
        case _, Session(payment_status="paid", payment_intent=str(id), amount_total=int(amount), currency=str(unit)):
            return [paid(session.ours, id, amount, unit, session.livemode)]
        case _, Session(payment_status="paid"):
            raise Refusal(f"Stripe's paid session {session.id} lacks its payment, amount or currency.")
    return []


def of_payment(type: str, body: bytes) -> list[Fact]:
    return [decode(body, Event[Intent]).data.object.as_paid()] if type == PAID else []


def after_payment(type: str, body: bytes, stamper: Stamper) -> list[Fact]:
    """Read an event as a refund or a dispute. An unknown event about a payment becomes a doubt."""
    match type.split("."):
        case ["refund", _] | ["charge", "refund", _]:
            return decode(body, Event[Refund]).data.object.as_facts()
        case ["charge", "dispute", _]:
            event = decode(body, Event[Dispute])
            return event.data.object.as_facts(event.created)
    if type in _HARMLESS or type in OF_SESSIONS:
        return []
    subject = decode(body, Event[Subject]).data.object
    if not subject.payment_id or stamper.is_another_ledgers((subject.metadata or Ours()).stamp):
        return []
    message = (
        f"Stripe sent the unknown event {type:.80} about payment {subject.payment_id}. "
        "See in its Dashboard whether money moved."
    )
    return [Doubt(payment_id=subject.payment_id, message=message, reversal=type)]
