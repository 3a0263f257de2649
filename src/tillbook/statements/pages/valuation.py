"""What a customer's entries and calls come to in their currency. Each has one amount, whatever the rate does later.

Local amounts here are millionths of the currency's unit, as the ledger's are of a dollar.
"""

from collections.abc import Sequence
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from tillbook.core.calls.records.calls import Charge
from tillbook.core.journal import subtotals
from tillbook.core.journal.records import Entry
from tillbook.db.database import Database
from tillbook.db.parameters import places
from tillbook.db.routing import belongs_to
from tillbook.money.amounts import DOLLAR
from tillbook.money.currencies import DECIMALS, PAR, USD
from tillbook.web.customer import Customer, Money
from tillbook.web.kit import formats

_PARTS_OF_A_MINOR_UNIT = 10_000
"""A call is shown to this part of a cent or a yen, since most cost less than one."""

_RATE = "select coalesce(f.rate || ' ' || f.currency, '0') from entries as f"


class Valuation(NamedTuple):
    database: Database
    account: str
    money: Money
    first_rate: int
    """The rate of the first entry in this currency, at which those in another are counted."""
    had_other_terms: bool
    """The account had entries in credits of this name before they got their present worth."""

    @property
    def is_national(self) -> bool:
        """Whether the currency is money other than dollars. Credits are not."""
        return self.money.currency != USD and self.money == self.money.for_paying

    @property
    def is_steady(self) -> bool:
        """Whether sums of calls can take today's rate, as in dollars, and in credits whose worth never changed."""
        return not (self.is_national or self.had_other_terms) and self.first_rate == self.money.rate

    @property
    def first_billed_at(self) -> str:
        """SQL for what `first_billed` needs of the account `$1`'s charge `c`. A join might read every entry."""
        return f"""coalesce(({_RATE} where f.account = $1 and f.sequence = c.entry_number),
            ({_RATE} where f.charge_id = c.id and substr(f.id, 5) <> substr(f.charge_id, 5) and f.id = c.entry_id
                and {belongs_to(self.database, "$1", "f.account")}))"""

    @property
    def minor_unit(self) -> int:
        unit: int = DOLLAR // 10 ** DECIMALS.get(self.money.currency, 0)
        return unit

    def rate(self, currency: str | None, booked: int | None) -> int:
        return booked if booked and currency == self.money.currency else self.first_rate

    def first_billed(self, found: str | None) -> int:
        rate, _, currency = (found or "0").partition(" ")
        return self.rate(currency, int(rate))

    def at(self, amount: int, rate: int) -> int:
        return self.shown(Fraction(amount * rate, PAR)) if rate != PAR else amount

    def shown(self, exact: Fraction) -> int:
        step = self.minor_unit // _PARTS_OF_A_MINOR_UNIT
        return round(exact / step) * step

    def of_entry(self, amount: int, rate: int, paid: int | None) -> int:
        """Value an entry. A payment in this currency counts as the minor units that were `paid`."""
        return self.at(amount, rate) if paid is None or not self.is_national else paid * self.minor_unit

    def paid_in(self, entry: Entry) -> int | None:
        return entry.local_amount if entry.payment_id and entry.currency == self.money.currency else None

    def billed(self, amount: int, refunded: int, rate: int) -> int:
        return self.at(amount, rate) - self.at(refunded, rate)

    def digits(self, local: int) -> str:
        whole, part = divmod(abs(local), DOLLAR)
        decimals = f"{part:06}".rstrip("0").ljust(DECIMALS.get(self.money.currency, 0), "0")
        return f"{'-' * (local < 0)}{whole}.{decimals}".rstrip(".")

    def exact(self, local: int) -> str:
        whole, point, decimals = self.digits(abs(local)).partition(".")
        if self.is_national and len(decimals) == 3:
            decimals += "0"  # Many people read 2.718 as thousands.
        number, currency = f"{int(whole):,}{point}{decimals}", self.money.currency
        return formats.MINUS * (local < 0) + (f"${number}" if currency == USD else f"{number} {currency}")

    def of_calls(self, local: int, calls: int) -> str:
        """Format a sum of calls. It is rounded, unless it is one call's amount."""
        return self.exact(local) if calls == 1 else Money(self.money.currency, PAR)(local)

    async def call_rates(self, calls: Sequence[Charge]) -> dict[str, int]:
        """Return the rate at which each call was first billed, which its refunds and corrections have too."""
        rates = dict.fromkeys((call.id for call in calls), self.first_rate)
        if self.money.currency != USD and calls:
            own = f"charges as c where id in ({places(len(rates), 2)}) and {belongs_to(self.database, '$1')}"
            rows = await self.database.rows(f"select id, {self.first_billed_at} from {own}", self.account, *rates)
            rates |= {id: self.first_billed(found) for id, found in rows}
        return rates

    async def rate_before(self, moment: datetime) -> int:
        """Return the last entry's rate. A payment's reversal has that payment's old rate, and so does not count."""
        sql = f"""select currency, rate from entries
                  where account = $1 and sequence <= {subtotals.none_later_before("$1", "$2")}
                      and coalesce(booked_at < $2, false) and kind not in ('clawback', 'restoration')
                  order by sequence desc limit 1"""
        found = await self.database.rows(sql, self.account, moment)
        return self.rate(*found[0]) if found else self.first_rate


async def valuation_of(customer: Customer) -> Valuation:
    database, account, money = customer.visit.ledger.database, customer.account.id, customer.money
    if not (display := customer.account.display):
        return Valuation(database, account, money, money.rate, had_other_terms=False)
    first = await subtotals.first_rate(database, account, money.currency)
    had_others = bool(display.after) and await subtotals.had_currency(database, account, money.currency, display.after)
    return Valuation(database, account, money, first or money.rate, had_others)
