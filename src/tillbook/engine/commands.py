"""Every change to money is one of these. The type parameter is what the command answers with."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from tillbook.core.accounts.records import Account, Allowance
from tillbook.core.calls.records.calls import Charge, Hold, Labelled
from tillbook.core.calls.records.stored_objects import Stored
from tillbook.core.journal.records import Entry
from tillbook.db.records import id_stem
from tillbook.errors import InvalidRequest
from tillbook.pricing.estimate import Demand
from tillbook.pricing.fields import Amount, Moment, Name, PositiveAmount, SignedAmount
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Used
from tillbook.pricing.terms import MarkupBps, Markups
from tillbook.pricing.usage import Count, Usage
from tillbook.reviews.records import Review

DEFAULT_TTL = 15 * 60
MAX_METADATA_BYTES = 8 * 1024
MAX_METADATA_DEPTH = 32

Ttl = Annotated[int, Meta(ge=1, le=26 * 3600, description="whole seconds, from 1 to 93,600 (26 hours)")]
DrawOrder = Annotated[int, Meta(ge=-(2**31), lt=2**31, description="a 32-bit integer")]
Metadata = Annotated[dict[str, Any], Meta(max_length=50, description="a JSON object of at most 50 keys")]
Candidates = Annotated[tuple[Name, ...], Meta(max_length=32, description="one model's name, or up to 32")]
CreditLimit = Amount | Literal["unlimited"]

_HOLD_ID = re.compile(r"hold_([0-9a-f]{14,})")

Result = TypeVar("Result")


class Operation(Struct, Generic[Result], kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="op"):
    """Anything that a ledger can be asked. Its tag is its name in `/v1/batch`, and its docstring is its summary."""

    @property
    def operation(self) -> str:
        return str(self.__struct_config__.tag)


class Command(Operation[Result], kw_only=True):
    """A command's tag scopes its idempotency keys, and is stored with them."""

    account: Name
    idempotency_key: Name | None = None
    actor: Name | None = None


class CommandById(Command[Result], kw_only=True):
    """It names what it acts on. Whoever runs it finds the account, if the caller did not say."""

    account: Name = ""


class LabelledCommand(Command[Result], kw_only=True):
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    request_id: Name | None = None
    description: Name | None = None
    metadata: Metadata | None = None
    key_id: Name | None = None
    byok: bool = False

    def __post_init__(self) -> None:
        if self.metadata is not None:
            self.metadata = _as_stored(self.metadata)


class NewCall(LabelledCommand[Result], kw_only=True):
    """A customer's `key` may stand for the account. Whoever runs this puts the key's terms in its place."""

    account: Name = ""
    key: Name | None = None
    allowed_models: Annotated[tuple[Name, ...], Meta(max_length=100)] | None = None
    priority: Annotated[Literal["normal", "low"], Meta(description='"normal" or "low"')] = "normal"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.account and not self.key:
            raise InvalidRequest("account is required, or a customer's key.", field="account")


class CreateAccount(Command[Account], kw_only=True, tag="create_account"):
    """Create an account. One that exists is left as it is."""

    account: Name = msgspec.field(name="id")
    credit_limit: CreditLimit = 0
    low_balance: Amount | None = None


class SetCreditLimit(Command[Account], kw_only=True, tag="set_credit_limit"):
    """Set how far below zero new calls may take the balance."""

    credit_limit: CreditLimit


class SetLowBalance(Command[Account], kw_only=True, tag="set_low_balance"):
    """Set the balance below which an event is sent, or none."""

    low_balance: Amount | None = None


class Pause(Command[Account], kw_only=True, tag="pause"):
    """Refuse new calls. Those under way still settle."""


class Resume(Command[Account], kw_only=True, tag="resume"):
    """Allow new calls again."""


class CatchUp(Command[Account], kw_only=True, tag="catch_up"):
    """Only do what every command does first: expire and renew what is due."""

    skip_locked: bool = False
    """Answer `None` instead of waiting for an account that is locked elsewhere."""


