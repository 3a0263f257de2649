"""Reading how an account's checkouts, subscriptions and invoices stand at Stripe."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar

from tillbook.core.credit.rules.purchases import CENT
from tillbook.errors import Refusal
from tillbook.outside import path_of
from tillbook.payments.rails.stripe.billing.catalog import Catalog
from tillbook.payments.rails.stripe.billing.objects import CheckoutSession, Invoice, Line, Subscription, moment
from tillbook.payments.rails.stripe.client import Client, unless_missing
from tillbook.payments.rails.stripe.history import created_since
from tillbook.payments.rails.stripe.objects import Object, Ours, decode
from tillbook.plans.records.billing import (
    Billed,
    Checkout,
    Collection,
    PaidInvoice,
    RailSubscription,
    Reading,
    Told,
    UnpaidInvoice,
)

T = TypeVar("T")
IsBooked = Callable[[str], Awaitable[bool]]

_LISTS_LAG_BY = timedelta(hours=1)
_STATES: dict[str, Literal["incomplete", "trialing", "running", "ended"]] = {
    "incomplete": "incomplete",
    "trialing": "trialing",
    "active": "running",
    "past_due": "running",
    "unpaid": "running",
    "paused": "running",
    "canceled": "ended",
    "incomplete_expired": "ended",
}


class Reader:
    def __init__(self, client: Client, catalog: Catalog, mark: str, account: str) -> None:
        self._client, self._catalog, self._owner = client, catalog, (mark, account)

    async def read(self, customers: Sequence[str], known: Collection, is_booked: IsBooked) -> Reading:
        """Read in the order in which things come about, so that whatever has left one list is in the next."""
        open_ones = customers if known.may_have_checkout else ()
        sessions = await self._of("checkout/sessions", CheckoutSession, open_ones, status="open")
        listed = await self._of("subscriptions", Subscription, customers, status="all", expand=["data.schedule"])
        subscriptions = {each.id: each for each in listed if self._is_ours(each) or each.id == known.subscription}
        if known.subscription and known.subscription not in subscriptions:  # A deleted customer has no lists.
            with unless_missing():
                path = path_of("subscriptions", known.subscription)
                subscriptions[known.subscription] = await self._client.get(path, Subscription, expand=["schedule"])
        since = created_since(known.read_from - _LISTS_LAG_BY) if known.read_from and len(customers) == 1 else {}
        billed = customers if subscriptions else ()
        invoices = [
            invoice
            for invoice in await self._of("invoices", Invoice, billed, expand=["data.payments"], **since)
            if invoice.subscription and invoice.subscription.subscription in subscriptions
        ]
        unpaid = [invoice for invoice in invoices if invoice.status not in ("paid", "void")]
        paid = [invoice for invoice in invoices if invoice.status == "paid" and not await is_booked(invoice.id)]
        return Reading(
            rail=known.rail,
            live=known.live,
            subscriptions=tuple([await self._subscription(each, unpaid) for each in subscriptions.values()]),
            paid=tuple([await self._paid(invoice) for invoice in paid]),
            unpaid=tuple(map(_unpaid, unpaid)),
            checkouts=tuple(
                Checkout(session.id, _number(session.ours.request), session.url)
                for session in sessions
                if session.mode == "subscription" and self._is_ours(session)
            ),
            read_from=moment(min(each.created for each in [*unpaid, invoices[-1]])) if invoices else None,
        )

    async def _of(self, path: str, kind: type[T], customers: Sequence[str], **filters: Any) -> list[T]:
        """List the customers' objects, oldest first."""
        found: list[T] = []
        for customer in customers:
            with unless_missing():
                found += reversed(await self._client.all(path, kind, customer=customer, **filters))
        return sorted(found, key=lambda each: getattr(each, "created", 0))

    def _is_ours(self, found: Object) -> bool:
        return (found.ours.ledger, found.ours.account) == self._owner

    async def _subscription(self, found: Subscription, unpaid: list[Invoice]) -> RailSubscription:
        if found.status not in _STATES or not found.items.data:
            raise Refusal(f"Stripe's subscription {found.id} has no items, or the unknown status {found.status!r}.")
        priced = [(await self._catalog.terms_of(item.price, item.quantity), item) for item in found.items.data]
        terms, item = next((each for each in priced if each[0]), priced[0])
        next_terms, end = terms, item.current_period_end
        for phase in found.schedule.phases if found.schedule else ():
            if phase.start_date <= end < phase.end_date:
                planned = [await self._catalog.terms_of(each.price, each.quantity) for each in phase.items]
                next_terms = next(filter(None, planned), None)
        ours, pending = found.ours, found.pending_update
        return RailSubscription(
            id=found.id,
            customer=found.customer,
            state=_STATES[found.status],
            terms=terms,
            next_terms=next_terms,
            period_end=moment(end),
            ended_at=moment(found.ended_at) if found.ended_at else None,
            is_canceled=found.cancel_at_period_end or (found.cancel_at is not None and found.cancel_at <= end),
            is_paused=found.status == "paused" or found.pause_collection is not None,
            awaits_first_payment=any(_is_first_and_under_way(invoice, found) for invoice in unpaid),
            told=Told(revision=_number(ours.revision) or 0, terms=ours.terms or "", is_canceled=ours.canceled == "yes"),
            request=_number(((pending.metadata or Ours()) if pending else ours).request),
            pending_invoice=found.latest_invoice if pending else None,
            item=item.id,
            schedule=found.schedule.id if found.schedule else None,
            has_cancel_date=found.cancel_at is not None and not found.cancel_at_period_end,
            keeps_cards=getattr(found.payment_settings, "save_default_payment_method", None) == "on_subscription",
        )

    async def _paid(self, invoice: Invoice) -> PaidInvoice:
        assert invoice.subscription
        lines = invoice.lines.data
        if invoice.lines.has_more:
            path = path_of("invoices", invoice.id) + "/lines"
            lines = [decode(line, Line, "an invoice's line") async for line in self._client.each(path)]
        lines.sort(key=lambda line: line.period.start)
        credited = await self._billed([line for line in reversed(lines) if line.is_proration and line.is_credit])
        changed_to = await self._billed([line for line in lines if line.is_proration and not line.is_credit])
        period = await self._billed([line for line in lines if line.is_period and line.amount > 0])
        is_renewal = invoice.billing_reason == "subscription_cycle"
        if changed_to and not period and (changed_to.end != credited.end if credited else is_renewal):
            # A new period can be a proration: in flexible billing mode, or if a cancellation cuts it short.
            period, changed_to = changed_to, None
        if not period and any(line.is_period for line in lines):
            changed_to = None  # A trial begins.
        payments = {
            each.payment.payment_intent: each.amount_paid * CENT
            for each in (invoice.payments.data if invoice.payments else ())
            if each.status == "paid" and each.payment.payment_intent and each.amount_paid
        }
        return PaidInvoice(
            id=invoice.id,
            subscription=invoice.subscription.subscription,
            total=invoice.paid_total * CENT,
            tax=invoice.paid_tax * CENT,
            currency=invoice.currency.upper(),
            payments=payments,
            from_balance=max(0, min(invoice.paid_total, -invoice.starting_balance)) * CENT,
            is_renewal=is_renewal,
            period=period,
            changed_to=changed_to,
            changed_from=credited.terms if credited else None,
        )

    async def _billed(self, lines: list[Line]) -> Billed | None:
        """Return the last of these lines that has a plan's price or, if none has, the last of all."""
        spans = [
            Billed(await self._catalog.terms_of(line.price, line.quantity), *map(moment, (span.start, span.end)))
            for line in reversed(lines)
            if (span := line.period).start < span.end
        ]
        return next((span for span in spans if span.terms), spans[0] if spans else None)


def _is_first_and_under_way(invoice: Invoice, subscription: Subscription) -> bool:
    """Return whether this first invoice is still being paid, which it can be while its subscription is active.

    A failure voids the invoice, or changes the subscription's status.
    """
    is_first = invoice.id == subscription.latest_invoice and invoice.billing_reason == "subscription_create"
    return is_first and invoice.status in ("draft", "open") and subscription.status in ("incomplete", "active")


def _unpaid(invoice: Invoice) -> UnpaidInvoice:
    assert invoice.subscription
    is_automatic = invoice.auto_advance and invoice.collection_method == "charge_automatically"
    return UnpaidInvoice(
        id=invoice.id,
        subscription=invoice.subscription.subscription,
        is_draft=invoice.status == "draft",
        is_untried_renewal=invoice.billing_reason == "subscription_cycle" and is_automatic and not invoice.attempted,
        is_open_change=invoice.billing_reason == "subscription_update" and invoice.status == "open",
        has_failed=invoice.status != "draft" and (invoice.attempted or invoice.collection_method == "send_invoice"),
        url=invoice.hosted_invoice_url,
    )


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
