"""A period's income and its trial balance."""

from datetime import datetime

from msgspec import Struct


class RailCash(Struct, frozen=True):
    received: int
    """What customers paid, with fees and tax."""
    refunded: int
    """What went back by refunds and disputes, less disputes that were won."""
    paid_to_creators: int


class Income(Struct, frozen=True, kw_only=True):
    """What a period earned and cost. Everything counts when it was booked, and plan credit at what was paid for it."""

    timezone: str
    since: datetime
    until: datetime
    is_closed: bool
    """The period ended over a minute ago, and no commit can change its figures any more."""
    rails: dict[str, RailCash]
    cash_in: int
    refunds: int
    fees: int
    """The fees that customers paid on top of top-ups, less those that went back."""
    tax: int
    billed: int
    """What calls and variances were billed, less refunds and corrections, with all credit at face value."""
    promotional_credit_used: int
    plan_difference: int
    """What counting plans at what was paid for them adds to `billed`. It is negative for a discount."""
    revenue: int
    """What customers paid or owe for: `billed` less `promotional_credit_used`, plus `plan_difference`."""
    providers: dict[str, int]
    provider_cost: int
    """The cost of calls, with the `variance` that reconciliation found. `providers` has each one's part."""
    variance: int
    creators_shares: int
    write_offs: int
    margin: int
    """Revenue less provider cost, creators' shares and write-offs."""
    expired_credit: int
    """Paid credit that expired."""
    adjustments: int
    """Paid credit that adjustments took, and debt that they made."""
    net_income: int
    """Margin plus expired credit, fees and adjustments."""
    expired_promotional_credit: int
    absorbed: int
    """Overruns that were never billed."""
    opening_unspent_paid_credit: int
    movements: dict[str, int]
    """What changed unspent paid credit, by cause."""
    unspent_paid_credit: int
    """What is unspent at the end, worked out from customers' grants."""
    difference: int
    """`unspent_paid_credit` less its opening and its movements. It is zero unless the ledger is damaged."""
    unspent_promotional_credit: int
    debt: int
    prepaid_plans: int
    owed_to_creators: int


class TrialBalance(Struct, frozen=True, kw_only=True):
    """Every account of the books. Credits are positive and debits negative, so each set of accounts adds up to zero."""

    timezone: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    opening: dict[str, int] = {}
    movements: dict[str, int] = {}
    accounts: dict[str, int]
    """The balances at the end."""
    revenue: int
    """What was billed or absorbed in the period. Here and in `expired_credit`, plan credit counts at what was paid."""
    provider_cost: int
    """The cost of calls, including the variance that reconciliation found."""
    margin: int
    """Revenue less provider cost, creators' shares and what the house absorbed or wrote off."""
    promotional_credit_used: int = 0
    """The part of `revenue` and of `margin` that nobody paid for. `income` leaves it out of both."""
    unspent_credit: int
    expired_credit: int
    debt: int
    owed_to_creators: int
    prepaid_plans: int
    """What was paid for months of plans that have not begun."""
    tax: int
    """The tax that was collected, less what went back with refunds."""

    @property
    def is_balanced(self) -> bool:
        return not sum(self.accounts.values()) and all(a + b == c for _, a, b, c in self.rows())

    def rows(self) -> list[tuple[str, int, int, int]]:
        """Return each account's name, opening, movement and closing."""
        columns = (self.opening, self.movements, self.accounts)
        names = sorted({name for column in columns for name in column})
        return [(n, self.opening.get(n, 0), self.movements.get(n, 0), self.accounts.get(n, 0)) for n in names]
