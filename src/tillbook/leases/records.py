"""A lease with its terms, and the requests to give leases back."""

from datetime import datetime, timedelta

from msgspec import Struct

from tillbook.core.calls.records.calls import Hold
from tillbook.db.table import Table
from tillbook.pricing.cards import RateCard


class Lease(Struct, frozen=True, kw_only=True):
    hold: Hold
    """The hold keeps the credit and the terms. It outlasts `expires_at`, so that calls under way stay covered."""
    expires_at: datetime
    """The time from which the gateway may admit no call."""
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


class Recall(Struct, frozen=True):
    """A request that gateways give their leases back. It moves no money, and is void once its time has passed."""

    account: str
    """The empty string recalls the leases of every account."""
    ends_at: datetime


RECALL_LASTS = timedelta(seconds=2)

RECALLS = Table(
    "recalls",
    Recall,
    "account",
    on_conflict="on conflict (account) do update set ends_at = excluded.ends_at "
    "where excluded.ends_at > recalls.ends_at",
)
