"""The console's pages for the queue of everything that needs a person."""

from starlette.responses import Response

from tillbook.core.calls.pages.console import refund_form, run_refund
from tillbook.core.reviews.rules import check_open
from tillbook.errors import InvalidRequest
from tillbook.money.currencies import DECIMALS, USD, format_local, minor_units
from tillbook.payments.operations.payments import RecordPayment
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import MAYBE_OVERCHARGED, Review, ReviewKind
from tillbook.server.console import ROOT
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.queries import ROWS

KINDS: dict[str, str] = {kind: kind.replace("_", " ").capitalize() for kind in ReviewKind}
KINDS |= {
    ReviewKind.RELEASE_AFTER_CHARGE: "Released after its charge",
    ReviewKind.SETTLE_AFTER_RELEASE: "Usage after a release",
    ReviewKind.UNPRICED_USAGE: "Usage with no price",
    ReviewKind.PROVIDER_TROUBLE: "A provider refuses your account",
    ReviewKind.REFUSED_FIELD: "Refused request field",
    ReviewKind.UNCONFIRMED_CALL: "Unanswered call",
    ReviewKind.EXPIRED_CALLS: "Calls that never ended",
    ReviewKind.DEAD_DELIVERY: "Failed delivery",
    ReviewKind.REFUND_FAILED: "Failed refund",
    ReviewKind.PAYOUT_FAILED: "Failed payout",
    ReviewKind.PRICE_CHANGE: "Held price change",
    ReviewKind.RESTORED: "The ledger was restored",
}

ERRAND_SUBJECTS = {"msg_pay_": "payout", "msg_ref_": "refund", "msg_top_": "top-up"}
"""The subject of an errand, by the beginning of its id."""

pages = Pages()


@pages.page("/review")
async def _queue(visit: Visit) -> Response:
    kind = ReviewKind(wanted) if (wanted := visit.query("kind")) in KINDS else None
    reviews = await visit.queries.reviews(False, visit.query("after"), ROWS, kind)
    return visit.page("review.html", reviews=reviews, kind=kind, counts=await visit.queries.open_reviews())


@pages.action("/review/{id}/resolve")
async def _resolve(visit: Visit) -> Response:
    _check_is_ours(visit, await visit.run(ResolveReview, review_id=visit.id(), book=visit.form.get("answer") == "book"))
    return back_to_queue(visit, "resolved")


async def _refund_form(visit: Visit) -> Form:
    review = await visit.queries.review(visit.id())
    check_open(review)
    return refund_form(await visit.queries.charge(_charge_of(review)), link(ROOT, "review"))


@pages.action("/review/{id}/refund", _refund_form)
async def _refund(visit: Visit) -> Response:
    review = await visit.queries.review(visit.id())
    await run_refund(visit, _charge_of(review), review.id)
    return back_to_queue(visit, "booked")


async def _credit_form(visit: Visit) -> Form:
    review, payment = await _unmatched(visit)
    check_open(review)
    currency = _currency(payment)
    paid = format_local(int(payment["local_amount"]), currency).split()[0] if currency == payment["currency"] else ""
    fields = [
        Field("account", "Account", value=review.account),
        Field("amount", f"Credit in {currency}", "money", "Leave out any fee that was part of it.", paid),
    ]
    what_came = review.message.partition(" Refund it there")[0].replace(", so dismiss this item", "")
    about = f"{what_came} A payment is credited only once, even if its rail reports it again."
    return Form("Credit this payment", about, fields, "Credit payment", link(ROOT, "review"))


@pages.action("/review/{id}/credit", _credit_form)
async def _credit(visit: Visit) -> Response:
    review, payment = await _unmatched(visit)
    if review.resolution == "dismissed":
        check_open(review)
    _check_is_ours(visit, review)
    currency = _currency(payment)
    terms = {"currency": currency, "local_amount": minor_units(visit.form.get("amount", ""), currency)}
    await visit.run(
        RecordPayment, account=visit.form.get("account"), payment_id=review.about, rail=payment["rail"], **terms
    )
    return back_to_queue(visit, "booked")


async def _unmatched(visit: Visit) -> tuple[Review, dict[str, str]]:
    review = await visit.queries.review(visit.id())
    if review.kind is not ReviewKind.UNMATCHED_PAYMENT or review.proposal is None:
        raise InvalidRequest("This item has no payment that could be credited.")
    return review, review.proposal


def _check_is_ours(visit: Visit, review: Review) -> None:
    """Tell the visitor if someone else has closed the item since the page was shown."""
    if not review.was_resolved_by(visit.token.name if visit.token else None):
        check_open(review)


def _charge_of(review: Review) -> str:
    if review.kind not in MAYBE_OVERCHARGED or review.charge_id is None:
        raise InvalidRequest("This item does not ask for a refund.")
    return review.charge_id


def _currency(payment: dict[str, str]) -> str:
    """Return the currency to credit in. A payment in a currency that has no rates is credited in dollars."""
    return payment["currency"] if payment["currency"] in DECIMALS else USD


def back_to_queue(visit: Visit, done: str) -> Response:
    page = visit.form.get("back")
    return go_to(link(ROOT, page if page in ("prices", "deliveries") else "review", done=done))
