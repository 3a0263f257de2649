"""A call's two records: its hold, and its charge."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from tillbook.core.calls.records.response_ids import has_response_id, is_report
from tillbook.core.credit.records import Draw
from tillbook.db.columns import Implied
from tillbook.db.records import Bookkeeping
from tillbook.db.table import Kept, Lookup, Table
from tillbook.errors import NotFound
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Line, OtherModel
from tillbook.pricing.usage import Usage

WITHDRAWN = 0
"""The digest of a charge whose estimate a release took back. No report matches it."""


class Earning(Struct, frozen=True):
    """The amount that a call has earned an owner from one grant."""

    listing: str
    grant: int
    owner: str
    amount: int
    matures_at: datetime


DEFAULT_TTL = 15 * 60

LONGEST_TTL = 26 * 3600
"""Only the holds of a batch at a provider live longer."""

Ttl = Annotated[int, Meta(ge=1, le=LONGEST_TTL, description="whole seconds, from 1 to 93,600 (26 hours)")]


class HoldState(StrEnum):
    OPEN = "open"
    SETTLED = "settled"
    RELEASED = "released"
    EXPIRED = "expired"


class Slices(Struct, frozen=True):
    """The terms for growing a hold that covers only the start of its answer."""

    held_tokens: int
    most_tokens: int
    output_rate: int
    """The amount that the hold needs for a million tokens more."""


class Excess(Struct, frozen=True):
    """The amount by which ceilings lie above their holds, over an account's open holds that have these labels."""

    account: str
    user: str | None
    key_id: str | None
    run: str | None
    feature: str | None
    model: str | None
    alternatives: tuple[str, ...] | None
    byok: bool
    is_open_ended: bool
    total: int
    largest: int


class ServiceExcess(Excess, frozen=True):
    """The excess of all accounts' holds together, which counts in the budgets of the whole service."""


class Labelled(Struct, frozen=True, kw_only=True):
    user: str | None = None
    feature: str | None = None
    run: str | None = None
    app: str | None = None
    request_id: str | None = None
    description: str | None = None
    metadata: dict[str, Any] | None = None
    key_id: str | None = None
    byok: bool = False
    """The call is made on the customer's own provider key, so it takes no credit."""


class Hold(Labelled, frozen=True, kw_only=True):
    id: str
    account: str
    amount: int
    byok_cost: int = 0
    """The amount that a call on the customer's own key holds in budgets."""
    state: HoldState = HoldState.OPEN
    settling: Bookkeeping[str | None] = None
    """The id of the outbox row in which the call's settle waits."""
    model: str | None = None
    """The call's model or, if it has several candidates, the dearest."""
    alternatives: tuple[str, ...] | None = None
    service_tier: str | None = None
    region: str | None = None
    max_output_tokens: int | None = None
    tokens: Bookkeeping[int | None] = None
    """The estimate that the call counted in its rate limits, if it had any."""
    ceiling: int | None = None
    """The most that the call could cost, if that is more than it held at first."""
    is_open_ended: Bookkeeping[bool] = False
    """No limit keeps the call within the credit, as with a URL, a tool loop or an answer of unknown length."""
    is_sent: bool = False
    """The call goes to the provider as soon as it is admitted, so a person should look if the hold expires."""
    review_id: str | None = None
    """The review item that the call joined when its hold expired."""
    price_book: int
    markup_bps: int
    markups: dict[str, int] | None = None
    """The account's own markups, which apply to whichever model serves the call."""
    payees: tuple[Payee, ...] | None = None
    provider_request_id: str | None = None
    """The provider's id from a heartbeat, which lets a provider's report bill a call that never settles."""
    trace_ids: tuple[str, ...] | None = None
    usage_so_far: Usage | None = None
    amount_so_far: int | None = None
    ttl: int
    idempotency_key: str | None = None
    placed_at: datetime
    expires_at: datetime
    admits_until: datetime | None = None
    """The time from which a lease's gateway may admit no call. A hold is a lease if and only if it has this."""
    closed_at: datetime | None = None
    grow_refused: str | None = None
    """The code of the refusal, in the answer to a heartbeat whose hold could not grow."""
    slices: Slices | None = None
    """The terms for growing the hold with its answer. Only the result of a reserve with `forwarding` has them."""
    replayed: bool = False

    @property
    def charge_id(self) -> str:
        """Return the id that this call's charge has, or will have."""
        return charge_id_of(self.id)

    @property
    def budgeted(self) -> int:
        """Return what the call holds in budgets."""
        return self.amount + self.byok_cost

    @property
    def is_lease(self) -> bool:
        return self.admits_until is not None

    @property
    def can_expire(self) -> bool:
        return self.state is HoldState.OPEN and not self.settling

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model, *(self.alternatives or ())) if self.model else ()


