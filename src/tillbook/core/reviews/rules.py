"""Raising an item for a person to look at, and closing it."""

from typing import Any

from msgspec.structs import replace

from tillbook.core.calls.records.calls import Charge
from tillbook.core.outbox.rules import announce
from tillbook.db.records import TILLBOOK, UNNAMED
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.reviews.records import MAYBE_UNBILLED, REVIEWS, REVIEWS_ABOUT, Resolution, Review, ReviewKind, review_id


def flag(
    account: LoadedAccount,
    /,
    kind: ReviewKind,
    charge_id: str | None,
    message: str,
    unbooked: Charge | None = None,
    message_id: str | None = None,
    about: str | None = None,
    cause: str | None = None,
    version: object = None,
    proposal: dict[str, Any] | None = None,
) -> Review:
    """Raise a review item. Its id follows from its content, so a repeated cause raises one item.

    Each death of an outbox row is a new cause. An item that asks for approval has a `proposal`, and a `version` that
    tells it from other items about the same thing.
    """
    cause = account.context.new_id("") if message_id else cause or charge_id or about
    id = review_id(kind, cause, unbooked.digest if unbooked else version)
    if not message_id:
        announce(account, "review.opened", message, once=id, review=id, kind=kind, charge=charge_id, about=about)
    return account.put_unless_stored(
        Review(
            id=id,
            account=account.id,
            kind=kind,
            message=message,
            charge_id=charge_id,
            about=about,
            message_id=message_id,
            unbooked=unbooked,
            proposal=proposal,
            created_at=account.context.now,
        )
    )


def flag_again(account: LoadedAccount, kind: ReviewKind, about: str, message: str) -> Review:
    """Raise an item for a cause that has arisen anew, unless an earlier item about it is still open."""
    earlier = _items_about(account, about, kind)
    still_open = next((review for review in earlier if review.resolution is None), None)
    return still_open or flag(account, kind, None, message, about=about, version=len(earlier) or None)


def reopen(account: LoadedAccount, review: Review) -> None:
    """Reopen an item that was withdrawn before a person had answered it."""
    details = {"review": review.id, "kind": review.kind, "charge": review.charge_id, "about": review.about}
    announce(account, "review.opened", review.message, once=account.context.new_id(""), **details)
    account.put(replace(review, resolution=None, resolved_by=None, resolved_at=None))


def mend(account: LoadedAccount, subject: str, *kinds: ReviewKind, by: str | None = TILLBOOK) -> bool:
    """Close the open items of these kinds about a call, dispute, refund or payout. Return whether there were any."""
    mended = [review for review in _items_about(account, subject, *kinds) if review.resolution is None]
    for review in mended:
        close_review(account, review.id, "mended", by or UNNAMED)
    return bool(mended)


def check_open(review: Review, field: str | None = None) -> None:
    if review.resolution:
        ways = "correct" if review.kind in MAYBE_UNBILLED and review.resolution == "dismissed" else "correct or refund"
        advice = f" To change what the call is billed, {ways} {review.charge_id}." if review.charge_id else ""
        raise InvalidRequest(review.how_it_ended() + advice, **({"field": field} if field else {}))


def close_review(account: LoadedAccount, id: str | None, resolution: Resolution, actor: str | None) -> None:
    """Close an item. An item that is closed already keeps its first resolution."""
    if id and (review := account[REVIEWS][id]).resolution is None:
        account.put(replace(review, resolution=resolution, resolved_by=actor, resolved_at=account.context.now))


def _items_about(account: LoadedAccount, subject: str, *kinds: ReviewKind) -> list[Review]:
    is_new = account.looked_up.stem in subject
    reviews = account[REVIEWS].records.values() if is_new else account.found(REVIEWS_ABOUT, subject)
    return [review for review in reviews if review.kind in kinds and (review.charge_id or review.about) == subject]
