"""Reading records. Lists come a page at a time, each page starting after a cursor."""

import json
from collections import Counter
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from tillbook.access.records.keys import KEYS, StoredKey
from tillbook.core.accounts.records import ACCOUNTS, AccountState, Display
from tillbook.core.budgets.records import BUDGETS, TALLIES, TALLY_TOTALS, StoredBudget, Tally, no_budget, period_of
from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, charge_id_of, hold_id_of, no_call
from tillbook.core.calls.records.folding import unfolded
from tillbook.core.calls.records.rollups import MONTH_COSTS, rows_of_provider
from tillbook.core.credit.records import GRANTS, Grant
from tillbook.core.outbox.records import OUTBOX, Message
from tillbook.creators.records import LISTINGS, Listing
from tillbook.db.database import Database, select_within_reach
from tillbook.db.lanes import for_calls
from tillbook.db.migrations import VERSION_TABLE, refuse_newer
from tillbook.db.records import SERVICE
from tillbook.db.table import Record, Table
from tillbook.errors import InvalidRequest, NotFound
from tillbook.payments.records.payments import RATES, ExchangeRate
from tillbook.plans.records.plans import IS_LATEST, PLAN_REVISIONS, Plans
from tillbook.reviews.records import REVIEWS, Review, ReviewKind, counted, is_about_a_mark, with_unsettled

PAGE = 500

# "Not done" is spelled out where it follows, because that is the condition of the index.
_IN_STATE = {
    None: "state <> 'done'",
    "pending": "state <> 'done' and state <> 'dead'",
    "dead": "state <> 'done' and state = 'dead'",
    "done": "state = 'done'",
}

UNSETTLED = """review_id = $1 and state = 'expired' and not exists (select 1 from charges
    where charges.account || '' = holds.account and charges.id = 'chg_' || substr(holds.id, 6) and not estimated)"""


class _Format(Struct):
    version: int


