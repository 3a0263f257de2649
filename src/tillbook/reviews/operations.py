"""A person's answer to a review item."""

import msgspec
from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, Charge, HoldState
from tillbook.core.calls.rules.billing import bill
from tillbook.core.calls.rules.corrections import hold_after_its_settle
from tillbook.core.calls.rules.holds import close
from tillbook.core.review_items import check_open, close_review, mend
from tillbook.db.records import UNNAMED
from tillbook.engine.commands import ResolveReview, labels_of
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.reconcile.commands import MendReview, ReconcileCall, ReconcileTotal
from tillbook.reconcile.operations.calls import reconcile_call
from tillbook.reconcile.operations.totals import reconcile_total
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.records import MAYBE_UNBILLED, REVIEWS, Review, ReviewKind


def resolve_review(account: LoadedAccount, command: ResolveReview) -> Review:
    """Close a review item, booking what it keeps or dismissing it. An item is resolved once."""
    review = account[REVIEWS].find(command.review_id)
    if review.message_id:
        check_open(review)
        raise InvalidRequest(
            f"This item closes with its row: `tillbook outbox retry` or `resolve` {review.message_id}."
        )
    resolution = "booked" if command.book else "dismissed"
    is_a_retry = review.resolution == resolution and review.was_resolved_by(command.actor)
    # Whoever mends a cause may go on to dismiss its item, and that contradicts no one's answer.
    if is_a_retry or (review.is_withdrawn and not command.book):
        return replace(review, replayed=True)
    if review.kind is ReviewKind.LARGE_CORRECTION and review.resolution == "dismissed" and review.is_withdrawn:
        raise _overtaken(review)
    check_open(review, "book" if command.book else None)
    if command.book and review.kind is not ReviewKind.PRICE_CHANGE:  # A job stores its price book.
        _book(account, review, command)
    return account.put(replace(review, resolution=resolution, resolved_by=command.actor, resolved_at=account.moment))


def mend_review(account: LoadedAccount, command: MendReview) -> None:
    close_review(account, command.review_id, "mended", command.actor)


def proposed_correction(review: Review) -> ReconcileCall | ReconcileTotal | None:
    if review.kind is not ReviewKind.LARGE_CORRECTION:
        return None
    correction: ReconcileCall | ReconcileTotal = msgspec.convert(review.proposal, ReconcileCall | ReconcileTotal)
    return correction


def _book(account: LoadedAccount, review: Review, command: ResolveReview) -> None:
    if review.unbooked:
        _check_not_recorded(account, review.unbooked)
        hold = hold_after_its_settle(account, review.unbooked.id)
        _check_is_the_same_call(review.unbooked, account[CHARGES].get(review.unbooked.id))
        bill(account, review.unbooked, command, "settled after its hold was released")
        if hold:
            close(account, hold, HoldState.SETTLED)
        mend(account, review.unbooked.id, *MAYBE_UNBILLED, by=command.actor)
        return
    if (correction := proposed_correction(review)) is None:
        raise InvalidRequest(f"Review item {review.id} keeps no usage to book; dismiss it.", field="book")
    correction.actor, correction.approval_above = command.actor or UNNAMED, None
    if isinstance(correction, ReconcileCall):
        finding = reconcile_call(account, correction)
        is_booked = finding is not None and finding.outcome == "booked"
    elif is_booked := (variance := account[VARIANCES][correction.variance_id]).review_id == review.id:
        reconcile_total(account, replace(correction, reported=variance.reported, ours=variance.ours))
    if not is_booked:
        raise _overtaken(review)


def _check_not_recorded(account: LoadedAccount, call: Charge) -> None:
    """A caller whose settle was refused may have billed the same response with `record`."""
    other = account.charge_reported_as(call.provider_request_id, call.digest) if call.provider_request_id else None
    if other and other.held is None:
        raise InvalidRequest(f"This response was recorded as {other.id}, so it is billed already.", field="book")


def _check_is_the_same_call(kept: Charge, billed: Charge | None) -> None:
    """Once a hold is gone, a caller can settle its id with other labels, and a charge's labels never change."""
    if billed and (labels_of(billed), billed.occurred_at) != (labels_of(kept), kept.occurred_at):
        raise InvalidRequest(f"{kept.id} has since been billed on other terms; correct it instead.", field="book")


def _overtaken(review: Review) -> InvalidRequest:
    return InvalidRequest(f"Later figures have overtaken review item {review.id}.", field="book")
