"""`tillbook runs` and `tillbook differences …`"""

from operator import attrgetter
from typing import Annotated, Any, get_args

import typer

from tillbook.cli.common import Actor
from tillbook.cli.output import Columns, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.jobs.records import Run, RunKind
from tillbook.money.amounts import format_usd
from tillbook.reconcile.records import Difference, Kind, Side
from tillbook.reconcile.summaries import in_words, outcome_of

app = Verbs()
differences = Verbs("differences", "List, book and dismiss what a reconciliation found.")
app.add_typer(differences)

RunId = Annotated[str, typer.Argument(help="As `tillbook runs` shows it.")]
Ids = Annotated[list[str] | None, typer.Argument(help="Or give --all.", show_default=False)]
All = Annotated[bool, typer.Option("--all", help="Every open one that --kind and --account leave.")]
OfKind = Annotated[str | None, typer.Option(help=", ".join(get_args(Kind)) + ".")]
OfAccount = Annotated[str | None, typer.Option(help="Only this account's.")]


@app.verb()
def runs(
    shell: Shell, kind: Annotated[str, typer.Argument(help=", ".join(get_args(RunKind)) + ".")] = "reconciliation"
) -> None:
    """List the runs of the last 30 days, newest first."""
    columns: Columns[Run] = {
        "Run": attrgetter("id"),
        "Started": lambda run: when(run.started_at),
        "Of": attrgetter("subject"),
        "Outcome": outcome_of,
    }
    shell.print_list(shell.ledger.runs(**_lower(kind=kind)), columns, "There was no such run.")


@differences.verb("list")
def list_differences(
    shell: Shell,
    run: RunId,
    state: Annotated[str | None, typer.Option(help="open, booked, dismissed, overtaken or review.")] = None,
    kind: OfKind = None,
    account: OfAccount = None,
) -> None:
    """List a run's differences, largest first."""
    columns: Columns[Difference] = {
        "Difference": attrgetter("id"),
        "Kind": attrgetter("kind"),
        "State": attrgetter("state"),
        "About": attrgetter("about"),
        "Account": attrgetter("account"),
        ">Billed": lambda found: format_usd(found.amount),
        ">Cost": lambda found: format_usd(found.cost),
        "Ours": lambda found: _side(found.ours),
        "Theirs": lambda found: _side(found.theirs),
    }
    found = shell.ledger.differences(run, account=account, **_lower(state=state, kind=kind))
    shell.print_list(found, columns, "There is no such difference.")


@differences.verb()
def book(
    shell: Shell,
    run: RunId,
    actor: Actor,
    ids: Ids = None,
    everything: All = False,
    kind: OfKind = None,
    account: OfAccount = None,
    bill_to: Annotated[str | None, typer.Option(help="Who pays for unseen calls whose rows name no account.")] = None,
) -> None:
    """Book open differences. One whose figures have changed stays open, with the new ones."""
    _resolve(shell, run, ids, everything, book=True, account=account, bill_to=bill_to, actor=actor, **_lower(kind=kind))


@differences.verb()
def dismiss(
    shell: Shell,
    run: RunId,
    actor: Actor,
    ids: Ids = None,
    everything: All = False,
    kind: OfKind = None,
    account: OfAccount = None,
) -> None:
    """Close open differences, and book nothing."""
    _resolve(shell, run, ids, everything, book=False, account=account, actor=actor, **_lower(kind=kind))


def _resolve(shell: Shell, run: str, ids: list[str] | None, everything: bool, **terms: Any) -> None:
    if bool(ids) == everything:
        raise typer.BadParameter("Give either the ids of differences or --all.")
    done = shell.ledger.resolve_differences(run, ids=ids or None, **terms)
    shell.print_result(done, in_words(done))


def _lower(**words: str | None) -> dict[str, Any]:
    return {name: word.lower() for name, word in words.items() if word}


def _side(side: Side | None) -> str | None:
    if side is None:
        return None
    counts = (f"{count:,} {unit.replace('_', ' ')}" for unit, count in side.counts.items() if count)
    return ", ".join(filter(None, (side.model, *counts, None if side.cost is None else format_usd(side.cost))))
