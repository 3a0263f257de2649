"""Commands about leases: credit that one gateway process divides among its calls without asking."""

import re
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tillbook.core.calls.records.calls import Hold
from tillbook.engine.commands import DEFAULT_TTL, CommandById, HoldCopy, NewCall, Settle, Ttl
from tillbook.errors import InvalidRequest
from tillbook.pricing.cards import RateCard
from tillbook.pricing.fields import Name, PositiveAmount

LEASE_SECONDS = 10
"""The longest that a lease admits calls, and so the longest that a pause or a revocation takes to reach it."""

_LEASE_ID = re.compile(r"hold_[0-9a-f]{24,}")


class Lease(Struct, frozen=True, kw_only=True):
    hold: Hold
    """It keeps the credit and the terms. It outlasts `expires_at`, for the sake of calls that are under way."""
    expires_at: datetime
    """No call may be admitted from then on."""
    card: RateCard | None
    floor: int
    default_max_output_tokens: int
    chose_usual_output: bool = False
    is_capped: bool = False
    """No call is charged more than its hold."""


class Recalls(Struct, frozen=True):
    accounts: list[str]
    every_account: bool
    """A call is waiting for room in a budget of the whole service."""


class OpenLease(NewCall[Lease | None], kw_only=True, tag="open_lease"):
    """Hold up to an amount for one gateway's calls to one model. It answers null where calls need their own holds."""

    lease_id: Name
    """The gateway chooses it, so that it can ask again, or return a lease whose answer was lost."""
    amount: PositiveAmount
    at_least: PositiveAmount = 1
    is_sent: bool = False
    """Its calls go to the provider at once, so a person is told if its gateway never returns it."""
    model: Annotated[tuple[Name, ...], Meta(max_length=1, description="a list of one model, or of none")] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _LEASE_ID.fullmatch(self.lease_id):
            raise InvalidRequest("lease_id must be hold_ and at least 24 hexadecimal digits.", field="lease_id")
        if self.idempotency_key or self.run or self.byok or self.priority != "normal":
            raise InvalidRequest("A lease takes no idempotency key, run, byok or priority.")


class DrawOnLease(Settle, kw_only=True, tag="draw"):
    """Settle a call that a lease admitted, and shrink the lease by what it is billed."""

    lease_id: Name
    released: bool = False
    """The gateway had released the call, so its usage is kept for review."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.terms and self.account):
            raise InvalidRequest("A draw needs its account and its terms.", field="terms")


class HoldFromLease(CommandById[Hold | None], kw_only=True, tag="hold_from_lease"):
    """Give a call that a lease admitted a hold of its own, out of the lease. It answers null if the call has ended."""

    hold_id: Name
    lease_id: Name
    terms: HoldCopy
    ttl: Ttl = DEFAULT_TTL

    def __post_init__(self) -> None:
        self.terms.check(self.hold_id)
        if not self.account:
            raise InvalidRequest("account is required.", field="account")