class GrantCredit(Command[Entry], kw_only=True, tag="grant"):
    """Add credit."""

    amount: PositiveAmount
    reason: Name
    kind: Annotated[Literal["promotional", "purchased"], Meta(description='"promotional" or "purchased"')] = (
        "promotional"
    )
    payment_id: Name | None = None
    expires_at: Moment | None = None
    draw_order: DrawOrder = 0

    def __post_init__(self) -> None:
        if self.payment_id and self.kind != "purchased":
            raise InvalidRequest('A payment_id needs kind="purchased".', field="kind")
        if self.expires_at:
            self.expires_at = self.expires_at.astimezone(UTC)


class Adjust(Command[Entry], kw_only=True, tag="adjust"):
    """Add credit or, with a negative amount, take it away."""

    amount: SignedAmount
    reason: Name

    def __post_init__(self) -> None:
        if not self.amount:
            raise InvalidRequest("An adjustment's amount cannot be zero.", field="amount")
        if not self.actor:
            raise InvalidRequest("actor is required: say who makes this adjustment.", field="actor")


class SetAllowance(Command[Allowance], kw_only=True, tag="set_allowance"):
    """Grant an amount now and at the start of each month."""

    amount: PositiveAmount
    rollover_cap: Amount = 0
    timezone: Name = "UTC"

    def __post_init__(self) -> None:
        check_timezone(self.timezone)


class EndAllowance(Command[Allowance], kw_only=True, tag="end_allowance"):
    """Stop the monthly grant."""


