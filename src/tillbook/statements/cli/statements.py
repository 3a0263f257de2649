"""`tillbook statement`"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import typer

from tillbook.cli.output import STATEMENT, Columns, print_table
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.accounts.records import Display
from tillbook.core.journal.records import Entry
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import NATIONAL, USD, format_local, format_rate, nearest_local
from tillbook.statements.accounting import Statement
from tillbook.statements.cli.month_end import Month, Since, Timezone, Until, period_in_words

app = Verbs()

_LOCAL: Columns[Entry] = {name: cell for name, cell in STATEMENT.items() if name != "For"} | {
    ">Local amount": lambda entry: entry.currency and format_local(entry.local_amount or 0, entry.currency),
    ">Rate": lambda entry: format_rate(entry.rate or 0) if entry.currency in NATIONAL else None,
    "For": STATEMENT["For"],
}


@app.verb()
def statement(
    shell: Shell,
    account: Annotated[str | None, typer.Argument(help="Without one, a period's statement of all accounts.")] = None,
    month: Month = None,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
) -> None:
    """List an account's entries, oldest first, or show how its credit rolled forward in a period."""
    ledger = shell.ledger
    if not account or month or since or until or timezone:
        period = ledger.statement(account, month=month, since=since, until=until, timezone=timezone)
        shell.print_result(period, _print_period)
        return
    settings, if_empty = ledger.get_account(account), f"{account} has no entries."
    if shell.as_json or settings.currency == USD:
        shell.print_list(ledger.entries(account), STATEMENT, if_empty)
        return
    display = Display(settings.currency, settings.credit_value)
    rate = display.own_rate or next(known.rate for known in ledger.rates() if known.currency == display.currency)
    totals = _Totals(display, rate)
    if print_table(totals.counting(ledger.entries(account)), _LOCAL):
        totals.print()
    else:
        print(if_empty)


def _print_period(period: Statement) -> None:
    print(f"{period.account or 'All accounts'}, {period_in_words(period)}\n")
    print_table(
        period.lines().items(),
        {
            "Credit": lambda line: line[0].capitalize(),
            ">Purchased": lambda line: format_usd(line[1].purchased),
            ">Promotional": lambda line: format_usd(line[1].promotional),
            ">Debt": lambda line: format_usd(line[1].debt),
            ">Total": lambda line: format_usd(line[1].total),
        },
    )


@dataclass
class _Totals:
    """The totals of the entries since the account took its present currency. Earlier entries are brought forward."""

    display: Display
    latest_rate: int
    opening: int = 0
    closing: int = 0
    first_rate: int | None = None
    local_sum: int = 0

    def counting(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.closing = entry.balance_after
            if entry.currency == self.display.currency and self.display.own_rate in (None, entry.rate):
                self.first_rate = self.first_rate or entry.rate
                self.local_sum += entry.local_amount or 0
            else:
                self.opening, self.first_rate, self.local_sum = self.closing, None, 0
            yield entry

    def print(self) -> None:
        currency = self.display.currency
        local_opening = nearest_local(self.opening, currency, self.first_rate or self.latest_rate)
        local_closing = nearest_local(self.closing, currency, self.latest_rate)
        rows = [
            ("Brought forward", format_usd(self.opening), local_opening),
            (f"Entries in {currency}", format_usd(self.closing - self.opening), self.local_sum),
            ("Rates and rounding", None, local_closing - local_opening - self.local_sum),
            ("Balance", format_usd(self.closing), local_closing),
        ]
        print()
        print_table(
            rows,
            {
                "Totals": lambda row: row[0],
                ">Amount": lambda row: row[1],
                ">Local amount": lambda row: format_local(row[2], currency),
            },
        )
