"""What a balance is made of, and what paid for a charge."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.db.records import Bookkeeping
from tillbook.db.table import Kept, Table

DEBT = 0
"""The number that stands for the account's debt, in place of a grant's number in a draw or a move."""

RECOVERY = -1
"""The number that stands for the account's recovery debt in a move."""


class Grant(Struct, frozen=True, kw_only=True):
    account: str
    number: int
    """The sequence number of the entry that made the grant."""
    kind: Literal["purchased", "promotional", "write_off"]
    """A write-off only repays debt, and never has credit left."""
    amount: int
    remaining: int = 0
    live: Bookkeeping[bool] = False
    """Some credit remains. This is indexed in place of `remaining`, which changes with every charge."""
    expires_at: datetime | None = None
    draw_order: int = 0
    from_allowance: bool = False
    plan: str | None = None
    """The plan that granted the credit."""
    paid: int | None = None
    """What was paid for a plan's credit, or for credit that a write-off gave back. It is at most the credit itself."""
    origin: Bookkeeping[int | None] = None
    """The number of the purchased grant whose credit came back after its expiry, and was reissued as this grant."""
    charge_id: Bookkeeping[str | None] = None
    """The call whose refund or correction gave the credit back, if the grant has an `origin`."""
    awaited: Bookkeeping[int] = 0
    """The sum of the open holds that were placed before the grant expired. This is zero until the grant expires."""
    replayed: bool = False

    @property
    def is_monthly(self) -> bool:
        """Return whether the credit belongs to a month of a plan or an allowance, which decides when it ends."""
        return self.from_allowance or self.plan is not None

    @property
    def is_like_cash(self) -> bool:
        """Return whether the credit is worth its face value to the house, and so can repay a reversed payment."""
        return self.kind == "purchased" and self.paid is None

    def worth(self, credit: int) -> int:
        """Return what was paid for this much of the grant, rounded down."""
        return credit if self.paid is None else credit * self.paid // self.amount


class Draw(Struct, frozen=True, array_like=True):
    """A part of a charge, and what paid for it: a grant, or the stretch of the debt line from `start`."""

    grant: int
    amount: int
    start: int = 0


class Repayment(Struct, frozen=True):
    """A stretch of the debt line that a grant paid off or, with `DEBT` for a grant, that was refunded."""

    account: str
    start: int
    stop: int
    grant: int


GRANTS = Table(
    "grants",
    Grant,
    key="account number",
    changing="expires_at draw_order awaited",
    changing_often="remaining live",
    cache=Kept(lambda grant: grant.live),
)
# The bound on `draw_order` keeps SQLite from reading the spent grants too.
LIVE_GRANTS = GRANTS.where(f"t.account = k0 and t.live and t.draw_order > {-(2**62)}", "text")
"""Find an account's grants that have credit left."""
_IN_DRAW_ORDER = "order by t.draw_order, t.expires_at is null, t.expires_at, t.number"
FIRST_GRANTS = [
    (count, GRANTS.where(LIVE_GRANTS.condition, "text", top=f"{_IN_DRAW_ORDER} limit {count}"))
    for count in (4, 32, 256, 2048)
]
"""Find ever more of those grants, from the first that a charge draws on. Each look-up comes with its count."""
FIRST_FEW_GRANTS = FIRST_GRANTS[0][1]
GRANTS_EXPIRING = GRANTS.where(
    "t.account = k0 and t.live and t.expires_at <= k1", "text", "timestamptz", top="order by t.expires_at"
)
"""Find an account's grants that have credit left and expire by a time. The order keeps PostgreSQL to their index."""
WAITING_GRANTS = GRANTS.where("t.account = k0 and t.awaited > 0", "text")
"""Find an account's expired grants that are waiting for holds."""

REPAYMENTS = Table("repayments", Repayment, key="account stop")
REPAYMENTS_IN = REPAYMENTS.where(
    """t.account = k0 and t.stop > k1 and t.start < k2 and t.stop <= coalesce(
            (select min(stop) from repayments where account = k0 and stop >= k2 and "grant" <> 0), k2)""",
    "text",
    "bigint",
    "bigint",
)
"""Find the repayments of a stretch of the debt line, by account, start and stop."""
