"""What a reconciliation is asked, and what it answers."""

from datetime import date
from pathlib import Path

from msgspec import Struct

from tillbook.db.records import TILLBOOK
from tillbook.reconcile.findings import FindingSum
from tillbook.reconcile.records import Finding


class Terms(Struct, frozen=True, kw_only=True):
    provider: str
    file: Path | None = None
    since: date | None = None
    until: date | None = None
    complete: bool = False
    dry_run: bool = False
    actor: str = TILLBOOK


class Reconciliation(Struct, frozen=True, kw_only=True):
    provider: str
    dry_run: bool
    rows: int
    matched: int
    """The reported calls that are ours."""
    days: list[date]
    """Those that were compared as a whole."""
    skipped_days: list[date]
    """Still open, covered only in part, or before the ledger began."""
    sums: list[FindingSum]
    findings: list[Finding]
    """The largest 200."""
