"""Putting a period's calls together from rollups, from what is unsummed, and from the calls at the period's edges."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from tillbook.core.calls.rollups.layout import (
    ADDED,
    COLUMNS,
    CUTS,
    MONTH,
    OWNERS,
    RECENT,
    SUMS,
    TAKEN_AWAY,
    Cut,
)
from tillbook.db.calendar import Calendar
from tillbook.db.database import Database
from tillbook.db.parameters import Parameters
from tillbook.db.records import EPOCH, as_time
from tillbook.db.routing import belongs_to

_SECOND = timedelta(seconds=1)
_MARGIN = timedelta(days=32)
"""An open end of a period is put this far from any call, so that it has no edge to read."""
_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Parts(NamedTuple):
    """A query whose rows add up to some calls. Its columns are the labels that were asked for, `byok` and `FIGURES`.

    A row may be negative, so a label whose `calls` add up to 0 has no calls.
    """

    sql: str
    is_quick: bool
    """False if the query may read all of the period's calls."""


async def parts_of(
    database: Database,
    parameters: Parameters,
    labels: Collection[str],
    only: Mapping[str, str],
    since: datetime | None,
    until: datetime | None = None,
    zone: tzinfo = UTC,
    *,
    uses_rollups: bool = True,
) -> Parts:
    """Return the query for the calls that have the labels in `only`, and append its parameters to `parameters`.

    `labels` may have `day` or `month`, which is one of `zone`. Either comes as the column `day`.
    """
    owners = {f"{owner}:{only[owner]}": owner for owner in OWNERS if owner in only}
    first, last, coverage = await _extent(database, list(owners) or ["service", *RECENT], only.get("account"))
    start = max(since or _EARLIEST, first - min(_MARGIN, first - _EARLIEST)).astimezone(UTC)
    end = max(start, min(until or _LATEST, last + min(_MARGIN, _LATEST - last))).astimezone(UTC)
    has_days = "day" in labels or "month" in labels
    calendar = Calendar(zone, _seconds(max(start, first)), _seconds(min(end, last))) if has_days else None
    reader = _Reader(database, parameters, [name for name in labels if name not in ("day", "month")], only, calendar)

    if not uses_rollups:
        return Parts(reader.query(reader.between(start, end)), False)
    reader.small_owner = next(
        (owner for scope, owner in owners.items() if owner != "key" and scope not in coverage), None
    )

    if set(labels) == {"account"} and not only and not until and (scope := _nearest_recent(start, coverage)):
        return Parts(reader.query(reader.recent(scope, start)), True)
    for scope in coverage.keys() - RECENT.keys():
        kind = owners.get(scope, scope)
        if cuts := _cuts(kind, {*reader.labels, *only} - {kind}, calendar, has_days="day" in labels):
            is_quick = cuts[0].span != MONTH
            return Parts(reader.query(reader.between(start, end, scope, coverage[scope], cuts)), is_quick)
    return Parts(reader.query(reader.between(start, end)), bool(owners and not coverage))


async def _extent(
    database: Database, scopes: Sequence[str], account: str | None
) -> tuple[datetime, datetime, dict[str, datetime]]:
    """Return the times of the first and the last call, and since when these scopes are summed."""
    given = Parameters()
    since = [f"(select since from coverage where scope = {given.place(scope)})" for scope in scopes]
    own = f"where account = {given.place(account)}" if account else ""
    ends = f"(select min(occurred_at) from charges {own}), (select max(occurred_at) from charges {own})"
    [row] = await database.rows(f"select {ends}, {', '.join(since)}", *given)
    first, last, *starts = map(as_time, row)
    return first or EPOCH, last or EPOCH, {scope: at for scope, at in zip(scopes, starts, strict=True) if at}


def _nearest_recent(start: datetime, coverage: Mapping[str, datetime]) -> str | None:
    """Return the recent scope that begins nearest to a moment, unless a month begins nearer."""
    distances = [(abs(coverage[scope] - start), scope) for scope in RECENT if scope in coverage]
    distance, scope = min(distances, default=(timedelta.max, None))
    return scope if distance <= abs(_nearest(start, MONTH) - start) else None


def _cuts(kind: str, labels: set[str], calendar: Calendar | None, *, has_days: bool) -> list[Cut]:
    """Return a scope's rollups that tell these labels and days apart, one for each span and the longest first."""

    def fits(span: int) -> bool:
        return not calendar or (calendar.is_utc and not has_days if span == MONTH else calendar.fits(span))

    wanted = labels or {"", "model"}
    found = {cut.span: cut for cut in reversed(CUTS[kind]) if cut.label in wanted and fits(cut.span)}
    return [found[span] for span in sorted(found, reverse=True)] if len(labels) < 2 else []


