"""A person's answer to a review item."""

from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tillbook.core.calls.arguments import labels_of
from tillbook.core.calls.records.calls import CHARGES, REPORTED_CHARGE, Charge, Hold, HoldState
from tillbook.core.calls.rules.billing import bill
from tillbook.core.calls.rules.corrections import hold_after_its_settle
from tillbook.core.calls.rules.holds import close
from tillbook.core.reviews.rules import check_open, mend
from tillbook.db.records import TILLBOOK, UNNAMED
from tillbook.engine import READERS, CommandById, LoadedAccount, Needs, Page, Paged, Services, Spec
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.payments.operations.facts import of_reversal
from tillbook.payments.rules import held_reversals
from tillbook.prices.jobs.updates import PriceUpdates
from tillbook.reconcile.jobs.findings import Findings
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reconcile.operations.totals import ReconcileTotal
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.advice.kinds import advised
from tillbook.reviews.queries import ReviewFilter, ReviewQueries
from tillbook.reviews.records import MAYBE_UNBILLED, REVIEWS, REVIEWS_ABOUT, Review, ReviewKind, ReviewState


class ResolveReview(CommandById[Review], kw_only=True, tag="resolve_review"):
    """Dismiss a review item or, with `book`, bill the usage or approve the change that it keeps."""

    review_id: Name
    book: bool = False

    spec = Spec(
        "POST /v1/reviews/{review_id}/resolve",
        positional=("review_id",),
        adds_credit=True,
        claws_back=True,
        corrects_calls=True,
    )

    def needs(self, account: LoadedAccount) -> Needs:
        yield REVIEWS.by_key(account.id, self.review_id)

    def further_needs(self, account: LoadedAccount) -> Needs:
        review = account[REVIEWS].get(self.review_id)
        if review and (correction := proposed_correction(review)):
            yield from correction.needs(account)
        if review and (held := held_reversals.held_in(review)):
            for report in held.reports:
                yield from of_reversal(account.id, report)
        if review and (call := review.unbooked):
            yield REVIEWS_ABOUT(account.id, call.id)
            if call.provider_request_id:
                yield REPORTED_CHARGE(account.id, call.provider_request_id, call.digest)

    def apply(self, account: LoadedAccount) -> Review:
        """Close a review item, booking what it keeps or dismissing it. An item is resolved once."""
        review = account[REVIEWS].find(self.review_id)
        if review.message_id:
            check_open(review)
            raise InvalidRequest(
                f"This item closes with its row: `tillbook outbox retry` or `resolve` {review.message_id}."
            )
        resolution = "booked" if self.book else "dismissed"
        is_a_retry = review.resolution == resolution and review.was_resolved_by(self.actor)
        # Whoever mends a cause may go on to dismiss its item, and that contradicts no one's answer.
        if is_a_retry or (review.is_withdrawn and not self.book):
            return replace(review, replayed=True)
        if review.kind is ReviewKind.LARGE_CORRECTION and review.resolution == "dismissed" and review.is_withdrawn:
            raise _overtaken(review)
        check_open(review, "book" if self.book else None)
        if self.book and review.kind is not ReviewKind.PRICE_CHANGE:  # A job stores its price book.
            _book(account, review, self)
        return account.put(replace(review, resolution=resolution, resolved_by=self.actor, resolved_at=account.moment))

    async def find_account(self, services: Services) -> str:
        return (await services.queries.review(self.review_id)).account

    async def perform(self, services: Services) -> Review:
        review = await services.queries.review(self.review_id) if self.book else None
        if not (review and review.proposal and review.account == self.account):
            return await self.submit(services)
        if review.kind is ReviewKind.PRICE_CHANGE:
            return await services[PriceUpdates].approve(review, self)
        if (correction := proposed_correction(review)) is None:
            return await self.submit(services)
        from tillbook.reconcile.jobs import totals  # Most processes never read a report.

        findings = Findings(services.engine, dry_run=False, actor=TILLBOOK, approval_above=correction.approval_above)
        compare_again = partial(totals.compare, services.database, findings, correction.provider, {}, ())
        await compare_again()  # Calls may have explained a variance since it was raised.
        resolved = await self.submit(services)
        await compare_again()  # A variance may have stood in for this call.
        return resolved


class ListReviews(Paged[Page[Review]], kw_only=True, tag="reviews"):
    """List what a person should look at, oldest first. Each open item has its `advice`."""

    include_resolved: bool = False
    state: Annotated[ReviewState, Meta(description='"open", "closed", "booked", "dismissed" or "mended"')] | None = None
    """This overrides `include_resolved`."""
    kind: ReviewKind | None = None
    account: Name | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    until: Annotated[datetime, Meta(tz=True)] | None = None

    spec = Spec("GET /v1/reviews", roles=READERS)

    async def perform(self, services: Services) -> Page[Review]:
        state = self.state or (None if self.include_resolved else "open")
        wanted = ReviewFilter(state, self.kind, self.account, self.since, self.until)
        items = await ReviewQueries(services.database).matching(wanted, self.cursor, self.limit)
        return self.page([await advised(services, item) for item in items])


class ListReviewHolds(Paged[Page[Hold]], kw_only=True, tag="review_holds"):
    """List the holds of an `expired_calls` item whose calls are still unsettled, oldest first."""

    review_id: Name

    spec = Spec("GET /v1/reviews/{review_id}/holds", roles=READERS, positional=("review_id",))

    async def perform(self, services: Services) -> Page[Hold]:
        await services.queries.review(self.review_id)
        return self.page(await services.queries.unsettled_holds(self.review_id, self.cursor, self.limit))


def proposed_correction(review: Review) -> ReconcileCall | ReconcileTotal | None:
    if review.kind is not ReviewKind.LARGE_CORRECTION:
        return None
    correction: ReconcileCall | ReconcileTotal = msgspec.convert(review.proposal, ReconcileCall | ReconcileTotal)
    return correction


def _book(account: LoadedAccount, review: Review, command: ResolveReview) -> None:
    if held := held_reversals.held_in(review):
        held_reversals.book(account, held)
        return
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
        finding = correction.apply(account)
        is_booked = finding is not None and finding.outcome == "booked"
    elif is_booked := (variance := account[VARIANCES][correction.variance_id]).review_id == review.id:
        replace(correction, reported=variance.reported, ours=variance.ours).apply(account)
    if not is_booked:
        raise _overtaken(review)


def _check_not_recorded(account: LoadedAccount, call: Charge) -> None:
    """Refuse to bill a response that the caller has billed with `record` after its settle was refused."""
    other = account.charge_reported_as(call.provider_request_id, call.digest) if call.provider_request_id else None
    if other and other.held is None:
        raise InvalidRequest(f"This response was recorded as {other.id}, so it is billed already.", field="book")


def _check_is_the_same_call(kept: Charge, billed: Charge | None) -> None:
    """Refuse if the id was since settled with other labels, which is possible once its hold is gone."""
    if billed and (labels_of(billed), billed.occurred_at) != (labels_of(kept), kept.occurred_at):
        raise InvalidRequest(f"{kept.id} has since been billed on other terms; correct it instead.", field="book")


def _overtaken(review: Review) -> InvalidRequest:
    return InvalidRequest(f"Later figures have overtaken review item {review.id}.", field="book")