_FORMATS = Table(VERSION_TABLE, _Format, "version")


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._select = database.select

    @for_calls
    async def check_format(self) -> None:
        [newest] = await self._select(_FORMATS, "order by version desc limit 1")
        refuse_newer(newest.version)

    async def account(self, id: str) -> AccountState:
        account = await self._one(ACCOUNTS, id)
        if account.plan:
            clause = "where plan_id = $1 order by number desc limit 1"
            account.on_plan = (await self._select(PLAN_REVISIONS, clause, account.plan))[0].plan
        return account

    async def plans(self) -> Plans:
        return Plans(await self._select(PLAN_REVISIONS, f"where {IS_LATEST}"))

    async def with_plans(self, accounts: list[AccountState]) -> list[AccountState]:
        """Add their plans to accounts, whose limits are not known without them."""
        if subscribers := [account for account in accounts if account.plan]:
            plans = await self.plans()
            for account in subscribers:
                account.join(plans[str(account.plan)])
        return accounts

    async def hold(self, id: str) -> Hold:
        """Read the row before the charge, so that a settle between the two reads hides nothing."""
        for clause, owner in await self._places_of(id):
            for hold in await self._select(HOLDS, clause, id, *owner):
                return hold
            if id.startswith("hold_") and (charges := await self._select(CHARGES, clause, charge_id_of(id), *owner)):
                if settled := unfolded(charges[0]):
                    return settled
                break
        raise HOLDS.missing(id)

    async def charge(self, id: str) -> Charge:
        if charge := await self._find_tagged(CHARGES, charge_id_of(id)):
            return charge
        raise CHARGES.missing(charge_id_of(id))

    async def _find_tagged(self, table: Table[Record], id: str) -> Record | None:
        for clause, owner in await self._places_of(id):
            for record in await self._select(table, clause, id, *owner):
                return record
        return None

    async def _places_of(self, id: str) -> list[tuple[str, tuple[str, ...]]]:
        """Return where to look for a tagged id: under the accounts that it points to, and then everywhere."""
        likely = await cluster.accounts_tagged_in(id) if (cluster := self._database.cluster) else ()
        within = "where id = $1 and account || '' = $2"
        return [*((within, (account,)) for account in likely), ("where id = $1", ())]

    async def review(self, id: str) -> Review:
        review = await self._one(REVIEWS, id)
        return (await self._with_marked_calls([review]))[0]

    async def budget(self, account: str, id: str) -> StoredBudget:
        for budget in await self._select(BUDGETS, "where account = $1 and id = $2", account, id):
            return budget
        raise no_budget(account, id)

    async def owner_of_budget(self, id: str) -> str:
        """Return whose budget an id alone names, and refuse to guess between accounts."""
        owners = [one.account for one in await self._select(BUDGETS, "where id = $1 order by account limit 2", id)]
        if not owners:
            raise no_budget(SERVICE, id)
        if owners[0] != SERVICE and len(owners) > 1:
            such_as = " and ".join(map(repr, owners))
            message = f"Several accounts have a budget {id!r}, such as {such_as}. Give the account."
            raise InvalidRequest(message, field="account")
        return owners[0]

    async def key(self, id: str) -> StoredKey:
        return await self._one(KEYS, id)

    async def message(self, id: str) -> Message:
        return await self._one(OUTBOX, id)

    @for_calls
    async def key_by_hash(self, secret_hash: str) -> StoredKey | None:
        return next(iter(await self._select(KEYS, "where secret_hash = $1", secret_hash)), None)

    async def live_grants(self, account: str) -> list[Grant]:
        return await self._select(GRANTS, "where account = $1 and live", account)

    async def due_accounts(self, now: datetime) -> list[AccountState]:
        soonest = f"order by due_at limit {PAGE}"
        return await select_within_reach(self._database, ACCOUNTS, "due_at <= $1", now, rest=soonest)

    async def tallies(self, budget: StoredBudget, now: datetime, subject: str | None) -> list[Tally]:
        """Return a budget's tallies for the present window: those of one subject, or the total of all."""
        period = period_of(budget.window_at(now)[0])
        clause, key = "where account = $1 and series = $2 and period = $3", (budget.account, budget.series, period)
        if subject is None:
            return await self._select(TALLY_TOTALS, clause, *key)
        return await self._select(TALLIES, f"{clause} and subject = $4", *key, subject)

    async def spend(self, month: str, provider: str) -> int:
        rows = await self._select(MONTH_COSTS, f"where {rows_of_provider('$1', '$2')}", month, provider)
        return sum(row.cost for row in rows)

    async def accounts(self, after: str, limit: int, plan: str | None = None) -> list[AccountState]:
        clause = f"where id > $1 {'and plan = $3' if plan else ''} order by id limit $2"
        return await self.with_plans(await self._select(ACCOUNTS, clause, after, limit, *filter(None, [plan])))

    async def open_holds(self, account: str, after: str, limit: int) -> list[Hold]:
        clause = "where account = $1 and state = 'open' and id || '' > $2 order by id || '' limit $3"
        return await self._select(HOLDS, clause, account, after, limit)

    async def unsettled_holds(self, review_id: str, after: str, limit: int) -> list[Hold]:
        """Return the holds of an incident whose calls nobody has settled, released or corrected since."""
        clause = f"where {UNSETTLED} and id > $2 order by id limit $3"
        return await self._select(HOLDS, clause, review_id, after, limit)

    async def keys(self, account: str, after: str, limit: int) -> list[StoredKey]:
        return await self._owned(KEYS, account, after, limit)

    async def budgets(self, account: str, after: str, limit: int) -> list[StoredBudget]:
        clause = "where account = $1 and id > $2 and draft is null order by id limit $3"
        return await self._select(BUDGETS, clause, account, after, limit)

    async def budgets_in(self, account: str, scope: str) -> list[StoredBudget]:
        return await self._select(BUDGETS, "where account = $1 and scope = $2 and draft is null", account, scope)

    async def _with_marked_calls(self, reviews: list[Review]) -> list[Review]:
        """Count each item's calls on reading, so that different accounts' settles never wait for one counter."""
        reviews = [await self._with_unsettled_calls(review) for review in reviews]
        if not any(map(is_about_a_mark, reviews)):
            return reviews
        sql = "select cast(unpriced as text), count(*) from charges where unpriced is not null group by 1"
        calls: Counter[str | None] = Counter()
        for marks, number in (await self._database.snapshot([sql]))[0]:
            calls.update(dict.fromkeys(json.loads(marks), number))
        return [counted(review, calls[review.about]) if is_about_a_mark(review) else review for review in reviews]

    async def _with_unsettled_calls(self, review: Review) -> Review:
        if review.kind is not ReviewKind.EXPIRED_CALLS:
            return review
        sql = f"select count(*), count(admits_until), count(distinct account) from holds where {UNSETTLED}"
        return with_unsettled(review, *(await self._database.rows(sql, review.id))[0])

    async def messages(self, state: str | None, after: str, limit: int) -> list[Message]:
        return await self._by_age(OUTBOX, _IN_STATE[state], after, limit)

    async def _one(self, table: Table[Record], id: str) -> Record:
        for record in await self._select(table, "where id = $1", id):
            return record
        raise table.missing(id)

    async def _owned(self, table: Table[Record], account: str, after: str, limit: int) -> list[Record]:
        return await self._select(table, "where account = $1 and id > $2 order by id limit $3", account, after, limit)

    async def _by_age(self, table: Table[Record], condition: str, after: str, limit: int) -> list[Record]:
        """Read a page by time of creation, for records whose ids do not sort by time."""
        later = f"(created_at, id) > (select created_at, id from {table.name} where id = $1)" if after else "id > $1"
        return await self._select(
            table, f"where {condition} and {later} order by created_at, id limit $2", after, limit
        )

    async def listing(self, id: str) -> Listing:
        return await self._one(LISTINGS, id)

    async def rates(self) -> list[ExchangeRate]:
        return await self._select(RATES, "order by currency")

    async def latest_rate(self, display: Display) -> int:
        return display.own_rate or next(
            known.rate for known in await self.rates() if known.currency == display.currency
        )

    @for_calls
    async def call(self, id: str, field: str) -> Hold | Charge:
        """Find a call by the id of its hold or its charge. `field` is the argument that named it."""
        for find in (self.hold, self.charge) if id.startswith(("hold_", "chg_")) else ():
            with suppress(NotFound):
                return await find(hold_id_of(id))
        raise no_call(id, field)
