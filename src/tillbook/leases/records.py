"""What a gateway is told about leases."""

from datetime import datetime

from msgspec import Struct

from tillbook.core.calls.records.calls import Hold
from tillbook.pricing.cards import RateCard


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
