"""Review items, which are the things that wait for a person."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.calls.records.calls import Charge
from tillbook.db.records import TILLBOOK, UNNAMED, digest
from tillbook.db.table import KEEP_THE_FIRST, Table

Resolution = Literal["booked", "dismissed", "mended"]
ReviewState = Literal["open", "closed", "booked", "dismissed", "mended"]


class ReviewKind(StrEnum):
    RELEASE_AFTER_CHARGE = "release_after_charge"
    SETTLE_AFTER_RELEASE = "settle_after_release"
    UNPRICED_USAGE = "unpriced_usage"
    REFUSED_FIELD = "refused_field"
    UNPAID_STORAGE = "unpaid_storage"
    STORAGE_IN_DOUBT = "storage_in_doubt"
    PROVIDER_TROUBLE = "provider_trouble"
    NEVER_SETTLED = "never_settled"
    UNCONFIRMED_CALL = "unconfirmed_call"
    DOUBTFUL_TERMS = "doubtful_terms"
    EXPIRED_CALLS = "expired_calls"
    BATCH_IN_DOUBT = "batch_in_doubt"
    DEAD_SETTLE = "dead_settle"
    DEAD_DELIVERY = "dead_delivery"
    UNMATCHED_PAYMENT = "unmatched_payment"
    UNMATCHED_REVERSAL = "unmatched_reversal"
    PAYMENT_IN_DOUBT = "payment_in_doubt"
    SUBSCRIPTION_IN_DOUBT = "subscription_in_doubt"
    DISPUTE = "dispute"
    REFUND_FAILED = "refund_failed"
    PAYOUT_FAILED = "payout_failed"
    MISSED_EARNINGS = "missed_earnings"
    LARGE_CORRECTION = "large_correction"
    PRICE_CHANGE = "price_change"
    RESTORED = "restored"


MAYBE_OVERCHARGED = (ReviewKind.RELEASE_AFTER_CHARGE, ReviewKind.NEVER_SETTLED, ReviewKind.DOUBTFUL_TERMS)
"""The kinds of item that are mended by refunding their call."""

MAYBE_UNBILLED = (ReviewKind.SETTLE_AFTER_RELEASE, ReviewKind.UNCONFIRMED_CALL)
"""The kinds of item that are mended by billing their call."""


def review_id(kind: ReviewKind, cause: str | None, version: object) -> str:
    return f"rev_{digest((kind, cause, version)) % 2**64:016x}"


class Incident(Struct, frozen=True):
    """The part of an `expired_calls` item that the rules of every account may read."""

    id: str
    about: str
    created_at: datetime
    resolution: str | None


class Action(StrEnum):
    """Something that a person can do about an item. The console has a button for each, and the CLI a command."""

    BILL = "bill"
    APPROVE = "approve"
    DISMISS = "dismiss"
    CLOSE = "close"
    REFUND_CALL = "refund_call"
    CORRECT_CALL = "correct_call"
    LIST_HOLDS = "list_holds"
    LIST_MARKED_CALLS = "list_marked_calls"
    SET_PRICE = "set_price"
    REPRICE = "reprice"
    RECONCILE_PROVIDER = "reconcile_provider"
    RETRY = "retry"
    CHARGE = "charge"
    RELEASE = "release"
    DROP = "drop"
    SAY_OUTCOME = "say_outcome"
    CREDIT_PAYMENT = "credit_payment"
    REFUND_PAYMENT = "refund_payment"
    RECONCILE_RAIL = "reconcile_rail"
    CREATE_ACCOUNT = "create_account"
    ADJUST = "adjust"
    GRANT = "grant"
    SHOW_STATEMENT = "show_statement"
    SHOW_PAYOUTS = "show_payouts"
    CATCH_UP = "catch_up"
    CONFIRM_RAIL = "confirm_rail"
    RESUME_REFILLS = "resume_refills"
    LIST_RESTORED_KEYS = "list_restored_keys"
    LIST_SPOOL = "list_spool"


class Step(Struct, frozen=True):
    action: Action
    target: str = ""
    """The id or the name of what the action applies to."""


class Advice(Struct, frozen=True):
    """What an open item means now, in words for a person."""

    happened: str
    money: str
    to_do: str
    steps: tuple[Step, ...]
    """The actions that mend or end the item, the likeliest first."""
    config: str | None = None
    """The lines to put in the configuration file, if that is the mend."""


class Review(Struct, frozen=True, kw_only=True):
    """Something that a person should look at."""

    id: str
    account: str
    kind: ReviewKind
    message: str
    charge_id: str | None
    about: str | None = None
    """The id of the payment, dispute, refund, payout or response, or the name of the provider or model."""
    marked_calls: int | None = None
    """The number of charges with this item's mark or, for `expired_calls`, of unsettled calls. It is set on reading."""
    advice: Advice | None = None
    """What happened, how much money is at stake, and what to do. A list of items sets it on the open ones."""
    message_id: str | None = None
    """The dead row of the outbox that this item is about."""
    unbooked: Charge | None = None
    """Priced usage that resolving this item can book."""
    proposal: dict[str, Any] | None = None
    """The correction, price change or payment that waits for approval."""
    created_at: datetime
    resolution: Resolution | None = None
    """An item is `mended` when something other than an answer to it removes its cause."""
    resolved_by: str | None = None
    resolved_at: datetime | None = None
    replayed: bool = False

    @property
    def is_withdrawn(self) -> bool:
        """True if the item closed with no answer from a person."""
        return self.resolution == "mended" or (self.resolution == "dismissed" and self.resolved_by == TILLBOOK)

    def was_resolved_by(self, actor: str | None) -> bool:
        return self.resolution is not None and (self.resolved_by or UNNAMED) == (actor or UNNAMED)

    def how_it_ended(self) -> str:
        assert self.resolved_at
        what = "withdrawn" if self.is_withdrawn and self.resolution == "dismissed" else self.resolution
        when = f"{self.resolved_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC"
        return f"Review item {self.id} was {what} by {self.resolved_by or UNNAMED} on {when}."


