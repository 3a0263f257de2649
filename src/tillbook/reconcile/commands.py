"""Commands that bring the books in line with providers' bills, with corrected prices and with earlier books."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from tillbook.core.accounts.records import Account
from tillbook.core.outbox.records import EventType
from tillbook.db.records import SERVICE
from tillbook.engine.commands import Command
from tillbook.errors import InvalidRequest
from tillbook.pricing.book import PriceBook
from tillbook.pricing.fields import Moment, Name, SignedAmount
from tillbook.pricing.terms import MarkupBps
from tillbook.reconcile.records import Figures, Finding
from tillbook.reviews.records import Review


class SetMarkup(Command[Account], kw_only=True, tag="set_markup"):
    """Set an account's own markup for a model, for `provider/*` or for everything. Without one, remove it."""

    markup_bps: MarkupBps | None = None
    model: Name = "*"


class Correction(Command[Finding | None], kw_only=True):
    """It answers `None` if there is nothing to correct."""

    account: Name = SERVICE
    approval_above: int | None = None
    dry_run: bool = False

    @property
    def about(self) -> str:
        raise NotImplementedError


class CallCorrection(Correction, kw_only=True):
    charge_id: str

    @property
    def about(self) -> str:
        return self.charge_id


class ReconcileCall(CallCorrection, kw_only=True, tag="reconcile_call"):
    provider: str
    as_of: datetime
    """When the report was made."""
    is_orphan: bool = False
    provider_request_id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    cost: int | None = None
    cost_may_be_a_fee: bool = False
    """The report leaves out what another provider billed for the call, so it lowers no cost that a response gave."""
    questions: tuple[str, ...] = ()
    """The open review items that other reports raised about this call."""


class ReconcileTotal(Correction, kw_only=True, tag="reconcile_total"):
    provider: str
    day: str
    model: str
    reported: Figures
    reported_at: datetime
    ours: Figures
    price_book: int

    @property
    def about(self) -> str:
        return f"{self.day} {self.model if '/' in self.model else self.provider}"

    @property
    def variance_id(self) -> str:
        return "\n".join((self.provider, self.day, self.model, self.account))


class RepriceCall(CallCorrection, kw_only=True, tag="reprice_call"):
    price_book: int
    """The bad one."""
    mended: PriceBook | None = None
    """The bad book with one model's bad rates replaced. Without it, the call gets the rates and terms in force."""
    successors: tuple[int, ...] = ()
    """The stored books that a mended call may move to, starting with the one that replaced the bad rates."""


class ProposePrice(Command[Review], kw_only=True, tag="propose_price"):
    account: Name = SERVICE
    change_id: str
    model: str
    message: str
    change: dict[str, Any]


class NoteRefusedField(Command[Review], kw_only=True, tag="note_refused_field"):
    provider: Name
    kind: Name
    name: Name


class NoteMarkAgain(Command[None], kw_only=True, tag="note_mark_again"):
    """Raise a new item for a mark whose earlier items are all closed."""

    charge_id: Name
    mark: str
    earlier: int
    """How many items the mark has had."""


class MendReview(Command[None], kw_only=True, tag="mend_review"):
    """Close an item whose cause a job has found to be gone."""

    review_id: Name


class NoteProviderTrouble(Command[Review], kw_only=True, tag="note_provider_trouble"):
    account: Name = SERVICE
    provider: Name
    trouble: Name
    message: str


class Alert(Command[None], kw_only=True, tag="alert"):
    account: Name = SERVICE
    type: EventType
    message: str
    once: str


class Opening(Struct, frozen=True, kw_only=True):
    account: str
    amount: int
    kind: str
    expires_at: datetime | None
    is_new_account: bool
    replayed: bool = False
    """It had been imported before."""


class OpenBalance(Command[Opening], kw_only=True, tag="open_balance"):
    """Bring a balance over from other books: once for each account, kind and expiry. A negative one is a debt."""

    amount: SignedAmount
    kind: Annotated[Literal["promotional", "purchased"], Meta(description='"promotional" or "purchased"')] = "purchased"
    expires_at: Moment | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.expires_at = self.expires_at and self.expires_at.astimezone(UTC)
        if self.expires_at and self.amount < 0:
            raise InvalidRequest("A debt cannot expire.", field="expires_at")

    @property
    def receipt(self) -> tuple[str, str, str]:
        return self.account, "opening", f"{self.kind} {self.expires_at or ''}"
