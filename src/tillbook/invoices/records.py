"""An invoice, and how an account is invoiced."""

from datetime import date, datetime
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from msgspec import Struct

from tillbook.core.credit.records import Draw
from tillbook.db.records import Bookkeeping
from tillbook.db.table import Table
from tillbook.money.amounts import cents

CENT = cents(1)

SettlementKind = Literal["paid", "credited", "written_off", "voided"]
LineKind = Literal[
    "usage",
    "correction",
    "adjustment",
    "reversal",
    "voided",
    "written_off",
    "brought_forward",
    "credit",
    "credited",
    "rounding",
    "carried",
]
InvoiceRail = Literal["bank", "stripe"]
RailState = Literal["draft", "open", "uncollectible", "void", "paid"]
RAIL_STATES = get_args(RailState)
"""An invoice at Stripe only ever moves on to a later state."""

_LINES_IN_WORDS: dict[LineKind, str] = {
    "usage": "Other usage",
    "correction": "Corrections of earlier months",
    "adjustment": "Adjustments",
    "reversal": "Payments refunded or disputed",
    "voided": "Voided invoices",
    "written_off": "Written off",
    "brought_forward": "Brought forward",
    "credit": "Covered by credit and payments",
    "credited": "Taken off earlier invoices",
    "rounding": "Rounding, carried to the next invoice",
    "carried": "Carried to the next invoice",
}


class Cut(NamedTuple):
    """A place in an account's journal: the last entry that was booked before a time."""

    sequence: int
    at: datetime


class Settlement(Struct, frozen=True):
    """Something that lowered what is due on an invoice."""

    kind: SettlementKind
    amount: int
    at: datetime
    sequence: Bookkeeping[int | None] = None
    """The entry that lowered the debt with it, if there is one."""
    payment_id: str | None = None

    def is_before(self, cut: Cut) -> bool:
        return self.at < cut.at if self.sequence is None else self.sequence <= cut.sequence


class TaxedPart(NamedTuple):
    """The part of a payment that goes to an invoice with tax."""

    month: str
    net: int
    tax: int


class Invoicing(Struct, frozen=True, kw_only=True):
    """How an account is invoiced. The configuration gives whatever is `None`."""

    enabled: bool = True
    timezone: str | None = None
    rail: InvoiceRail | None = None
    due_days: int | None = None
    since: Bookkeeping[datetime | None] = None
    """A time in the first month that is invoiced, or the end of the last one that was."""
    has_paused: Bookkeeping[bool] = False
    """The account is paused because of an overdue invoice, and for no other reason."""
    early: Bookkeeping[tuple[Settlement, ...]] = ()
    """What was paid or written off after a month had ended, and before its invoice was made."""
    beyond_plan: Bookkeeping[int] = 0
    """How much of all that the account ever borrowed its plan's credit cannot repay, or has repaid already."""
    reinstated: Bookkeeping[tuple[Draw, ...]] = ()
    """For each late payment, the write-off that it has undone, and the stretch of the debt line that is owed anew."""

    @property
    def settings(self) -> "Invoicing":
        return Invoicing(enabled=self.enabled, timezone=self.timezone, rail=self.rail, due_days=self.due_days)


class InvoiceLine(Struct, frozen=True):
    kind: LineKind
    amount: int
    """A positive amount is owed by the customer."""
    model: str | None = None
    calls: int = 0

    @property
    def description(self) -> str:
        if self.kind == "credit" and self.amount > 0:
            return "Kept as credit"
        if self.model:
            return self.model if self.kind == "usage" else f"{_LINES_IN_WORDS[self.kind]}: {self.model}"
        return _LINES_IN_WORDS[self.kind]