class _Reader:
    def __init__(
        self,
        database: Database,
        parameters: Parameters,
        labels: Sequence[str],
        only: Mapping[str, str],
        calendar: Calendar | None,
    ) -> None:
        self.labels = labels
        self.small_owner: str | None = None
        self._database, self._parameters = database, parameters
        self._day = calendar and calendar.day(database.dialect, "second")
        self._only = {name: self._parameter(value) for name, value in only.items()}

    def query(self, parts: Iterator[str]) -> str:
        rows = " union all ".join(parts)
        return f"select *, {self._day} as day from ({rows}) as parts" if self._day else rows

    def between(
        self,
        start: datetime,
        end: datetime,
        scope: str = "",
        covered: datetime = _LATEST,
        cuts: Sequence[Cut] = (),
        figures: str = ADDED,
    ) -> Iterator[str]:
        """Take the whole spans that come nearest to the period, and add or take away the edges in finer ones."""
        if start > end:
            start, end, figures = end, start, TAKEN_AWAY if figures == ADDED else ADDED
        if not cuts or end <= covered:
            yield self._calls("call_figures", self._parameter(start), self._parameter(end), figures)
            return
        (cut, *finer), edges = cuts, [(start, end)]
        first, last = max(_nearest(start, cut.span), _around(covered, cut.span)[1]), _nearest(end, cut.span)
        if first < last:
            spans = f"start >= {_seconds(first)} and start < {_seconds(last)}"
            yield f"{self._rollups(scope, cut, figures)} and {spans}"
            yield self._calls("unsummed", self._parameter(first), self._parameter(last), figures)
            edges = [edge for edge in ((start, first), (last, end)) if edge[0] != edge[1]]
        for edge in edges:
            yield from self.between(*edge, scope, covered, finer, figures)

    def recent(self, scope: str, start: datetime) -> Iterator[str]:
        """Take a recent scope and correct its edge. It may move at any time, so the same statement reads its start."""
        covered, wanted = f"(select since from coverage where scope = '{scope}')", self._parameter(start)
        yield self._rollups(scope, CUTS["recent"][0], ADDED)
        yield self._calls("unsummed", covered, self._parameter(_LATEST), ADDED)
        yield self._calls("call_figures", wanted, covered, ADDED)
        yield self._calls("call_figures", covered, wanted, TAKEN_AWAY)

    def _rollups(self, scope: str, cut: Cut, figures: str) -> str:
        values = ["nullif(value, '')" if name == cut.label else self._only[name] for name in self.labels]
        value = f"and value = {self._only[cut.label]}" if cut.label in self._only else ""
        return f"""select {self._columns(values, "start", figures)} from rollups
            where scope = {self._parameter(scope)} and label = '{cut.label}' and span = {cut.span} {value}"""

    def _calls(self, table: str, start: str, end: str, figures: str) -> str:
        tests = "".join(f" and {self._test(name, value)}" for name, value in self._only.items())
        values = [COLUMNS.get(name, name) for name in self.labels]
        calls = f"{table} where occurred_at >= {start} and occurred_at < {end}{tests}"
        if self._database.cluster:  # Beside the rollups, Citus would bring every call to the coordinator.
            labels = ", ".join([*values, "byok"])
            groups = f"{labels}, {self._day}" if self._day else labels
            calls = f"(select {labels}, min(second) as second, {SUMS} from {calls} group by {groups}) as summed"
        return f"select {self._columns(values, 'second', figures)} from {calls}"

    def _test(self, label: str, value: str) -> str:
        """Keep the planner off the indexes of other labels, where one owner is known to have few calls."""
        column = COLUMNS.get(label, label)
        if self.small_owner in (None, label) or label == "run":
            return f"{column} = {value}"
        return belongs_to(self._database, value) if label == "account" else f"{column} || '' = {value}"

    def _columns(self, values: Sequence[str], second: str, figures: str) -> str:
        named = [f'{value} as "{name}"' for name, value in zip(self.labels, values, strict=True)]
        return ", ".join([*named, f"{second} as second", "byok", figures])

    def _parameter(self, value: object) -> str:
        place = self._parameters.place(value)
        return f"cast({place} as text)" if isinstance(value, str) else place


def _around(at: datetime, span: int) -> tuple[datetime, datetime]:
    """Return the starts of spans at or before a moment, and at or after it. There is none after the year 9999."""
    length = span * _SECOND
    before = datetime(at.year, at.month, 1, tzinfo=UTC) if span == MONTH else at - (at - EPOCH) % length
    if before == at or _LATEST - before < length:
        return before, before
    return before, (before + length).replace(day=1) if span == MONTH else before + length


def _nearest(at: datetime, span: int) -> datetime:
    return min(_around(at, span), key=lambda start: abs(start - at))


def _seconds(at: datetime) -> int:
    return (at - EPOCH) // _SECOND
