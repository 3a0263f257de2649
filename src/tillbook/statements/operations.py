"""The operations that read statements, the trial balance, the whole journal and usage reports."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta
from msgspec.structs import replace

from tillbook.core.accounts.catching_up import catch_up_all, catch_up_with
from tillbook.core.calls.records.calls import Charge
from tillbook.core.calls.sums import Dimension, UsageRow, sum_calls
from tillbook.core.journal.records import Entry, HouseEntry
from tillbook.db.records import EPOCH, SERVICE
from tillbook.engine import READERS, Page, Paged, Read, Result, Services, Spec
from tillbook.errors import InvalidRequest, TooLarge, UnknownModel
from tillbook.fields import Moment, Month, Name, check_timezone
from tillbook.statements import accounting
from tillbook.statements.accounting import Statement
from tillbook.statements.journal import calls_by_id, entries_by_account
from tillbook.statements.month_end.books import Books, Period, books
from tillbook.statements.month_end.operations import close
from tillbook.statements.month_end.records import Income, TrialBalance
from tillbook.statements.queries import JournalQueries, Size

_FOREVER = datetime(9999, 1, 1, tzinfo=UTC)

MAX_ROWS = 10_000

_DIMENSIONS = "a list of any of day, month, account, provider, model, user, feature, run, app and key"


class OfDays(Read[Result], kw_only=True):
    """A report on a month, or from one day until before another."""

    month: Month | None = None
    since: date | None = None
    until: date | None = None
    timezone: Name | None = None

    def __post_init__(self) -> None:
        check_timezone(self.timezone or "UTC")
        if self.month and (self.since or self.until):
            raise InvalidRequest("Give a month, or since and until, not both.", field="month")

    async def period(self, services: Services) -> Period:
        """Return the period, by default this month."""
        zone = await _zone(services, self.timezone)
        since, until = (
            datetime.combine(day, time(), zone) for day in self._days(services.now().astimezone(zone).date())
        )
        if until <= since:
            raise InvalidRequest(
                "until must be after since. It is not included, and by default tomorrow.", field="until"
            )
        if since < EPOCH - timedelta(days=1) or until >= _FOREVER:
            raise InvalidRequest("A period must be within the years 1970 to 9998.", field="until")
        return Period(zone.key, since, until)

    def _days(self, today: date) -> tuple[date, date]:
        if self.since or self.until:
            return self.since or EPOCH.date(), self.until or today + timedelta(days=1)
        first = date.fromisoformat(f"{self.month}-01") if self.month else today.replace(day=1)
        return first, (first + timedelta(days=31)).replace(day=1)


async def _zone(services: Services, named: str | None) -> ZoneInfo:
    return ZoneInfo(named) if named else await services.zone.read()


async def read_books(services: Services, period: Period | None) -> Books:
    """Book what is due, close the period if it is over, and read the books."""
    await catch_up_all(services)
    is_closed = period is not None and await close(services, period.until)
    return await books(services.database, period, services.sure_time(), is_closed=is_closed)


class GetStatement(OfDays[Statement], kw_only=True, tag="statement"):
    """Show how credit rolled forward in a month, or from one day until before another. The default is this month."""

    account: Name | None = None

    spec = Spec("GET /v1/statement", roles=READERS, positional=("account",), is_slow=True)

    async def perform(self, services: Services) -> Statement:
        await catch_up_with(services, self.account)
        period = await self.period(services)
        await close(services, period.until, self.account)
        return await accounting.statement(services.database, self.account, *period, services.sure_time())


class GetIncome(OfDays[Income], kw_only=True, tag="income"):
    """Show a period's revenue, cost, margin, cash and unspent paid credit. The default is this month."""

    spec = Spec("GET /v1/income", roles=READERS, is_slow=True)

    async def perform(self, services: Services) -> Income:
        return (await read_books(services, await self.period(services))).income()


class GetTrialBalance(OfDays[TrialBalance], kw_only=True, tag="trial_balance"):
    """Show every account of the books as it stands or, for a period, with its opening and its movement."""

    spec = Spec("GET /v1/trial-balance", roles=READERS, is_slow=True)

    async def perform(self, services: Services) -> TrialBalance:
        period = await self.period(services) if self.month or self.since or self.until else None
        return (await read_books(services, period)).trial_balance()