class Forwarding(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Says that Tillbook sends the call itself, as the proxy and `wrap` do, and what it may do about its limit."""

    least_limit: Count = 1
    """The lowest output limit that the provider takes."""
    needs_limit: bool = False
    """The provider takes no call without a limit."""
    likely_input_tokens: Count | None = None
    """What the prompt probably comes to, which is far less than its bound."""
    slice_tokens: Count | None = None


class Reserve(NewCall[Hold], kw_only=True, tag="reserve"):
    """Hold an amount, or the most that a model can cost for a request or for token counts."""

    amount: Amount | None = None
    model: Candidates = ()
    demand: Demand = Demand()
    fit: bool = False
    forwarding: Forwarding | None = None
    is_sent: bool = False
    """The call goes to the provider at once, so a person is told if its hold expires."""
    ttl: Ttl = DEFAULT_TTL

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.amount is None and not (self.model and self.demand.input_tokens is not None):
            raise InvalidRequest(
                "Say what to hold: an amount, or a model with its request or its input_tokens.",
                field="input_tokens" if self.model else "amount",
            )


class Heartbeat(CommandById[Hold], kw_only=True, tag="heartbeat"):
    """Keep a hold alive, and note what expiry should bill if nothing more is heard."""

    hold_id: Name
    usage_so_far: Usage | None = None
    amount_so_far: Amount | None = None
    grow_to: Amount | None = None
    provider_request_id: Name | None = None

    def __post_init__(self) -> None:
        if self.usage_so_far is not None and self.amount_so_far is not None:
            raise InvalidRequest("Give usage_so_far or amount_so_far, not both.", field="amount_so_far")


class HoldCopy(Struct, kw_only=True, omit_defaults=True):
    """The fields of a hold that decide its charge. The ledger checks them against its own records."""

    amount: Amount
    byok_cost: Amount = 0
    model: Name | None = None
    alternatives: Candidates | None = None
    service_tier: Name | None = None
    region: Name | None = None
    price_book: Annotated[int, Meta(ge=1, lt=2**31)]
    markup_bps: MarkupBps
    markups: Markups | None = None
    payees: Annotated[tuple[Payee, ...], Meta(max_length=33)] | None = None
    placed_at: Moment
    is_sent: bool = False
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    request_id: Name | None = None
    description: Name | None = None
    metadata: Metadata | None = None
    key_id: Name | None = None
    byok: bool = False

    def check(self, hold_id: str) -> None:
        self.placed_at = self.placed_at.astimezone(UTC)
        self.metadata = self.metadata and _as_stored(self.metadata)
        if not (found := _HOLD_ID.fullmatch(hold_id)) or not found[1].startswith(id_stem(self.placed_at)):
            raise InvalidRequest("terms are not those of this hold.", field="terms")


class Settle(CommandById[Charge], kw_only=True, tag="settle"):
    """Bill what a call really used, and free its hold."""

    hold_id: Name
    used: Used
    abandoned: bool = False
    """The caller could not say what was used, so a person should check the charge."""
    defer: bool = False
    """Answer once the price is stored in the outbox, without waiting for the account."""
    with_available: bool = False
    terms: HoldCopy | None = None
    """With `account`, enough to book the call if its hold is gone."""
    stored: Stored | None = None
    """What the provider kept of the call. The proxy lets only this account name it."""

    def __post_init__(self) -> None:
        if self.terms:
            self.terms.check(self.hold_id)


class Release(CommandById[Hold], kw_only=True, tag="release"):
    """Free a hold whose call served nothing."""

    hold_id: Name
    unconfirmed: bool = False
    """The request was sent and never answered, so the provider may bill it."""


class ChargeNow(NewCall[Charge], kw_only=True, tag="charge"):
    """Reserve and settle at once. It may be refused."""

    used: Used


class RecordUsage(LabelledCommand[Charge], kw_only=True, tag="record"):
    """Bill usage that was already served. It is never refused for credit."""

    used: Used
    at: Moment | None = None
    first_sent_at: Moment | None = None
    """It stands in for `at` in a record that waited in a spool. Unlike `at`, it may differ between repeats."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at, self.first_sent_at = (time and time.astimezone(UTC) for time in (self.at, self.first_sent_at))

    def occurred_at(self, now: datetime) -> datetime:
        return self.at or min(self.first_sent_at or now, now)


class Refund(CommandById[Entry], kw_only=True, tag="refund"):
    """Return an amount, or all that is left of a charge, to the grants that paid it."""

    charge_id: Name
    amount: PositiveAmount | None = None
    reason: Name
    review_id: Name | None = None
    """The review item that this refund answers. If the item is closed, nothing is refunded."""


class Correct(CommandById[Charge], kw_only=True, tag="correct"):
    """Bill a call for other usage or another total."""

    charge_id: Name
    used: Used
    reason: Name


class ResolveReview(CommandById[Review], kw_only=True, tag="resolve_review"):
    """Dismiss a review item or, with `book`, bill the usage or approve the change that it keeps."""

    review_id: Name
    book: bool = False


def labels_of(call: LabelledCommand[Any] | Labelled) -> dict[str, Any]:
    return {name: value for name in Labelled.__struct_fields__ if (value := getattr(call, name))}


@cache
def result_type(kind: type) -> Any:
    """What an operation answers with."""
    bases = (base for ancestor in kind.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    return get_args(next(bases))[0]


def check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidRequest(
            f"timezone must be an IANA name such as Europe/Paris, not {name!r}.", field="timezone"
        ) from None


def _as_stored(metadata: dict[str, Any]) -> dict[str, Any]:
    """A copy as it will read back, which the caller can no longer change."""
    try:
        text = msgspec.json.encode(metadata)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"metadata must be JSON: {error}.", field="metadata") from None
    if len(text) > MAX_METADATA_BYTES:
        raise InvalidRequest("metadata is over the limit of 8 KiB.", field="metadata")
    if b"\\u0000" in text.replace(b"\\\\", b""):
        raise InvalidRequest("metadata cannot contain the NUL character.", field="metadata")
    stored = msgspec.json.decode(text, type=dict[str, Any])
    level: list[Any] = [stored]
    for _ in range(MAX_METADATA_DEPTH):
        inner = (value.values() if isinstance(value, dict) else value for value in level)
        if not (level := [value for values in inner for value in values if isinstance(value, dict | list)]):
            return stored
    raise InvalidRequest(f"metadata is nested more than {MAX_METADATA_DEPTH} deep.", field="metadata")
