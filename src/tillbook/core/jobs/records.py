"""What is kept of each run of a scheduled job."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tillbook.db.table import Table

RunKind = Literal["reconciliation", "prices", "audit", "rails"]


class Run(Struct, frozen=True, kw_only=True):
    """A single run of a reconciliation, a price update or an audit."""

    id: str
    kind: RunKind
    subject: str | None = None
    """The provider or the rail. An audit has `"full"` or `"daily"`."""
    started_at: datetime
    ended_at: datetime | None = None
    """The end, or `None` while the run goes on or if its process was killed."""
    error: str | None = None
    result: dict[str, Any] | None = None


_KEEP_THE_END = """
    on conflict (id) do update set ended_at = excluded.ended_at, error = excluded.error, result = excluded.result
    where excluded.ended_at is not null
"""
RUNS = Table(
    "runs", Run, key="id", on_conflict=_KEEP_THE_END, missing="There is no run {!r}. Runs are kept for 30 days."
)