# The items of the whole service have no account whose lock would keep two answers apart.
REVIEWS = Table(
    "reviews",
    Review,
    key="id",
    changing="message proposal resolution resolved_by resolved_at",
    on_conflict=KEEP_THE_FIRST,
    missing="There is no review item {!r}.",
    find="t.account || '' = k0 and t.id = k1",
    is_locked=True,
)
REVIEWS_ABOUT = REVIEWS.where("t.account = k0 and coalesce(t.charge_id, t.about) = k1", "text", "text")
"""An account's items about one thing. The look-up takes the account, and a charge's id or an item's `about`."""

INCIDENTS = Table("reviews", Incident, key="id", is_shared=True)
LATEST_INCIDENT = INCIDENTS.where(
    """t.kind = k0 and t.id = (
            select id from reviews where kind = 'expired_calls' order by length(about) desc, about desc limit 1)""",
    "text",
)
"""The newest `expired_calls` item. The look-up takes that kind's name."""


def is_about_a_mark(review: Review) -> bool:
    """Return True for an item about all calls with a mark.

    Release 0.1.0 stored one for each charge, with no `about`.
    """
    return review.kind is ReviewKind.UNPRICED_USAGE and review.about is not None


def counted(review: Review, calls: int) -> Review:
    count = "1 call has" if calls == 1 else f"{calls:,} calls have"
    return replace(review, marked_calls=calls, message=f"{review.message} {count} this mark.")


def with_unsettled(review: Review, holds: int, leases: int, accounts: int) -> Review:
    """Add the count of unsettled calls to an item. Leases are counted apart, since only a gateway knew their calls."""
    if not holds:
        return replace(review, marked_calls=0)
    what = [_counted(holds - leases, "call")] if holds > leases else []
    what += [f"any calls of {_counted(leases, 'lease')}"] if leases else []
    count = f"Unsettled, in {_counted(accounts, 'account')}: {' and '.join(what)}."
    return replace(review, marked_calls=holds, message=f"{review.message} {count}")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
