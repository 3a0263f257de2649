"""Billing one call as its provider reports it."""

from contextlib import suppress
from fractions import Fraction

import msgspec
from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.pricing.price import Used
from tillbook.pricing.usage import TOTALS_OF, Usage
from tillbook.rules.bill_commands import ReconcileCall
from tillbook.rules.bill_records import RECONCILIATION, Finding, Kind, Outcome
from tillbook.rules.billing import quoted, with_terms
from tillbook.rules.book import Book
from tillbook.rules.corrections import bill_correction
from tillbook.rules.holds import call_of
from tillbook.rules.records import Charge, EntryKind, HoldState, ReviewKind, hold_id_of
from tillbook.rules.reviews import flag, review_id

ROUNDING = 3
"""Micro-dollars by which a call's reported cost may differ from the sum of its rounded lines."""


def reconcile_call(book: Book, command: ReconcileCall) -> Finding | None:
    """A report corrects a call once, and never undoes a later report. A call that is under way is left alone."""
    hold, standing = book.holds.get(hold_id_of(command.charge_id)), book.charges.get(command.charge_id)
    if hold and (hold.settling or hold.state in (HoldState.OPEN, HoldState.RELEASED)):
        return None
    if standing and standing.reconciled_at and command.as_of <= standing.reconciled_at:
        return None
    before = standing or call_of(book, book.hold(hold_id_of(command.charge_id)))
    if command.is_orphan:
        used, call = Used(), replace(before, amount=0, cost=0, absorbed=0, usage=None, lines=(), estimated=False)
    else:
        used = _as_reported(before, command)
        terms = before if standing or not hold else with_terms(book, before, used, hold.markups, hold.alternatives)
        call = _repriced(book, terms, used, command, is_billed=standing is not None)
    if (kind := _kind(standing, call, command)) is None:
        return None

    finding = finding_of(kind, before, call)
    if command.approval_above is not None and max(abs(finding.amount), abs(finding.cost)) > command.approval_above:
        finding = replace(finding, outcome=_ask(book, command, finding))
    if finding.outcome == "booked" and not command.dry_run:
        call = replace(call, reconciled_at=command.as_of)
        bill_correction(book, call, used, command, RECONCILIATION, EntryKind.ADJUSTMENT)
    return finding


def approval_id(command: ReconcileCall) -> str:
    return review_id(ReviewKind.LARGE_CORRECTION, command.charge_id, _claim(command))


def is_caller_priced(call: Charge) -> bool:
    return bool(call.amount + call.absorbed) and not call.lines and not call.estimated


def _as_reported(before: Charge, command: ReconcileCall) -> Used:
    return Used(
        usage=_overlaid(before.usage, command.counts) if command.counts else None,
        cost=None if command.counts else command.cost,
        provider=command.provider,
        served_model=command.model,
        service_tier=command.service_tier,
        provider_request_id=command.provider_request_id,
    )


def _repriced(book: Book, before: Charge, used: Used, command: ReconcileCall, *, is_billed: bool) -> Charge:
    """What the provider says that a call cost replaces our figure, but sets no price where usage does."""
    call = replace(before, provider_request_id=before.provider_request_id or used.provider_request_id)
    has_price = is_billed and (before.lines or is_caller_priced(before))
    if (used.usage and not is_caller_priced(before)) or (used.cost is not None and not has_price):
        call, _ = quoted(book.world.price_books[before.price_book], before, used)
        if is_billed and (call.lines, call.usage) == (before.lines, before.usage):
            call = replace(call, cost=before.cost)
    if command.cost is not None and abs(command.cost - call.cost) > ROUNDING:
        call = replace(call, cost=command.cost)
    return call


def _overlaid(usage: Usage | None, reported: dict[str, int]) -> Usage:
    """Units that the report leaves out stay as they are, or shrink with their total if they no longer fit."""
    counts = usage.counts() if usage else {}
    with suppress(InvalidRequest):
        return Usage(**counts | reported)
    shares = {unit: Fraction(reported[unit], counts[unit]) for unit in reported.keys() & counts.keys()}
    shrunk = {
        unit: int(n * min([1, *(shares.get(total, 1) for total in TOTALS_OF[unit])])) for unit, n in counts.items()
    }
    return Usage.reported(shrunk | reported)


def _kind(standing: Charge | None, call: Charge, command: ReconcileCall) -> Kind | None:
    if standing is None:
        return "crashed" if call.usage or call.cost else None
    if standing.estimated and not call.estimated and not command.is_orphan:
        return "estimated"
    if (call.amount, call.absorbed, call.usage) != (standing.amount, standing.absorbed, standing.usage):
        return "orphan" if command.is_orphan else "usage"
    return "cost" if call.cost != standing.cost else None


def finding_of(kind: Kind, before: Charge, call: Charge) -> Finding:
    amount = max(0, call.amount - before.refunded) - (before.amount - before.refunded)
    cost = 0 if call.byok else call.cost - before.cost
    return Finding(kind=kind, outcome="booked", about=call.id, account=call.account, amount=amount, cost=cost)


def _ask(book: Book, command: ReconcileCall, finding: Finding) -> Outcome:
    """A person's answer holds for every report that says the same."""
    if review := book.reviews.get(approval_id(command)):
        return review.resolution or "waiting"
    if not command.dry_run:
        message = (
            f"{command.provider}'s report changes this call by {format_usd(finding.amount)} for the customer, "
            f"and by {format_usd(finding.cost)} in cost ({finding.kind})."
        )
        proposal = msgspec.to_builtins(command)
        flag(book, ReviewKind.LARGE_CORRECTION, command.charge_id, message, proposal=proposal, version=_claim(command))
    return "waiting"


def _claim(command: ReconcileCall) -> object:
    return command.is_orphan, command.counts, command.cost, command.model, command.service_tier
