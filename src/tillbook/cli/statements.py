"""`tillbook statement`"""

from collections.abc import Iterable, Iterator

import typer

from tillbook.cli.common import AccountId, Json, open_ledger
from tillbook.cli.output import STATEMENT, Columns, print_facts, print_list
from tillbook.money.currencies import format_local, nearest_local
from tillbook.rules.records import Balance, Entry

app = typer.Typer()


@app.command()
def statement(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """List an account's entries, oldest first."""
    with open_ledger(context, as_json) as ledger:
        balance, if_empty = ledger.balance(account), f"{account} has no entries."
        if as_json or balance.currency is None:
            print_list(ledger.entries(account), as_json, STATEMENT, if_empty)
        else:
            totals = _LocalTotals(balance)
            print_list(totals.counting(ledger.entries(account)), False, _LOCAL, if_empty)
            totals.print(ledger.balance(account))


def _local_amount(entry: Entry) -> str | None:
    return format_local(entry.local_amount or 0, entry.currency) if entry.currency else None


_LOCAL: Columns[Entry] = {name: cell for name, cell in STATEMENT.items() if name != "For"} | {
    ">Local amount": _local_amount,
    "For": STATEMENT["For"],
}


class _LocalTotals:
    """Of the entries since the account began to read in its present currency."""

    def __init__(self, balance: Balance) -> None:
        self._currency = str(balance.currency)
        self._brought_forward: int | None = None
        self._sum = 0

    def counting(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if entry.currency != self._currency:
                self._brought_forward, self._sum = None, 0
            elif self._brought_forward is None:
                before = entry.balance_after - entry.amount
                self._brought_forward = nearest_local(before, self._currency, entry.rate or 0)
            self._sum += entry.local_amount or 0 if entry.currency == self._currency else 0
            yield entry

    def print(self, balance: Balance) -> None:
        closing = balance.local_balance or 0
        opening = closing if self._brought_forward is None else self._brought_forward
        figures = {
            "Brought forward": opening,
            "Entries": self._sum,
            "Rates and rounding": closing - opening - self._sum,
            "Balance": closing,
        }
        print()
        print_facts({name: format_local(amount, self._currency) for name, amount in figures.items()})
