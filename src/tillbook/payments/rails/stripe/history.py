"""Reading Stripe's history. Its lists go by when an object was made, so only its events say what has changed since."""

from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from tillbook.errors import Refusal
from tillbook.payments.rails.rail import Window
from tillbook.payments.rails.stamps import Stamper
from tillbook.payments.rails.stripe import events, monthly_invoices
from tillbook.payments.rails.stripe.billing import news
from tillbook.payments.rails.stripe.client import Client, Forbidden
from tillbook.payments.rails.stripe.objects import Dispute, Envelope, Intent, Refund, decode
from tillbook.payments.records.facts import Fact, Paid

_EVENTS_LAST = timedelta(days=28)
"""Events are relied on for this long. Stripe keeps them for 30 days."""
_SETTLED_AFTER = timedelta(days=60)
"""A bank debit has cleared after this long, and a refund can no longer fail. A dispute has no such end."""

_List = tuple[str, Callable[[bytes], Sequence[Fact]], dict[str, Any]]


async def read_history(client: Client, stamper: Stamper, window: Window, *, live: bool) -> AsyncIterator[Fact]:
    """Yield the window's facts. A record that cannot be read is skipped, and its error is raised at the end."""
    unreadable: Refusal | None = None
    for path, read, filters in [_plans_invoices(stamper, window, live), *_lists(stamper, window)]:
        async for body in _each(client, path, filters):
            try:
                facts = read(body)
            except Refusal as refusal:
                unreadable = unreadable or refusal
                continue
            for fact in facts:
                if not isinstance(fact, Paid) or fact.top_up:
                    yield fact
    if unreadable:
        raise unreadable


async def _each(client: Client, path: str, filters: dict[str, Any]) -> AsyncIterator[bytes]:
    try:
        async for body in client.each(path, **filters):
            yield body
    except Forbidden:
        if path != "invoices":  # A key that may not read invoices has made none.
            raise


def _plans_invoices(stamper: Stamper, window: Window, live: bool) -> _List:
    if window.since >= _horizon(window):
        paid = created_since(window.since) | {"type": "invoice.paid"}
        return "events", partial(news.of_paid_event, mark=stamper.mark, live=live), paid
    paid = created_since(window.since - _SETTLED_AFTER) | {"status": "paid"}
    return "invoices", partial(news.of_paid_invoice, mark=stamper.mark, live=live), paid


def _horizon(window: Window) -> datetime:
    return (window.until - _EVENTS_LAST).replace(hour=0, minute=0, second=0, microsecond=0)


def _lists(stamper: Stamper, window: Window) -> list[_List]:
    """Read the events newest first, so that a dispute's last turn is booked and its earlier ones change nothing."""
    horizon = _horizon(window)
    recent, older = created_since(window.since), created_since(window.since - _SETTLED_AFTER)
    payments = ("events", partial(events.of_payment, events.PAID), recent | {"type": events.PAID})
    changes = ("events", partial(_later_event, stamper), recent)
    invoices = ("events", partial(monthly_invoices.of_event, stamper), recent | {"type": "invoice.*"})
    if window.since >= horizon:
        return [payments, invoices, changes]
    # A dispute that no event tells of has stood as it is since the horizon, so that is its step.
    disputes = ("disputes", partial(_dispute, int(horizon.timestamp())), dict[str, Any]())
    invoices = ("invoices", partial(monthly_invoices.of_invoice, stamper), {"collection_method": "send_invoice"})
    return [("payment_intents", _intent, older), payments, invoices, changes, ("refunds", _refund, older), disputes]


def created_since(since: datetime) -> dict[str, Any]:
    return {"created": {"gte": max(0, int(since.timestamp()))}}


def _later_event(stamper: Stamper, body: bytes) -> list[Fact]:
    return events.after_payment(decode(body, Envelope).type, body, stamper)


def _intent(body: bytes) -> list[Fact]:
    intent = decode(body, Intent, "a payment")
    return [intent.as_paid()] if intent.status == "succeeded" else []


def _refund(body: bytes) -> list[Fact]:
    return decode(body, Refund, "a refund").as_facts()


def _dispute(at: int, body: bytes) -> list[Fact]:
    return decode(body, Dispute, "a dispute").as_facts(at)
