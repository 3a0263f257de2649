"""The operations on providers' bills and the books that are not commands."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta

from tillbook.backends.reads import Page, Paged, Read
from tillbook.core.calls.records.calls import Charge
from tillbook.core.journal.records import Entry, HouseEntry
from tillbook.db.records import EPOCH, UNNAMED
from tillbook.engine.commands import Result, check_timezone
from tillbook.errors import InvalidRequest
from tillbook.pricing.fields import Moment, Name
from tillbook.reconcile.jobs.terms import Reconciliation, Terms
from tillbook.reconcile.records import Run
from tillbook.statements import accounting
from tillbook.statements.accounting import Statement, TrialBalance
from tillbook.statements.queries import JournalQueries, Size
from tillbook.upkeep.audit import Audit

if TYPE_CHECKING:
    from tillbook.backends.embedded import Embedded

Month = Annotated[
    str, Meta(pattern=r"^(19[7-9][0-9]|[2-8][0-9]{3})-(0[1-9]|1[0-2])$(?!\n)", description="a month, such as 2026-12")
]

_FOREVER = datetime(9999, 1, 1, tzinfo=UTC)


class Lengthy(Read[Result], kw_only=True):
    """It may read every call, so its caller sets no time limit."""


class Reconcile(Lengthy[Reconciliation], kw_only=True, tag="reconcile"):
    """Compare a provider's configured reports with the ledger, and correct it. Days are those of UTC."""

    provider: Name
    since: date | None = None
    until: date | None = None
    complete: bool = False
    dry_run: bool = False
    actor: Name = UNNAMED

    def __post_init__(self) -> None:
        if self.since and self.until and self.until <= self.since:
            raise InvalidRequest("until must be after since; it is not included.", field="until")

    def terms(self) -> Terms:
        return Terms(**{name: getattr(self, name) for name in self.__struct_fields__})

    async def answer(self, ledger: Embedded) -> Reconciliation:
        return await ledger.bookkeeper.reconcile(self.terms())


class ListRuns(Paged[Page[Run]], kw_only=True, tag="runs"):
    """The reconciliations, scheduled price updates or audits of the last 30 days, newest first."""

    kind: Annotated[
        Literal["reconciliation", "prices", "audit", "rails"],
        Meta(description='"reconciliation", "prices", "audit" or "rails"'),
    ]

    async def answer(self, ledger: Embedded) -> Page[Run]:
        return self.page(await JournalQueries(ledger.database).runs(self.kind, self.cursor, self.limit))


class RunAudit(Lengthy[Audit], kw_only=True, tag="audit"):
    """Check every stored counter against the journal."""

    async def answer(self, ledger: Embedded) -> Audit:
        return await ledger.bookkeeper.runs.audit()


class GetStatement(Lengthy[Statement], kw_only=True, tag="statement"):
    """How credit rolled forward in a month, or from one day until before another. By default, in this month."""

    account: Name | None = None
    month: Month | None = None
    since: date | None = None
    until: date | None = None
    timezone: Name | None = None

    def __post_init__(self) -> None:
        check_timezone(self.timezone or "UTC")
        if self.month and (self.since or self.until):
            raise InvalidRequest("Give a month, or since and until, not both.", field="month")

    async def answer(self, ledger: Embedded) -> Statement:
        await (ledger.account(self.account) if self.account else ledger.catch_up_all())
        zone = ZoneInfo(self.timezone or ledger.config.timezone)
        since, until = (datetime.combine(day, time(), zone) for day in self._days(ledger.now().astimezone(zone).date()))
        if until <= since:
            raise InvalidRequest(
                "until must be after since. It is not included, and by default tomorrow.", field="until"
            )
        if since < EPOCH - timedelta(days=1) or until >= _FOREVER:
            raise InvalidRequest("A period must be within the years 1970 to 9998.", field="until")
        await ledger.clock.close_period(until)
        return await accounting.statement(ledger.database, self.account, zone.key, since, until)

    def _days(self, today: date) -> tuple[date, date]:
        if self.since or self.until:
            return self.since or EPOCH.date(), self.until or today + timedelta(days=1)
        first = date.fromisoformat(f"{self.month}-01") if self.month else today.replace(day=1)
        return first, (first + timedelta(days=31)).replace(day=1)


class GetTrialBalance(Lengthy[TrialBalance], kw_only=True, tag="trial_balance"):
    """Every account of the books as it stands, with revenue, cost and margin."""

    async def answer(self, ledger: Embedded) -> TrialBalance:
        await ledger.catch_up_all()
        return await accounting.trial_balance(ledger.database)


class GetSize(Read[Size], kw_only=True, tag="size"):
    """How many accounts, entries and calls there are."""

    async def answer(self, ledger: Embedded) -> Size:
        return await JournalQueries(ledger.database).size()


class InPeriod(Paged[Result], kw_only=True):
    since: Moment = EPOCH
    until: Moment = _FOREVER

    def __post_init__(self) -> None:
        self.since, self.until = self.since.astimezone(UTC), self.until.astimezone(UTC)


class ListJournal(InPeriod[Page[Entry]], kw_only=True, tag="journal"):
    """Every account's entries that were booked in a period, by account and then oldest first."""

    cursor: Annotated[
        str, Meta(max_length=280, pattern=r"^([0-9]{1,18} [^\x00]+)?$", description="the `next` of an earlier page")
    ] = ""

    async def answer(self, ledger: Embedded) -> Page[Entry]:
        if not self.cursor:
            await ledger.catch_up_all()
        sequence, _, account = self.cursor.partition(" ")
        after = account, int(sequence.strip() or 0)
        entries = await JournalQueries(ledger.database).journal(after, self.since, self.until, self.limit)
        return self.page(entries, lambda entry: f"{entry.sequence} {entry.account}")


class ListCalls(InPeriod[Page[Charge]], kw_only=True, tag="calls"):
    """Every account's calls that occurred in a period, oldest first."""

    async def answer(self, ledger: Embedded) -> Page[Charge]:
        return self.page(await JournalQueries(ledger.database).calls(self.cursor, self.since, self.until, self.limit))


class ListTransfers(Paged[Page[HouseEntry]], kw_only=True, tag="transfers"):
    """What moved between the house's own accounts: creators' earnings, provider cost, fees, losses and variance."""

    async def answer(self, ledger: Embedded) -> Page[HouseEntry]:
        return self.page(await JournalQueries(ledger.database).transfers(self.cursor, self.limit))
