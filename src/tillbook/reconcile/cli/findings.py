"""Printing what a reconciliation or a repricing found."""

from tillbook.cli.output import print_table
from tillbook.money.amounts import format_usd
from tillbook.reconcile.jobs.findings import MAX_LISTED
from tillbook.reconcile.records import KIND_IN_WORDS, Finding, FindingSum

_LISTED = 20


def print_findings(sums: list[FindingSum], findings: list[Finding], *, dry_run: bool) -> None:
    outcomes = {
        "booked": "would be booked" if dry_run else "booked",
        "waiting": "needs approval",
        "reported": "left as it is",
    }
    print()
    if not sums:
        print("There is nothing to correct.")
        return
    print_table(
        sums,
        {
            "Found": lambda total: KIND_IN_WORDS[total.kind],
            ">Count": lambda total: f"{total.count:,}",
            ">Billed": lambda total: format_usd(total.amount),
            ">Cost": lambda total: format_usd(total.cost),
            "Outcome": lambda total: outcomes.get(total.outcome, total.outcome),
        },
    )
    print()
    if (count := sum(total.count for total in sums)) > _LISTED:
        print(f"The largest {_LISTED} of {count:,}; --json lists up to {MAX_LISTED}:")
    print_table(
        findings[:_LISTED],
        {
            "About": lambda finding: finding.about,
            "Found": lambda finding: KIND_IN_WORDS[finding.kind],
            "Account": lambda finding: finding.account,
            ">Billed": lambda finding: format_usd(finding.amount),
            ">Cost": lambda finding: format_usd(finding.cost),
            "Outcome": lambda finding: outcomes.get(finding.outcome, finding.outcome),
            "Note": lambda finding: finding.note,
        },
    )
    if not dry_run and any(total.outcome == "waiting" for total in sums):
        print("\n`tillbook review` lists what needs approval.")
