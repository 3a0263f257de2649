"""Deciding what time it is for a ledger, when its clock may have jumped.

The clock is the database's on PostgreSQL and the machine's on SQLite. It is compared with the time that is expected
from a counter that nobody can set, such as the seconds since the machine started.
"""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

TOLERANCE = timedelta(seconds=2)
"""Clocks that are this close agree."""
NOTICEABLE = timedelta(minutes=1)
"""A smaller difference is handled without an alert."""
LONGEST_PAUSE = timedelta(days=1)
"""A virtual machine's counter stops while it is paused, so a jump up to this size is probably real."""
LONGEST_QUIET = timedelta(days=7)
"""A ledger that was last used longer ago than this may have a wrong clock, unless a counter says otherwise."""
PROBATION = timedelta(minutes=15)
"""Nothing expires for this long after the ledger has followed a jump."""

_PACE = 10
"""The ledger gives way to a clock that it doubts by one part in this many."""


class Mark(Struct, frozen=True, kw_only=True):
    """A time that the ledger has reached. The latest is stored, for other processes and the next start."""

    id: int = 1
    at: datetime
    trusted_since: datetime
    """The ledger last took its clock's word without question at this time: at first, or when the operator said so."""
    boot: str | None = None
    uptime: int | None = None
    """The microseconds that the machine of this `boot` had been running."""
    doubted_since: datetime | None = None
    """The ledger has kept its own time since then."""
    jumped_from: datetime | None = None
    """The ledger followed its clock ahead from this time. Nothing later falls due before `probation_ends`."""
    probation_ends: datetime | None = None


def next_mark(last: Mark, elapsed: timedelta | None, clock: datetime, *, is_contested: bool = False) -> Mark:
    """Decide the ledger's time from its last mark and its clock.

    `elapsed` is what a counter measured since the last mark. The clock `is_contested` if another is far behind it.
    """
    expected = last.at + (elapsed or timedelta())
    if last.probation_ends and last.jumped_from:
        if last.jumped_from <= clock < expected - NOTICEABLE:
            # The jump was a mistake. Nothing fell due by it, even if the ledger then stayed closed past its probation.
            return Mark(at=clock, trusted_since=last.trusted_since)
        if max(expected, clock) >= last.probation_ends:
            last = replace(last, jumped_from=None, probation_ends=None)
    ahead, doubted_since = clock - expected, last.doubted_since or expected

    if ahead < -TOLERANCE:
        # Running a little slow brings the ledger back to its clock without ever going back.
        given_way = min(-ahead, (expected - last.at) / _PACE) if last.doubted_since else timedelta()
        return replace(last, at=expected - given_way, doubted_since=doubted_since)
    if ahead <= (LONGEST_QUIET if elapsed is None else NOTICEABLE):
        return replace(last, at=max(clock, last.at), doubted_since=None)
    is_too_far = ahead > LONGEST_PAUSE and expected - doubted_since < ahead / _PACE
    if elapsed is not None and (is_contested or is_too_far):
        return replace(last, at=expected, doubted_since=doubted_since)
    jumped_from = last.jumped_from or expected
    return replace(last, at=clock, doubted_since=None, jumped_from=jumped_from, probation_ends=clock + PROBATION)