class GetSize(Read[Size], kw_only=True, tag="size"):
    """Count the accounts, entries and calls."""

    spec = Spec("GET /v1/size", roles=READERS)

    async def perform(self, services: Services) -> Size:
        return replace(await JournalQueries(services.database).size(), timezone=(await services.zone.read()).key)


class GetTimezone(Read[str], kw_only=True, tag="timezone"):
    """Name the time zone in which the ledger's days and months begin."""

    spec = Spec("GET /v1/timezone", roles=READERS)

    async def perform(self, services: Services) -> str:
        return (await services.zone.read()).key


class InPeriod(Paged[Result], kw_only=True):
    since: Moment = EPOCH
    until: Moment = _FOREVER

    def __post_init__(self) -> None:
        self.since, self.until = self.since.astimezone(UTC), self.until.astimezone(UTC)


class ListJournal(InPeriod[Page[Entry]], kw_only=True, tag="journal"):
    """List every account's entries that were booked in a period, by account and then oldest first."""

    cursor: Annotated[
        str, Meta(max_length=280, pattern=r"^([0-9]{1,18} [^\x00]+)?$", description="the `next` of an earlier page")
    ] = ""

    spec = Spec("GET /v1/journal", roles=READERS)

    async def perform(self, services: Services) -> Page[Entry]:
        if not self.cursor:
            await catch_up_all(services)
            await close(services, self.until)
        sequence, _, account = self.cursor.partition(" ")
        after = account, int(sequence.strip() or 0)
        entries = await entries_by_account(services.database, after, self.since, self.until, self.limit)
        return self.page(entries, lambda entry: f"{entry.sequence} {entry.account}")


class ListCalls(InPeriod[Page[Charge]], kw_only=True, tag="calls"):
    """List every account's calls that occurred in a period, oldest first."""

    spec = Spec("GET /v1/charges", roles=READERS)

    async def perform(self, services: Services) -> Page[Charge]:
        return self.page(await calls_by_id(services.database, self.cursor, self.since, self.until, self.limit))


class ListTransfers(Paged[Page[HouseEntry]], kw_only=True, tag="transfers"):
    """List what moved between the house's accounts: creators' earnings, provider cost, fees, losses and variance."""

    as_booked: bool = False
    """Provider cost counts on the day on which it was booked or corrected, and not on the day of its call."""

    spec = Spec("GET /v1/transfers", roles=READERS)

    async def perform(self, services: Services) -> Page[HouseEntry]:
        queries, zone = JournalQueries(services.database), await services.zone.read()
        return self.page(await queries.transfers(self.cursor, self.limit, zone, self.as_booked))


class ReportUsage(Read[Page[UsageRow]], kw_only=True, tag="usage"):
    """Sum calls, cost, amount and margin by any labels. Days and months follow `timezone` or the configuration."""

    by: Annotated[tuple[Dimension, ...], Meta(max_length=10, description=_DIMENSIONS)] = ()
    since: Moment | None = None
    until: Moment | None = None
    account: Name | None = None
    model: Name | None = None
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    key: Name | None = None
    timezone: Name | None = None

    spec = Spec("GET /v1/usage", roles=READERS, is_slow=True, generates_method=False)

    def __post_init__(self) -> None:
        check_timezone(self.timezone or "UTC")
        self.since, self.until = (time and time.astimezone(UTC) for time in (self.since, self.until))

    async def perform(self, services: Services) -> Page[UsageRow]:
        await catch_up_with(services, self.account or SERVICE)
        only = {name: getattr(self, name) for name in ("account", "user", "feature", "run", "app", "key")}
        only["model"] = self.model and await self._as_billed(services, self.model)
        by, zone = list(dict.fromkeys(self.by)), await _zone(services, self.timezone)
        rows = await sum_calls(
            services.database, by, only=only, since=self.since, until=self.until, zone=zone, limit=MAX_ROWS + 1
        )
        if len(rows) > MAX_ROWS:
            raise TooLarge(f"A report has at most {MAX_ROWS:,} rows; choose a shorter period or fewer labels.")
        return Page(rows)

    @staticmethod
    async def _as_billed(services: Services, model: str) -> str:
        """Return the name that a model's calls have, which the catalog may lack if they gave their own cost."""
        models = (await services.prices()).models
        try:
            return models.named(model).name
        except UnknownModel:
            if await sum_calls(services.database, ["model"], only={"model": models.name_of(model)}):
                return models.name_of(model)
            raise
