"""`tillbook income` and `tillbook trial-balance`"""

import sys
from datetime import date, timedelta
from typing import Annotated

import typer

from tillbook.cli.common import day_option
from tillbook.cli.output import print_facts, print_json, print_table
from tillbook.cli.shell import Shell, Verbs
from tillbook.money.amounts import format_usd
from tillbook.statements.accounting import Statement
from tillbook.statements.exports.tables import csv_writer
from tillbook.statements.month_end import lines
from tillbook.statements.month_end.records import Income, TrialBalance

app = Verbs()

Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Sum up this month.")]
Since = Annotated[date | None, day_option("Sum up from this day.")]
Until = Annotated[date | None, day_option("Not included.")]
Timezone = Annotated[str | None, typer.Option(help="By default the configured one, or UTC.")]

_FIGURES = {
    "Billed or absorbed": "revenue",
    "Provider cost": "provider_cost",
    "Billed less costs": "margin",
    "Promotional credit used": "promotional_credit_used",
    "Unspent credit": "unspent_credit",
    "Expired credit": "expired_credit",
    "Debt": "debt",
    "Owed to creators": "owed_to_creators",
    "Prepaid plans": "prepaid_plans",
    "Tax": "tax",
}


@app.verb()
def income(
    shell: Shell,
    month: Month = None,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print it as CSV, with the trial balance.")] = False,
) -> None:
    """Show a period's revenue, cost, margin and cash, by default this month's. Exits with 1 if they do not tie."""
    report = shell.ledger.income(month=month, since=since, until=until, timezone=timezone)
    if csv:
        books = shell.ledger.trial_balance(
            since=report.since.date(), until=report.until.date(), timezone=report.timezone
        )
        sys.stdout.writelines(map(csv_writer(), [lines.CSV_HEADER, *lines.csv_rows(report, books)]))
    else:
        shell.print_result(report, _print_income)
    if report.difference:
        typer.echo(f"{lines.verdict(report)} Run `tillbook audit`.", err=True)
        raise typer.Exit(1)


@app.verb()
def trial_balance(
    shell: Shell, month: Month = None, since: Since = None, until: Until = None, timezone: Timezone = None
) -> None:
    """Show every account of the books, as it stands or through a period. Exits with 1 if they do not balance."""
    books = shell.ledger.trial_balance(month=month, since=since, until=until, timezone=timezone)
    if shell.as_json:
        print_json(books)
    else:
        (_print_movements if books.since else _print_balances)(books)
        print()
        print_facts({name: format_usd(getattr(books, field)) for name, field in _FIGURES.items()})
        print("\n`tillbook income` shows revenue and margin, which leave out promotional credit.")
    if not books.is_balanced:
        typer.echo("The books do not balance; run `tillbook audit`.", err=True)
        raise typer.Exit(1)


def _print_income(report: Income) -> None:
    print(period_in_words(report) + ("" if report.is_closed else ", so far"))
    for section, rows in lines.sections(report).items():
        print()
        print_table(
            rows,
            {
                section: lambda line: line.name.upper() if line.is_total else line.name,
                ">Amount": lambda line: format_usd(line.amount),
            },
        )
    if not report.difference:
        print(f"\n{lines.verdict(report)}")


def _print_balances(books: TrialBalance) -> None:
    rows = [(name, max(0, -amount), max(0, amount)) for name, amount in books.accounts.items()]
    print_table(
        [*rows, ("Total", sum(row[1] for row in rows), sum(row[2] for row in rows))],
        {
            "Account": lambda row: row[0],
            ">Debit": lambda row: format_usd(row[1]) if row[1] else None,
            ">Credit": lambda row: format_usd(row[2]) if row[2] else None,
            "Meaning": lambda row: lines.meaning(row[0]),
        },
    )


def _print_movements(books: TrialBalance) -> None:
    print(f"{period_in_words(books)}. Credits are positive, and debits negative.\n")
    total = ("Total", sum(books.opening.values()), sum(books.movements.values()), sum(books.accounts.values()))
    print_table(
        [*books.rows(), total],
        {
            "Account": lambda row: row[0],
            ">Opening": lambda row: format_usd(row[1]),
            ">Movement": lambda row: format_usd(row[2]),
            ">Closing": lambda row: format_usd(row[3]),
            "Meaning": lambda row: lines.meaning(row[0]),
        },
    )


def period_in_words(report: Income | TrialBalance | Statement) -> str:
    assert report.since
    assert report.until
    return f"{report.since.date()} to {report.until.date() - timedelta(days=1)} ({report.timezone})"