class Invoice(Struct, frozen=True, kw_only=True):
    """What an account owes for one month. Its period, lines and total never change."""

    account: str
    month: str
    number: int | None = None
    state: Literal["draft", "open", "overdue", "paid", "credited", "written_off", "voided"] = "draft"
    name: str | None = None
    email: str | None = None
    timezone: str
    period_start: datetime
    period_end: datetime
    lines: tuple[InvoiceLine, ...]
    total: int
    """The sum of the lines: a whole number of cents, before tax."""
    carried: int
    """What is left for the next invoice. A negative amount is in the customer's favour."""
    tax: int | None = 0
    """The tax that Stripe has added. It is `None` until Stripe has worked it out."""
    tax_paid: int = 0
    due: int
    """The part of `total` that is still to be paid."""
    settlements: tuple[Settlement, ...] = ()
    issued_at: datetime | None = None
    due_at: datetime | None = None
    rail: InvoiceRail = "bank"
    reference: str | None = None
    """The invoice's id at its rail."""
    url: str | None = None
    """The rail's page, on which the customer pays."""
    failure: str | None = None
    """The reason why the rail last refused a request about the invoice."""
    rail_state: Bookkeeping[RailState] = "draft"
    rail_paid: Bookkeeping[int] = 0
    check_at: Bookkeeping[datetime | None] = None
    """The time at which the rail is next asked about the invoice."""
    after_sequence: Bookkeeping[int] = 0
    last_sequence: Bookkeeping[int] = 0
    debt: Bookkeeping[int] = 0
    """All that the account owed when the month ended: `total`, `carried` and `due_earlier`."""
    due_earlier: Bookkeeping[int] = 0
    replayed: bool = False

    @property
    def cut(self) -> Cut:
        return Cut(self.last_sequence, self.period_end)

    @property
    def is_open(self) -> bool:
        return self.state in ("open", "overdue")

    @property
    def due_with_tax(self) -> int:
        return self.due and self.due + self.tax_on(self.due)

    @property
    def title(self) -> str:
        return f"Invoice {self.number}" if self.number else "Draft invoice"

    @property
    def first_day(self) -> date:
        return date.fromisoformat(f"{self.month}-01")

    @property
    def issue_day(self) -> date | None:
        return self.issued_at and self.issued_at.astimezone(ZoneInfo(self.timezone)).date()

    @property
    def due_day(self) -> date | None:
        return self.due_at and self.due_at.astimezone(ZoneInfo(self.timezone)).date()

    def settled(self, kind: SettlementKind) -> int:
        return sum(settlement.amount for settlement in self.settlements if settlement.kind == kind)

    def tax_on(self, amount: int) -> int:
        """Return the tax that goes with paying this much more of the total, in whole cents."""
        owed = (self.tax or 0) * (self.settled("paid") + amount) // (self.total or 1)
        return max(0, owed - owed % CENT - self.tax_paid)


class RailInvoice(Struct, frozen=True, kw_only=True):
    """How an invoice stands at its rail. The amounts include tax."""

    reference: str
    state: RailState
    total: int
    tax: int = 0
    paid: int = 0
    payments: dict[str, int] = {}
    """The money that the rail has collected, by each payment's id."""
    waived: int = 0
    """What credit notes and the customer's balance at the rail have covered."""
    credited: int = 0
    """The part of that, before tax, which passes on what was credited here."""
    due_at: datetime | None = None
    url: str | None = None


class Booked(Struct, frozen=True):
    """A stretch of an account's journal, added up."""

    after_sequence: int
    last_sequence: int
    lines: tuple[InvoiceLine, ...]
    debt: int
    """What the account owed at the end of the stretch."""
    debt_before: int | None = None
    """What it owed at the start. This is read only if no invoice ends there."""


class Period(Struct, frozen=True):
    month: str
    timezone: str
    start: datetime
    end: datetime


class Terms(Struct, frozen=True, kw_only=True):
    """How a new invoice is collected, which the job works out because a rule cannot read the settings."""

    rail: InvoiceRail = "bank"
    due_days: int = 30
    is_taxed: bool = False


class InvoiceSettings(Struct, frozen=True, kw_only=True):
    """How accounts are invoiced unless they have settings of their own, as a configuration has last said."""

    id: int = 1
    rail: InvoiceRail = "bank"
    due_days: int = 30
    pause_overdue: bool = False


INVOICE_SETTINGS = Table(
    "invoice_settings",
    InvoiceSettings,
    key="id",
    on_conflict="""on conflict (id) do update set rail = excluded.rail, due_days = excluded.due_days,
        pause_overdue = excluded.pause_overdue""",
)
INVOICES = Table(
    "invoices",
    Invoice,
    key="account month",
    changing="number state tax tax_paid due settlements due_at rail reference url failure rail_state rail_paid "
    "check_at",
    missing="There is no invoice for {}.",
)
INVOICES_OF = INVOICES.where("t.account = k0", "text")