_Terms = tuple[str | None, int, int, dict[str, int] | None, tuple[Payee, ...] | None]


class FoldedHold(Struct, frozen=True, array_like=True, gc=False):
    """The fields of a settled hold that its charge does not have. Their order and their defaults are stored.

    The rarer ones come last, because the defaults at the end are left out.
    """

    max_output_tokens: int | None = None
    is_sent: bool = False
    ttl: int = 900
    ceiling: int | None = None
    is_open_ended: bool = False
    tokens: int | None = None
    byok_cost: int = 0
    alternatives: tuple[str, ...] | None = None
    service_tier: str | None = None
    region: str | None = None
    terms: _Terms | None = None
    """The hold's model, price book, markup, markups and payees, if any of them differs from the charge's."""


class Charge(Labelled, frozen=True, kw_only=True):
    """A call's permanent record."""

    id: str
    account: str
    amount: int = 0
    """The total billed to the customer, before refunds."""
    cost: int = 0
    refunded: int = 0
    refund_surplus: int | None = None
    """The refunds that a correction has left above the amount. They count again if the amount rises."""
    absorbed: int = 0
    """The part of the price above the hold that the house paid."""
    held: int | None = None
    hold: Bookkeeping[FoldedHold | None] = None
    """The rest of the call's hold, if the settle deleted its row."""
    model: str | None = None
    requested_model: str | None = None
    """The model that the call asked for, if another one set its price."""
    served_model: str | None = None
    service_tier: str | None = None
    region: str | None = None
    usage: Usage | None = None
    other_models: tuple[OtherModel, ...] | None = None
    """The usage of other models within the call, which is billed on top of `usage`."""
    reported_cost: int | None = None
    """The call's cost, as the provider reported it."""
    lines: tuple[Line, ...] = ()
    estimated: bool = False
    unpriced: tuple[str, ...] | None = None
    """The marks for what was used and could not be billed. Each mark is the `about` of a review item."""
    price_book: int
    markup_bps: int
    markups: dict[str, int] | None = None
    """The account's own markups when the call was made, for a correction to another model."""
    discount_bps: int | None = None
    """The provider's discount, which is already taken off the cost."""
    payees: tuple[Payee, ...] | None = None
    added_payee: Bookkeeping[str | None] = None
    """The listing among `payees` that is there only because the call moved to its model."""
    earnings: tuple[Earning, ...] | None = None
    owed_until: Bookkeeping[int | None] = None
    """The point to which the debt line must be repaid before the call's payees can earn more."""
    provider_request_id: str | None = None
    trace_ids: tuple[str, ...] | None = None
    """The ids in the answer's `request-id` and `x-request-id` headers, by which a search finds the call."""
    occurred_at: datetime
    """The time at which the hold was placed. The call has the prices of this moment."""
    booked_at: datetime
    reconciled_at: datetime | None = None
    """The time of the provider's report that last corrected the call."""
    entry_id: str | None = None
    """The first entry that billed the call."""
    entry_number: Bookkeeping[int | None] = None
    """That entry's sequence number, if it was booked with the charge. Their ids then differ only in the prefix."""
    draws: Bookkeeping[tuple[Draw, ...]] = ()
    digest: Bookkeeping[int] = 0
    """A fingerprint of the reported usage, by which the same report is recognised again."""
    status: Literal["booked", "pending"] = "booked"
    available: int | None = None
    """The credit that the account has left, in the answer to a settle `with_available`."""
    replayed: bool = False

    @property
    def all_refunds(self) -> int:
        """Return the sum of the call's refunds, which may be more than a corrected amount."""
        return self.refunded + (self.refund_surplus or 0)

    @property
    def budgeted(self) -> int:
        """Return what the call spends of budgets."""
        return self.cost if self.byok else self.amount - self.refunded

    @property
    def terms_at(self) -> datetime:
        """Return when the terms were frozen. Recorded usage has the terms of its booking, whenever it occurred."""
        return self.booked_at if self.held is None else self.occurred_at

    @property
    def counted_at(self) -> datetime:
        """Return when the call counts in budgets. Usage with a time in the future counts in the present window."""
        return min(self.occurred_at, self.booked_at)


def charge_id_of(call_id: str) -> str:
    """Return the id of a call's charge. A call's hold and its charge differ only in the prefix of their ids."""
    return "chg_" + call_id[5:] if call_id.startswith("hold_") else call_id


def hold_id_of(call_id: str) -> str:
    return "hold_" + call_id[4:] if call_id.startswith("chg_") else call_id


def entry_id_of(charge_id: str) -> str:
    """Return the id of the entry that is booked with a new charge."""
    return "ent_" + charge_id[4:]


