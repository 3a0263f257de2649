"""Every change to money is one of these. The type parameter is what the command answers with."""

from datetime import UTC
from typing import Annotated, Any, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from tillbook.errors import InvalidRequest
from tillbook.pricing.estimate import Demand
from tillbook.pricing.fields import Amount, Moment, Name, PositiveAmount, SignedAmount
from tillbook.pricing.price import Used
from tillbook.rules.records import Account, Allowance, Charge, Entry, Hold, Labelled, Review

DEFAULT_TTL = 15 * 60
MAX_METADATA_BYTES = 8 * 1024

Ttl = Annotated[int, Meta(ge=1, le=26 * 3600, description="whole seconds, from 1 to 93,600 (26 hours)")]
DrawOrder = Annotated[int, Meta(ge=-(2**31), lt=2**31, description="a 32-bit integer")]
Metadata = Annotated[dict[str, Any], Meta(max_length=50, description="a JSON object of at most 50 keys")]
Candidates = Annotated[tuple[Name, ...], Meta(max_length=32, description="one model's name, or up to 32")]
CreditLimit = Amount | Literal["unlimited"]

Result = TypeVar("Result")


class Command(Struct, Generic[Result], kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="op"):
    """A command's tag scopes its idempotency keys, and is stored with them."""

    account: Name
    idempotency_key: Name | None = None
    actor: Name | None = None

    @property
    def operation(self) -> str:
        return str(self.__struct_config__.tag)


class LabelledCommand(Command[Result], kw_only=True):
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    request_id: Name | None = None
    description: Name | None = None
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        if self.metadata is not None:
            self.metadata = _as_stored(self.metadata)


class CreateAccount(Command[Account], kw_only=True, tag="create_account"):
    credit_limit: CreditLimit = 0


class SetCreditLimit(Command[Account], kw_only=True, tag="set_credit_limit"):
    credit_limit: CreditLimit


class Pause(Command[Account], kw_only=True, tag="pause"):
    pass


class Resume(Command[Account], kw_only=True, tag="resume"):
    pass


class CatchUp(Command[Account], kw_only=True, tag="catch_up"):
    """Only do what every command does first: expire and renew what is due."""


class GrantCredit(Command[Entry], kw_only=True, tag="grant"):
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
    amount: SignedAmount
    reason: Name

    def __post_init__(self) -> None:
        if not self.amount:
            raise InvalidRequest("An adjustment's amount cannot be zero.", field="amount")
        if not self.actor:
            raise InvalidRequest("actor is required: say who makes this adjustment.", field="actor")


class SetAllowance(Command[Allowance], kw_only=True, tag="set_allowance"):
    amount: PositiveAmount
    rollover_cap: Amount = 0
    timezone: Name = "UTC"

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InvalidRequest(
                f"timezone must be an IANA name such as Europe/Paris, not {self.timezone!r}.", field="timezone"
            ) from None


class EndAllowance(Command[Allowance], kw_only=True, tag="end_allowance"):
    pass


class Reserve(LabelledCommand[Hold], kw_only=True, tag="reserve"):
    amount: Amount | None = None
    model: Candidates = ()
    demand: Demand = Demand()
    fit: bool = False
    priority: Annotated[Literal["normal", "low"], Meta(description='"normal" or "low"')] = "normal"
    ttl: Ttl = DEFAULT_TTL

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.amount is None and not (self.model and self.demand.input_tokens is not None):
            raise InvalidRequest(
                "Say what to hold: an amount, or a model with its request or its input_tokens.",
                field="input_tokens" if self.model else "amount",
            )


class Heartbeat(Command[Hold], kw_only=True, tag="heartbeat"):
    hold_id: Name
    so_far: Used | None = None
    grow_to: Amount | None = None


class Settle(Command[Charge], kw_only=True, tag="settle"):
    hold_id: Name
    used: Used
    abandoned: bool = False
    """The caller never said what was used, so a person should check the charge."""


class Release(Command[Hold], kw_only=True, tag="release"):
    hold_id: Name


class ChargeNow(LabelledCommand[Charge], kw_only=True, tag="charge"):
    used: Used


class RecordUsage(LabelledCommand[Charge], kw_only=True, tag="record"):
    used: Used
    at: Moment | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at:
            self.at = self.at.astimezone(UTC)


class Refund(Command[Entry], kw_only=True, tag="refund"):
    charge_id: Name
    amount: PositiveAmount | None = None
    reason: Name


class Correct(Command[Charge], kw_only=True, tag="correct"):
    charge_id: Name
    used: Used
    reason: Name


class ResolveReview(Command[Review], kw_only=True, tag="resolve_review"):
    review_id: Name
    book: bool = False


def labels_of(call: LabelledCommand[Any] | Labelled) -> dict[str, Any]:
    return {name: value for name in Labelled.__struct_fields__ if (value := getattr(call, name)) is not None}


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
    return msgspec.json.decode(text, type=dict[str, Any])
