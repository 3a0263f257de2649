"""`tillbook trial-balance`, `export` and `import`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeVar
from zoneinfo import ZoneInfo

import typer

from tillbook.cli.common import Actor, Apply, Json, day_option, open_ledger
from tillbook.cli.output import print_facts, print_json, print_list, print_table, when
from tillbook.cli.progress import progress_bar
from tillbook.config import load_config
from tillbook.errors import InvalidRequest
from tillbook.exports import tables
from tillbook.exports.beancount import beancount_lines
from tillbook.money.amounts import format_usd
from tillbook.rules.journal_records import House
from tillbook.store import accounting

app = typer.Typer()

T = TypeVar("T")

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_MEANINGS = {
    accounting.UNSPENT: "customers' credit",
    accounting.DEBT: "owed by customers",
    accounting.PROVIDER_COST: "what calls cost",
    accounting.SHARES: "what creators earned",
    accounting.CREATORS: "owed to creators",
    House.REVENUE: "billed for calls",
    House.PROMOTIONS: "credit given away",
    House.FEES: "paid on top of top-ups",
    House.EARNINGS: "earnings turned into credit",
    House.ADJUSTMENTS: "balances corrected by hand",
    House.EXPIRED: "credit that lapsed",
    House.LOSSES: "overruns absorbed",
    House.VARIANCE: "providers' bills less our costs",
    House.PROVIDERS: "owed or paid to providers",
    House.OPENING: "imported balances",
}


class What(StrEnum):
    JOURNAL = "journal"
    USAGE = "usage"
    TRANSFERS = "transfers"
    BEANCOUNT = "beancount"


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


@app.command()
def trial_balance(context: typer.Context, as_json: Json = False) -> None:
    """Show every account of the books, with revenue, cost and margin. Exits with 1 if they do not balance."""
    with open_ledger(context, as_json) as ledger:
        books = ledger.trial_balance()
    if as_json:
        print_json(books)
    else:
        rows = [(name, max(0, -amount), max(0, amount)) for name, amount in books.accounts.items()]
        print_table(
            [*rows, ("Total", sum(row[1] for row in rows), sum(row[2] for row in rows))],
            {
                "Account": lambda row: row[0],
                ">Debit": lambda row: format_usd(row[1]) if row[1] else None,
                ">Credit": lambda row: format_usd(row[2]) if row[2] else None,
                "Meaning": lambda row: "taken less sent" if ":" in row[0] else _MEANINGS.get(row[0]),
            },
        )
        print()
        names = books.__struct_fields__[1:]
        print_facts({name.replace("_", " ").capitalize(): format_usd(getattr(books, name)) for name in names})
    if sum(books.accounts.values()):
        typer.echo("The books do not balance; run `tillbook audit`.", err=True)
        raise typer.Exit(1)


@app.command()
def export(
    context: typer.Context,
    what: Annotated[What, typer.Argument(case_sensitive=False)],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Without one, it is printed.")] = None,
    format: Annotated[Format | None, typer.Option(case_sensitive=False, help="By default the file's, or csv.")] = None,
    since: Annotated[date | None, day_option("The first day, in the configured time zone.")] = None,
    until: Annotated[date | None, day_option("Not included.")] = None,
) -> None:
    """Write the journal, the calls or the house's transfers as CSV or JSON Lines, or the books as Beancount."""
    if what in (What.BEANCOUNT, What.TRANSFERS) and (since or until):
        raise typer.BadParameter(f"The {what} export is always whole.")
    if what is What.BEANCOUNT and format:
        raise typer.BadParameter("Beancount is a format of its own; leave out --format.")
    if since and until and until <= since:
        raise typer.BadParameter("--until must be after --since; it is not included.")
    as_json = format is Format.JSONL or (not format and output is not None and output.suffix.lower() in _JSON_SUFFIXES)
    with open_ledger(context, as_json=False) as ledger, _opened(output) as file, progress_bar("Exporting") as progress:
        zone, size = ZoneInfo(load_config(context.obj.config).timezone), ledger.size()
        start, end = (datetime.combine(day, time(), zone) if day else None for day in (since, until))
        records: Any
        if what is What.USAGE:
            records, columns = _counted(ledger.calls(since=start, until=end), size.calls, progress), tables.USAGE
        elif what is What.TRANSFERS:
            records, columns = ledger.transfers(), tables.TRANSFERS
        else:
            records, columns = _counted(ledger.journal(since=start, until=end), size.entries, progress), tables.JOURNAL
        if what is What.BEANCOUNT:
            file.writelines(beancount_lines(records, ledger.transfers(), zone))
        else:
            file.writelines(tables.json_lines(records) if as_json else tables.csv_lines(records, columns))


@app.command("import")
def import_balances(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="CSV with account and balance; kind and expires_at are optional.")],
    actor: Actor,
    apply: Apply = False,
    as_json: Json = False,
) -> None:
    """Bring balances over from other books. It is a preview without --apply."""
    with open_ledger(context, as_json, create=True) as ledger:
        zone = load_config(context.obj.config).timezone
        openings = ledger.import_balances(file, dry_run=not apply, timezone=zone, actor=actor)
    created = {opening.account for opening in openings if opening.is_new_account}
    print_list(
        openings,
        as_json,
        {
            "Account": lambda row: row.account,
            ">Balance": lambda row: format_usd(row.amount),
            "Kind": lambda row: "debt" if row.amount < 0 else row.kind,
            "Expires": lambda row: row.expires_at and when(row.expires_at),
            "Note": lambda row: (
                "imported before" if row.replayed else "new account" if row.account in created else "existing account"
            ),
        },
        "The file has no balances.",
    )
    if openings and not as_json:
        new = [opening.amount for opening in openings if not opening.replayed]
        what = f"{len(new):,} balance{'s' * (len(new) > 1)}, {format_usd(sum(new))} in all"
        if not new:
            print("\nAll of it was imported before. Nothing changed.")
        else:
            print(f"\nImported {what}." if apply else f"\nNothing was booked. Add --apply to import {what}.")


def _counted(records: Iterable[T], total: int, progress: Callable[[float], None]) -> Iterator[T]:
    for position, record in enumerate(records):
        if not position % 5000:
            progress(position / max(total, 1))
        yield record


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    """A file gets its name only when it is whole."""
    if path is None:
        yield sys.stdout
        return
    if path.exists():
        raise InvalidRequest(f"{path} exists; remove it, or choose another name.")
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)
