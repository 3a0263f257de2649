"""Runs and decisions in words, for the command line and the console."""

from tillbook.core.jobs.records import Run
from tillbook.money.amounts import format_usd
from tillbook.reconcile.records import Decisions


def why_nothing_was_compared(run: Run) -> str | None:
    """Explain a finished reconciliation that cannot tell whether anything is wrong."""
    result = run.result
    if result is None or result["sums"] or result["matched"] or result["days"]:
        return None
    if result.get("reports") == []:
        return "No file was read"
    if result["skipped_days"]:
        return "No day could be compared"
    return "No rows were compared" if "reports" in result else "Nothing was read"


def outcome_of(run: Run) -> str:
    if run.result is None:
        return f"Failed: {run.error}" if run.error else "Unfinished"
    if run.kind != "reconciliation":
        return "Found problems" if run.result.get("ok") is False else "Done"
    found = sum(total["count"] for total in run.result["sums"])
    return _differences(found) if found else why_nothing_was_compared(run) or "Nothing to correct"


def in_words(done: Decisions) -> str:
    money = f"customers' bills changed by {format_usd(done.amount)}, and provider cost by {format_usd(done.cost)}"
    sentences = [
        done.booked and f"Booked {_differences(done.booked)}: {money}.",
        done.dismissed and f"Dismissed {_differences(done.dismissed)}.",
        done.changed and f"Did not book {_differences(done.changed)} whose figures have changed. Look again.",
        done.overtaken and f"Closed {_differences(done.overtaken)} with nothing left to book.",
        done.left and f"Left {_differences(done.left)} open. {done.problem}",
    ]
    return " ".join(text for text in sentences if text) or "That was decided already. Nothing changed."


def _differences(count: int) -> str:
    return f"{count:,} difference{'s' * (count != 1)}"
