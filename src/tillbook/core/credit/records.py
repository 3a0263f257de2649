"""What a balance is made of, and what paid for a charge."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table

DEBT = 0
"""Stands for a grant's number where a draw or a move concerns the account's debt."""

RECOVERY = -1
"""Likewise for its recovery debt."""


class Grant(Struct, frozen=True, kw_only=True):
    account: str
    number: int
    """The sequence number of the entry that made it."""
    kind: Literal["purchased", "promotional"]
    amount: int
    remaining: int = 0
    live: Bookkeeping[bool] = False
    """Whether anything remains. Indexed in place of `remaining`, which changes with every charge."""
    expires_at: datetime | None = None
    draw_order: int = 0
    from_allowance: bool = False
    origin: Bookkeeping[int | None] = None
    """If it stands in for purchased credit that came back after its expiry: the number of the purchased grant."""
    charge_id: Bookkeeping[str | None] = None
    """If it has an `origin`: the call whose refund or correction gave the credit back."""
    awaited: Bookkeeping[int] = 0
    """Once it has expired: the sum of the open holds that were placed before then."""


class Draw(Struct, frozen=True, array_like=True):
    """Part of a charge, and what paid for it: a grant, or the stretch of the debt line from `start`."""

    grant: int
    amount: int
    start: int = 0


class Repayment(Struct, frozen=True):
    """A stretch of the debt line that a grant paid off or, with `DEBT` for a grant, that was refunded."""

    account: str
    start: int
    stop: int
    grant: int


GRANTS = Table("grants", Grant, key="account number", changing="remaining live awaited")
LIVE_GRANTS = GRANTS.where("t.account = k0 and t.live", "text")
"""Its key: account."""

REPAYMENTS = Table("repayments", Repayment, key="account stop")
REPAYMENTS_IN = REPAYMENTS.where(
    """t.account = k0 and t.stop > k1 and t.start < k2 and t.stop <= coalesce(
            (select min(stop) from repayments where account = k0 and stop >= k2 and "grant" <> 0), k2)""",
    "text",
    "bigint",
    "bigint",
)
"""Its key: account, start, stop."""
