"""Reading calls in bulk, to compare them with a provider's report or with other prices."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from datetime import UTC, date, datetime, time, timedelta

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.calls.erased_ids import key_in_use, stored_forms
from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, hold_id_of
from tillbook.core.calls.records.response_ids import has_any_response_id
from tillbook.core.calls.sums import ModelDay, providers_days, sum_calls
from tillbook.db.parameters import places
from tillbook.db.records import MICROSECOND, id_stem, time_of
from tillbook.db.table import Record, Table
from tillbook.engine import PAGE, Queries
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import OtherModel
from tillbook.pricing.usage import Usage
from tillbook.reconcile.records import VARIANCES, Uncounted, Variance
from tillbook.reconcile.rules.calls import GIVEN_AWAY
from tillbook.reviews.records import ReviewKind


class Placed(Struct, frozen=True, kw_only=True, gc=False):
    """The columns that are needed of a charge which the report may lack."""

    id: str
    account: str
    provider_request_id: str | None
    request_id: str | None
    model: str | None
    service_tier: str | None
    occurred_at: datetime
    cost: int
    amount: int
    refunded: int


class Billed(Placed, frozen=True, kw_only=True, gc=False):
    """The columns of a charge that a report is compared with."""

    served_model: str | None
    usage: Usage | None
    estimated: bool
    reconciled_at: datetime | None


class Priced(Struct, frozen=True, kw_only=True, gc=False):
    """The columns that are needed to price a charge again."""

    id: str
    account: str
    model: str
    service_tier: str | None
    region: str | None
    usage: Usage
    other_models: tuple[OtherModel, ...] | None
    reported_cost: int | None
    price_book: int
    markup_bps: int
    discount_bps: int | None
    payees: tuple[Payee, ...] | None
    occurred_at: datetime


_BILLED = Table("charges", Billed, "id")
_PLACED = Table("charges", Placed, "id")
_PRICED = Table("charges", Priced, "id")
IS_ERASED = """exists (select 1 from erasures where account = t.account and subject in ('', t."user"))"""
_HAS_AN_ID = """select 1 from charges
    where id = 'chg_' || substr(holds.id, 6) and account || '' = holds.account and provider_request_id is not null"""


LONGEST_BATCH = timedelta(days=2)
"""We count a batch's calls when it is sent. Its provider counts each when it runs, up to this much later."""
_LONGEST_CALL, _BILLED_WITHIN = timedelta(hours=1), timedelta(minutes=10)
# A call that had a hold counts when it began. Any other counts when it was billed, which is after its end.
_AROUND_MIDNIGHT = """where account = $1 and occurred_at >= $3 and occurred_at < $5 and not byok and case
    when occurred_at >= $2 then held is null
    else booked_at >= $2 and (service_tier = 'batch' or (held is not null and occurred_at >= $4)) end"""


