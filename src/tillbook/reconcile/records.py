"""The findings and stored variances of a comparison with a provider's reports."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tillbook.core.credit.records import Draw
from tillbook.db.records import Bookkeeping
from tillbook.db.table import KEEP_THE_FIRST, Table

RECONCILIATION = "reconciliation"
"""The reason on the entries that a reconciliation books."""

HOUR_LONG_WRITES = "cache_write_1h_tokens"
"""Totals compare this unit too where a report has it, although the rollups lack it."""

ROUNDING = 3
"""Micro-dollars by which a call's reported cost may differ from the sum of its rounded lines."""

Kind = Literal[
    "usage", "cost", "estimated", "crashed", "orphan", "variance", "price", "unseen", "absent", "ambiguous", "unpriced"
]
KIND_IN_WORDS: dict[Kind, str] = {
    "usage": "other usage",
    "cost": "another cost",
    "estimated": "billed by estimate",
    "crashed": "never settled",
    "orphan": "charged twice",
    "variance": "totals differ",
    "price": "another price",
    "unseen": "never seen by us",
    "absent": "not in the report",
    "ambiguous": "ambiguous",
    "unpriced": "cannot be priced",
}
Outcome = Literal["booked", "waiting", "dismissed", "reported"]

State = Literal["open", "booked", "dismissed", "overtaken", "review", "agreed"]


