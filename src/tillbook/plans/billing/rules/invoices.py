"""Booking what the rail invoiced. Each invoice books once."""

from tillbook.core.credit.rules.plan_credit import months, plan_payments
from tillbook.core.credit.rules.purchases import CENT, is_credited
from tillbook.core.reviews.rules import flag
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.money.amounts import format_usd, split
from tillbook.money.currencies import USD
from tillbook.payments.records.payments import MANUAL, Payment
from tillbook.plans.billing.rules.wishes import collection_of, note
from tillbook.plans.records.billing import Billed, PaidInvoice, invoice_key
from tillbook.plans.records.subscriptions import Period
from tillbook.plans.rules import timeline
from tillbook.plans.rules.calendar import add_months, span_at
from tillbook.plans.rules.payments import prepaid, receive, unused_value
from tillbook.reviews.records import ReviewKind

_ROUNDING = 50 * CENT
"""The rail and the ledger each prorate by themselves, and may differ by this much."""


def doubt(account: LoadedAccount, about: str, message: str) -> None:
    """Raise an item, unless one has said the same."""
    flag(account, ReviewKind.SUBSCRIPTION_IN_DOUBT, None, message, about=about, version=message)


def is_booked(account: LoadedAccount, invoice: PaidInvoice) -> bool:
    return invoice_key(account.id, invoice.id) in account.context[RECEIPTS]


def book(account: LoadedAccount, invoice: PaidInvoice, *, is_followed: bool) -> None:
    """Book an invoice's money and, if its subscription is the one that the ledger follows, the time that it buys."""
    account.put(Receipt(*invoice_key(account.id, invoice.id), digest=0, target=""))
    if invoice.currency != USD:
        message = f"Invoice {invoice.id} was paid in {invoice.currency}, and plans are in dollars. Nothing was booked."
        return doubt(account, invoice.id, message)
    billed = invoice.period or invoice.changed_to
    plan = billed.terms.plan if billed and billed.terms else timeline.current(account).plan
    payment = _receive(account, invoice, plan)
    note(account, credited=collection_of(account).credited + max(0, -invoice.total))
    if billed and not is_followed:
        message = (
            f"Account {account.id!r} paid {format_usd(max(0, invoice.total))} on invoice {invoice.id} while it had "
            "another paid subscription. The second one is canceled, and the money is held as prepaid. Refund it."
        )
        doubt(account, invoice.id, message)
    elif invoice.period:
        _book_period(account, invoice, invoice.period, payment)
    elif invoice.changed_to and invoice.total < 0:
        message = (
            f"Invoice {invoice.id} gave account {account.id!r} {format_usd(-invoice.total)} back for a downgrade. "
            "The account keeps its plan and credit until the period ends."
        )
        doubt(account, invoice.id, message)
    elif invoice.changed_to:
        _book_change(account, invoice, invoice.changed_to, invoice.total - invoice.tax, payment)
    return None


def _receive(account: LoadedAccount, invoice: PaidInvoice, plan: str) -> Payment | None:
    """Book each part that paid an invoice, with its share of the tax, and return the largest.

    What the rail did not take itself has the invoice's id. The balance that a change of plan left is prepaid already.
    """
    if invoice.total <= 0:
        return None
    collection = collection_of(account)
    held = min(invoice.from_balance, collection.credited)
    note(account, credited=collection.credited - held)
    left = unused_value(account, invoice.period.start) if invoice.period else prepaid(account)
    if (gone := held - invoice.tax * held // invoice.total - left) > _leeway(account):
        message = (
            f"The customer's balance paid {format_usd(gone)} of invoice {invoice.id} with money that had been refunded "
            f"or used since. Correct the balance at {collection.rail}."
        )
        doubt(account, invoice.id, message)
    parts = {**invoice.payments, invoice.id: max(0, invoice.total - sum(invoice.payments.values()) - held)}
    received, taxes = [], iter(split(invoice.tax, [*parts.values(), held]))
    for id, part in parts.items():
        tax = next(taxes)
        if part > tax and is_credited(account, id):
            message = f"Payment {id} was credited by hand, and has also paid for plan {plan!r}. Take that credit back."
            doubt(account, id, message)
        elif part > tax:
            received.append(
                receive(account, id, MANUAL if id == invoice.id else collection.rail, plan, part - tax, tax)
            )
    return max(received, key=lambda payment: payment.amount, default=None)


def _leeway(account: LoadedAccount) -> int:
    """Return how far unused time may differ. The rail counts a year in seconds, and the ledger in twelfths."""
    cut = {month.payment for month in months(account) if month.has_begun and not (month.price or month.credit)}
    return _ROUNDING + sum(payment.amount for payment in plan_payments(account) if payment.grant in cut) // 100


def _book_period(account: LoadedAccount, invoice: PaidInvoice, billed: Billed, payment: Payment | None) -> None:
    before = timeline.current(account)
    period = Period(billed.terms or before.terms, billed.start, billed.end)
    if invoice.is_renewal and invoice.changed_to:  # The rail has put off charging for a change until now.
        _book_change(account, invoice, invoice.changed_to, 0, None)
    timeline.pay_period(account, period, payment, price=invoice.total - invoice.tax if invoice.is_renewal else None)
    is_awaited = before.state == "past_due" and before.period_start == period.start
    if invoice.is_renewal and is_awaited and (wished := before.next_terms or before.terms) != period.terms:
        timeline.update(account, next_terms=wished)  # The rail heard of the change too late for this period.


def _book_change(
    account: LoadedAccount, invoice: PaidInvoice, billed: Billed, price: int, payment: Payment | None
) -> None:
    now, at = timeline.current(account), billed.start
    if now.is_paid and now.period_end == billed.end:
        period = now.period
    else:
        terms = invoice.changed_from or now.terms
        start, end = span_at(now.anchor, terms.months, at)
        period = Period(terms, start if end == billed.end else add_months(billed.end, -terms.months), billed.end)
    if now.quote and now.quote.quoted_at.replace(microsecond=0) == at:
        at = now.quote.quoted_at if now.quote.amount_due else billed.end  # What costs nothing adds no credit.
    timeline.pay_upgrade(account, period, billed.terms or period.terms, at, price, payment)
