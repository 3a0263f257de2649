"""A person's answer to a review item."""

import msgspec
from msgspec.structs import replace

from tillbook.errors import InvalidRequest, NotFound
from tillbook.rules.approvals import is_withdrawn
from tillbook.rules.bill_commands import ReconcileCall, ReconcileTotal
from tillbook.rules.billing import bill
from tillbook.rules.book import Book
from tillbook.rules.call_records import HoldState
from tillbook.rules.commands import ResolveReview
from tillbook.rules.corrections import hold_after_its_settle
from tillbook.rules.holds import close
from tillbook.rules.reconciling import reconcile_call
from tillbook.rules.records import UNNAMED
from tillbook.rules.review_records import Review, ReviewKind
from tillbook.rules.variances import reconcile_total


def resolve_review(book: Book, command: ResolveReview) -> Review:
    """Close a review item, booking what it keeps or dismissing it."""
    review = book.reviews.get(command.review_id)
    if review is None:
        raise NotFound(f"There is no review item {command.review_id!r}.")
    if review.message_id:
        raise InvalidRequest(
            f"This item closes with its row: `tillbook outbox retry` or `resolve` {review.message_id}."
        )
    resolution = "booked" if command.book else "dismissed"
    if review.resolution == resolution:
        return replace(review, replayed=True)
    if review.resolution == "booked":
        advice = f"; refund {review.charge_id} to undo that" if review.unbooked else ""
        raise InvalidRequest(f"Review item {review.id} is booked{advice}.")
    if command.book and review.kind is not ReviewKind.PRICE_CHANGE:  # Its price book is stored beforehand.
        _book(book, review, command)
    return book.put(replace(review, resolution=resolution, resolved_by=command.actor, resolved_at=book.moment))


def proposed_correction(review: Review) -> ReconcileCall | ReconcileTotal | None:
    if review.kind is not ReviewKind.LARGE_CORRECTION:
        return None
    correction: ReconcileCall | ReconcileTotal = msgspec.convert(review.proposal, ReconcileCall | ReconcileTotal)
    return correction


def _book(book: Book, review: Review, command: ResolveReview) -> None:
    if review.unbooked:
        hold = hold_after_its_settle(book, review.unbooked.id)
        bill(book, review.unbooked, command, "settled after its hold was released")
        if hold:
            close(book, hold, HoldState.SETTLED)
        return
    if (correction := proposed_correction(review)) is None:
        raise InvalidRequest(f"Review item {review.id} keeps no usage to book; dismiss it.", field="book")
    correction.actor, correction.approval_above = command.actor or UNNAMED, None
    if isinstance(correction, ReconcileCall):
        finding = None if is_withdrawn(review) else reconcile_call(book, correction)
        is_booked = finding is not None and finding.outcome == "booked"
    elif is_booked := (variance := book.variances[correction.variance_id]).review_id == review.id:
        reconcile_total(book, replace(correction, reported=variance.reported, ours=variance.ours))
    if not is_booked:
        raise InvalidRequest(f"Later figures have overtaken review item {review.id}.", field="book")