HOLDS = Table(
    "holds",
    Hold,
    key="id",
    changing="amount byok_cost state settling provider_request_id usage_so_far amount_so_far expires_at closed_at "
    "review_id trace_ids",
    missing="There is no hold {!r}.",
    is_locked=True,
    cache=Kept(lambda hold: hold.can_expire, only_while="t.settling is null"),
)

CHARGES = Table(
    "charges",
    Charge,
    key="id",
    changing="amount cost refunded absorbed model served_model service_tier usage lines estimated provider_request_id "
    "entry_id draws digest earnings owed_until price_book markup_bps discount_bps reconciled_at "
    "region reported_cost other_models unpriced requested_model refund_surplus markups payees added_payee trace_ids "
    "user feature run request_id description metadata hold",
    missing="There is no charge {!r}.",
    find="t.account || '' = k0 and t.id = k1",
    implied=Implied("entry_id", by="entry_number", value=lambda fields: entry_id_of(fields["id"])),
)
REPORTED_CHARGE = CHARGES.where(
    f"t.account || '' = k0 and {is_report('k1', 'k2')}", "text", "text", "bigint", is_seldom_found=True
)
"""Find a charge by account, provider's request id and digest."""
# The subqueries read two rows at most, however often a server has used the id.
SOLE_ESTIMATE = CHARGES.where(
    f"""t.id = (select id from charges where {has_response_id("k1")} limit 1) and t.account || '' = k0
            and coalesce(t.estimated, false)
            and (select id from charges where {has_response_id("k1")} limit 1 offset 1) is null""",
    "text",
    "text",
    is_seldom_found=True,
    only_if=f"t.account || '' = k0 and {has_response_id('k1')}",
)
"""Find an estimated charge by account and provider's request id, if no other charge has that id."""

_HAS_AN_EXCESS = "t.state = 'open' and t.ceiling is not null and t.ceiling > t.amount + t.byok_cost"
_EXCESS = "cast(sum(ceiling - amount - byok_cost) as bigint), max(ceiling - amount - byok_cost)"
_OTHERS = "cast(t.alternatives as text)"
_LABELS_IF_ASKED = ", ".join(
    f"case when k2 = 1 then {label} end" for label in ('t."user"', "t.key_id", "t.run", "t.feature", "t.model", _OTHERS)
)

EXCESSES = Table(
    "holds", Excess, key="account", loaded_by="user key_id run feature model alternatives byok is_open_ended"
)


def _excesses_where(condition: str, *key_types: str) -> Lookup[Excess]:
    return EXCESSES.where(
        f"t.account = k0 and {condition} and coalesce(t.expires_at, k1) > k1 "
        f"group by t.account, {_LABELS_IF_ASKED}, t.byok, t.is_open_ended",
        *("text", "timestamptz", "bigint", *key_types),
        sums=f"account, {_LABELS_IF_ASKED}, byok, is_open_ended, {_EXCESS}",
    )


# `coalesce` keeps the planner from the indexes that have more of the account's holds.
_IS_ABOVE = "t.state = 'open' and coalesce(t.ceiling, 0) > t.amount + t.byok_cost"
EXCESSES_OF_ACCOUNT = _excesses_where(_HAS_AN_EXCESS)
"""Find the excesses by account and time. The key's third part is 1 to sum each set of labels separately."""
EXCESSES_OF_USER = _excesses_where(f'{_IS_ABOVE} and t."user" = k3', "text")
EXCESSES_OF_KEY = _excesses_where(f"{_IS_ABOVE} and t.key_id = k3", "text")

SERVICE_EXCESSES = Table(
    "holds", ServiceExcess, key="account", loaded_by="feature model alternatives byok is_open_ended", is_shared=True
)
BEFORE_A_COMMON_LOCK = "set local lock_timeout = '4s'; set local idle_in_transaction_session_timeout = '3s';"
"""SQL for a lock that every account's calls wait for. A process that stalls with it is cut off before they give up."""
_LOCK_SERVICE_BUDGETS = f"""
    {BEFORE_A_COMMON_LOCK} select from budgets where account = '' and not alert_only order by id for no key update
"""
EXCESSES_OF_SERVICE = SERVICE_EXCESSES.where(
    f"{_HAS_AN_EXCESS} and t.expires_at > k0 group by t.feature, t.model, {_OTHERS}, t.byok, t.is_open_ended",
    "timestamptz",
    # Without `max`, Citus does not see that the groups have one value of an expression inside another.
    sums=f"cast('' as text), {'cast(null as text), ' * 3}feature, model, max({_OTHERS}), byok, is_open_ended, "
    + _EXCESS,
    first=_LOCK_SERVICE_BUDGETS,
)
"""Find the excesses of all accounts at a time."""


def no_call(id: str, argument: str) -> NotFound:
    return NotFound(f"There is no {argument.removesuffix('_id')} {id!r}.")