class BillQueries(Queries):
    """The reads of calls in bulk. Those for a provider's report leave out calls on customers' own keys."""

    async def billed_as(self, provider_request_ids: Sequence[str]) -> list[Billed]:
        return await self._billed("provider_request_id", provider_request_ids, "not byok")

    async def billed_without_id(self, column: str, values: Sequence[str]) -> list[Billed]:
        return await self._billed(column, values, "provider_request_id || '' is null and not byok") if values else []

    async def _billed(self, column: str, values: Sequence[str], condition: str) -> list[Billed]:
        """Find charges by a column. An erased charge comes back with the value that found it, not its pseudonym."""
        forms = stored_forms(await self.pseudonym_key(), values)
        is_named, given = f"{column} in ({places(len(forms))})", list(forms)
        if column == "provider_request_id":
            is_named, given = has_any_response_id(forms)
        calls = await self._select(_BILLED, f"where {is_named} and {condition}", *given)
        return [
            call if (value := forms[stored := getattr(call, column)]) == stored else replace(call, **{column: value})
            for call in calls
        ]

    async def pseudonym_key(self) -> str | None:
        return await key_in_use(self._database)

    async def billed_since(self, request_ids: Sequence[str], since: datetime) -> set[str | None]:
        """Return the request ids that have been billed since this time, with no provider's id."""
        forms = stored_forms(await self.pseudonym_key(), request_ids)
        clause = (
            f"where request_id in ({places(len(forms), 2)}) and provider_request_id || '' is null and booked_at > $1"
        )
        return {forms[str(call.request_id)] for call in await self._select(_PLACED, clause, since, *forms)}

    async def erased_among(self, charge_ids: Sequence[str]) -> set[str]:
        """Return the calls of erased accounts and users. A call that never settled is known by its hold."""
        sql = f"""select id from charges as t where id in ({places(len(charge_ids))}) and {IS_ERASED}
            union select 'chg_' || substr(id, 6) from holds as t
            where id in ({places(len(charge_ids), len(charge_ids) + 1)}) and {IS_ERASED}"""
        return {id for (id,) in await self._database.rows(sql, *charge_ids, *map(hold_id_of, charge_ids))}

    async def open_batches(self) -> dict[str | None, date]:
        """Return each model that an open batch holds for, with the first day on which such a batch was sent."""
        holds = await self._select(HOLDS, "where state = 'open' and service_tier = 'batch' order by placed_at desc")
        return {model: hold.placed_at.date() for hold in holds for model in hold.models}

    def crashed(self) -> AsyncIterator[list[Hold]]:
        """Page through the holds that expired, and that no report or response has accounted for."""
        return self._pages(HOLDS, f"state = 'expired' and not byok and not exists ({_HAS_AN_ID})", "")

    async def placed(self, since: datetime, until: datetime) -> AsyncIterator[list[Placed]]:
        clause = f"""where occurred_at >= $1 and (occurred_at > $1 or id || '' > $2) and occurred_at < $3
            and not byok and (cost > 0 or amount > 0) order by occurred_at, id limit {PAGE}"""
        after, reach = "", None
        while (page := await self._select(_PLACED, clause, since, after, min(reach or until, until))) or reach:
            if page:
                yield page
                since, after = page[-1].occurred_at, page[-1].id
            reach = self._reach(page, lambda call: call.occurred_at)

    def priced(self, models: Collection[str], since: datetime) -> AsyncIterator[list[Priced]]:
        condition = f"occurred_at >= $2 and model in ({places(len(models), 3)}) and usage is not null and not byok"
        return self._pages(_PRICED, condition, _first_id(since), since, *models)

    def with_other_models(self, since: datetime) -> AsyncIterator[list[Charge]]:
        return self._pages(CHARGES, "other_models is not null and not byok", _first_id(since))

    async def near_midnight(self, account: str, day: date) -> list[Billed]:
        """Return the calls that the provider may count on this day while we do not, or the other way round."""
        calls: dict[str, Billed] = {}
        for midnight in (datetime.combine(day + timedelta(days=days), time(), UTC) for days in (0, 1)):
            times = midnight, midnight - LONGEST_BATCH, midnight - _LONGEST_CALL, midnight + _BILLED_WITHIN
            calls |= {call.id: call for call in await self._select(_BILLED, _AROUND_MIDNIGHT, account, *times)}
        return list(calls.values())

    async def uncounted(self, day: date) -> list[Uncounted]:
        """Sum a day's calls without tokens. A charge with no model, hold or provider's id is no call to a provider."""
        sql = (
            "select account, model, sum(cost), usage is not null from charges "
            "where coalesce(cast(usage as text), '{}') = '{}' and occurred_at >= $1 and occurred_at < $2 and not byok "
            "and (model is not null or held is not null or provider_request_id is not null) "
            "and (amount > 0 or cost > 0 or digest = $3 or usage is not null) group by 1, 2, 4"
        )
        start = datetime.combine(day, time(), UTC)
        [rows] = await self._database.snapshot([sql], start, start + timedelta(days=1), GIVEN_AWAY)
        return [Uncounted(account, model, int(cost), bool(waived)) for account, model, cost, waived in rows]

    def with_hour_long_writes(self, day: date) -> AsyncIterator[list[Charge]]:
        """Page through a day's calls with hour-long cache writes, which the rollups do not tell apart."""
        start = datetime.combine(day, time(), UTC)
        condition = (
            "occurred_at >= $2 and occurred_at < $3 and not byok and "
            "cast(usage as text) || coalesce(cast(other_models as text), '') like '%cache_write_1h_tokens%'"
        )
        return self._pages(CHARGES, condition, _first_id(start), start, start + timedelta(days=1))

    def under_books(self, first: int, last: int, booked_by: datetime | None) -> AsyncIterator[list[Priced]]:
        condition = "price_book between $2 and $3 and usage is not null and model is not null"
        if booked_by:
            return self._pages(_PRICED, f"{condition} and booked_at <= $4", "", first, last, booked_by)
        return self._pages(_PRICED, condition, "", first, last)

    async def under_way(self) -> set[str | None]:
        """Return the names under which a report may list the calls that are not yet settled."""
        sql = "select id, request_id, provider_request_id from holds where state = 'open'"
        return {name for names in (await self._database.snapshot([sql]))[0] for name in names if name}

    async def open_under_books(self, first: int, last: int) -> list[tuple[int, str | None, int]]:
        """Return the number of open holds for each price book and model."""
        condition = "state = 'open' and price_book between $1 and $2"
        sql = f"select price_book, model, count(*) from holds where {condition} group by 1, 2"
        return (await self._database.snapshot([sql], first, last))[0]

    async def days(self, account: str, provider: str, since: date) -> list[ModelDay]:
        return await providers_days(self._database, provider, datetime.combine(since, time(), UTC), account)

    async def models_used(self, since: date) -> set[str]:
        rows = await sum_calls(self._database, ["model"], since=datetime.combine(since, time(), UTC))
        return {row.model or "" for row in rows}

    async def first_day(self) -> str | None:
        first = await self._select(CHARGES, "order by occurred_at limit 1")
        return first[0].occurred_at.date().isoformat() if first else None

    async def questions(self) -> dict[str, tuple[str, ...]]:
        """Return the open review items about large corrections, by call."""
        sql = "select charge_id, id from reviews where resolution is null and kind = $1 and charge_id is not null"
        found: dict[str, tuple[str, ...]] = {}
        for charge_id, id in (await self._database.snapshot([sql], ReviewKind.LARGE_CORRECTION.value))[0]:
            found[charge_id] = (*found.get(charge_id, ()), id)
        return found

    async def variances(self, provider: str) -> list[Variance]:
        return await self._select(VARIANCES, "where provider = $1", provider)

    async def _pages(
        self, table: Table[Record], condition: str, after: str, *more: object
    ) -> AsyncIterator[list[Record]]:
        reach = None
        while True:
            bound: list[str] = [f"{after.partition('_')[0]}_{id_stem(reach)}"] if reach else []
            where = f"id > $1 and {condition}" + (f" and id < ${len(more) + 2}" if reach else "")
            if page := await self._select(table, f"where {where} order by id limit {PAGE}", after, *more, *bound):
                yield page
                after = page[-1].id  # type: ignore[attr-defined]
            elif not reach:
                return
            reach = self._reach(page, lambda call: time_of(call.id))  # type: ignore[attr-defined]

    def _reach(self, page: Sequence[Record], time: Callable[[Record], datetime]) -> datetime | None:
        """Guess a time by which the next page is full. Without one, each of Citus's shards would send a whole page."""
        if not (self._database.cluster and len(page) == PAGE):
            return None
        first, last = time(page[0]), time(page[-1])
        return last + 2 * (last - first) + MICROSECOND


def _first_id(since: datetime) -> str:
    """Return the lowest id that a charge since this time can have. An id is no older than its charge's time."""
    return f"chg_{id_stem(since)}"
