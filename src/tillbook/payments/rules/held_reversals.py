"""Holding back a refund or dispute that an operator may have corrected with an adjustment already.

An adjustment names no payment, so only a person can say whether it was for the same money. One review item keeps all
that the rail says about that money, and goes on keeping it once it is dismissed.
"""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from tillbook.core.credit.rules.sources import named_payment
from tillbook.core.reviews.rules import flag
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.currencies import format_local
from tillbook.payments.records.facts import Disputed, HeldReversal, Refunded, Reversal
from tillbook.payments.records.payments import Dispute, Payment
from tillbook.payments.rules import clawbacks
from tillbook.payments.rules.clawbacks import as_reported, local_change
from tillbook.reviews.records import REVIEWS_ABOUT, Review, ReviewKind

_KIND = ReviewKind.UNMATCHED_REVERSAL


def hold(account: LoadedAccount, rail: str, fact: Reversal, why: str) -> None:
    """Raise the item, unless the reversal has been booked or held in the meantime."""
    payment = named_payment(account, fact.payment_id)
    if (change := local_change(payment, fact)) and not keeper(account.found(REVIEWS_ABOUT, payment.id), fact):
        message = f"{_what(rail, payment, change)}, by {fact.id}. Nothing moved, because {why}"
        proposal, version = msgspec.to_builtins(HeldReversal(rail, (fact,))), account.context.new_id("")
        flag(account, _KIND, None, message, about=payment.id, version=version, proposal=proposal)
        _attend(account, rail, payment, fact)


def keep_out(account: LoadedAccount, fact: Reversal) -> bool:
    """Add a report to the item that holds its money, and tell a person if the sum changes. Return whether one does."""
    if not (kept := keeper(account.found(REVIEWS_ABOUT, fact.payment_id), fact)):
        return False
    item, held = kept
    booked = named_payment(account, fact.payment_id)
    if not is_news(booked, held, fact):
        return True
    payment = as_reported(booked, *held.reports)
    item = replace(item, proposal=msgspec.to_builtins(replace(held, reports=(*held.reports, fact))))
    if change := local_change(payment, fact):
        what = _what(held.rail, payment, change)
        if item.resolution:
            message = f"{what}, by {fact.id}. Nothing moved, because its earlier outcome was left to an adjustment."
            flag(account, _KIND, None, message, about=payment.id, version=(item.id, len(held.reports)))
        else:
            item = replace(item, message=f"{item.message} Since then, {what}. Approving books that too.")
    account.put(item)
    _attend(account, held.rail, payment, fact)
    return True


def book(account: LoadedAccount, held: HeldReversal) -> None:
    """Book the reports. Disputes come first and latest first, so that nothing is taken only to be given back."""
    for dispute in sorted((each for each in held.reports if isinstance(each, Disputed)), key=lambda each: -each.step):
        clawbacks.disputed(account, held.rail, dispute)
    for refund in reversed(held.reports):
        if isinstance(refund, Refunded):
            clawbacks.refunded(account, held.rail, refund)


def held_in(item: Review) -> HeldReversal | None:
    return msgspec.convert(item.proposal, HeldReversal) if item.kind is _KIND and item.proposal else None


def keeper(items: Iterable[Review], fact: Reversal) -> tuple[Review, HeldReversal] | None:
    """Look for the item that holds this money back. The ledger's own refunds always follow their rail."""
    if isinstance(fact, Refunded) and fact.is_the_ledgers:
        return None
    for item in sorted((item for item in items if item.about == fact.payment_id), key=lambda item: item.created_at):
        held = held_in(item) if item.resolution != "booked" else None
        if held and any(_may_be_the_same_money(report, fact) for report in held.reports):
            return item, held
    return None


def is_news(payment: Payment, held: HeldReversal, fact: Reversal) -> bool:
    return as_reported(payment, *held.reports, fact) != as_reported(payment, *held.reports)


def _may_be_the_same_money(held: Reversal, new: Reversal) -> bool:
    """A rail may report one sum as a dispute, a reversal and a refund. It says so on the dispute, which comes first."""
    if held.id == new.id:
        return True
    if isinstance(held, Disputed) and isinstance(new, Disputed):
        return any(Dispute(each.id, each.state).is_reversal for each in (held, new))
    return any(isinstance(each, Disputed) and each.may_be_refund for each in (held, new))


def _attend(account: LoadedAccount, rail: str, payment: Payment, fact: Reversal) -> None:
    """A dispute must be answered in time, and the card must not be charged again, whoever takes the money back."""
    if isinstance(fact, Disputed):
        before = next((dispute for dispute in payment.disputes if dispute.id == fact.id), None)
        after = next(dispute for dispute in as_reported(payment, fact).disputes if dispute.id == fact.id)
        clawbacks.attend_to(account, rail, payment, before, after)


def _what(rail: str, payment: Payment, change: int) -> str:
    outcome = "went back to the customer" if change > 0 else "stays yours after all"
    return f"{rail} reports that {format_local(abs(change), payment.currency)} of payment {payment.id} {outcome}"