class Side(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A call, or a day's use of a model, as either the ledger or the provider has it."""

    model: str | None = None
    counts: dict[str, int] = {}
    cost: int | None = None
    amount: int | None = None
    """What the customer is billed by these figures, before refunds."""


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Kind
    outcome: Outcome
    """The outcome or, in a dry run, what the outcome would be."""
    about: str
    """A charge's id, a provider's request id, or a day and a model."""
    account: str | None = None
    amount: int = 0
    """How much more the customer is billed."""
    cost: int = 0
    """How much more the provider takes."""
    note: str | None = None
    ours: Side | None = None
    theirs: Side | None = None


class Difference(Struct, frozen=True, kw_only=True):
    """A finding that a run has kept, and what became of it."""

    id: str
    run_id: str
    provider: str
    kind: Kind
    state: State
    """A total that `agreed` is never listed. It is kept because a day's totals are compared together."""
    about: str
    account: str | None = None
    amount: int = 0
    """How much more the customer is billed. An unseen call has no amount until it is booked to an account."""
    cost: int = 0
    ours: Side | None = None
    theirs: Side | None = None
    note: str | None = None
    can_book: bool = False
    is_unseen_call: bool = False
    """Booking it makes a new charge."""
    resolved_by: str | None = None
    resolved_at: datetime | None = None
    rank: Bookkeeping[int] = 0
    """The larger a difference was when it was found, the lower its rank."""
    proposal: Bookkeeping[dict[str, Any] | None] = None
    """The command that books it."""

    @property
    def needs_an_account(self) -> bool:
        return self.is_unseen_call and not self.account


class Decisions(Struct, kw_only=True):
    """What became of the open differences that a person decided on."""

    booked: int = 0
    dismissed: int = 0
    changed: int = 0
    """The ledger has changed since the comparison, so these stay open, with new figures."""
    overtaken: int = 0
    """Nothing is left to book for these."""
    left: int = 0
    """These cannot be booked, and stay open. `problem` says why for the first."""
    problem: str | None = None
    amount: int = 0
    cost: int = 0


class FindingSum(Struct, kw_only=True):
    kind: Kind
    outcome: Outcome
    count: int = 0
    amount: int = 0
    cost: int = 0


class Reconciliation(Struct, frozen=True, kw_only=True):
    provider: str
    dry_run: bool
    rows: int
    matched: int
    """The number of reported calls that are ours."""
    days: list[date]
    """The days that were compared as a whole."""
    skipped_days: list[date]
    """The days that are still open, are covered only in part, or lie before the ledger began."""
    sums: list[FindingSum]
    findings: list[Finding]
    """The 200 largest findings."""
    run_id: str | None = None
    """The run whose `differences` has them all. A dry run keeps none."""
    reports: list[str] = []
    """The names of the files that were read, and of the API that was asked."""


class Figures(Struct, frozen=True, omit_defaults=True):
    """A day's use of a model. `counts` has only the units that were reported."""

    calls: int = 0
    counts: dict[str, int] = {}
    cost: int | None = None
    rounding: int = 0
    """The micro-dollars by which the provider may have rounded the cost."""
    counts_at: datetime | None = None
    """The time when the counts were reported, if the cost is from a later report."""
    cost_at: datetime | None = None
    """The time when the cost was reported, if the counts are from a later report."""


class Dated(NamedTuple):
    """Reported figures, with the time of the latest report among them."""

    figures: Figures
    at: datetime

    @property
    def counts_at(self) -> datetime:
        return self.figures.counts_at or self.at

    @property
    def cost_at(self) -> datetime:
        return self.figures.cost_at or self.at


def merged(standing: Dated, news: Dated) -> Dated:
    """Return the latest counts and the latest cost. Providers export them in separate files, in any order."""
    counted = max(news, standing, key=lambda dated: (bool(dated.figures.counts), dated.counts_at))
    costed = max(news, standing, key=lambda dated: (dated.figures.cost is not None, dated.cost_at))
    at = max(standing.at, news.at)
    figures = Figures(
        calls=counted.figures.calls,
        counts=counted.figures.counts,
        cost=costed.figures.cost,
        rounding=costed.figures.rounding,
        counts_at=counted.counts_at if counted.counts_at < at else None,
        cost_at=costed.cost_at if costed.cost_at < at else None,
    )
    return Dated(figures, at)


class Uncounted(NamedTuple):
    """An account's calls to one model that were billed as a sum of money, or whose tokens were waived."""

    account: str
    model: str | None
    cost: int
    is_waived: bool = False


class Variance(Struct, frozen=True, kw_only=True):
    """A day's use of a model, as its provider and the ledger have it: by the whole service, or by one account."""

    id: str
    account: str
    provider: str
    day: str
    model: str
    """The model's name. It is empty for what belongs to no model, and `*` for the cost of the whole day."""
    reported: Figures
    reported_at: datetime
    ours: Figures
    """Our counterpart of the reported figures. It equals them where nothing is to be booked."""
    price_book: int
    markup_bps: int
    amount: int = 0
    """The amount that stands booked: more cost for the service, or more billed to the account."""
    draws: tuple[Draw, ...] = ()
    waiting: int | None = None
    """The value that `amount` would have if `review_id` were approved."""
    review_id: str | None = None
    is_undecided: bool = False
    """The figures are of a bill, and no one has booked them. They only help to explain the day's other totals."""


class Agreement(Struct, frozen=True, gc=False):
    """The time of the newest report that agreed with a call. It is kept apart, so that no charge is rewritten."""

    charge_id: str
    as_of: datetime


VARIANCES = Table(
    "variances",
    Variance,
    key="id",
    changing="reported reported_at ours amount draws waiting review_id is_undecided",
    is_locked=True,
)

DIFFERENCES = Table(
    "differences",
    Difference,
    key="id",
    changing="kind state account amount cost ours theirs note resolved_by resolved_at",
    on_conflict=KEEP_THE_FIRST,
    is_shared=True,
    is_locked=True,
    missing="There is no difference {!r}.",
)
DIFFERENCES_ABOUT = DIFFERENCES.where("t.about = k0", "text", is_locked=True)

_KEEP_THE_NEWEST = (
    "on conflict (charge_id) do update set as_of = excluded.as_of where excluded.as_of > agreements.as_of"
)
AGREEMENTS = Table("agreements", Agreement, key="charge_id", on_conflict=_KEEP_THE_NEWEST, is_shared=True)
