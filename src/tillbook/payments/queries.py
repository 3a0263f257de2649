"""Reading top-ups, payments and payouts, and how far each rail's history has been read."""

from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime

from msgspec import Struct

from tillbook.core.accounts.records import ACCOUNTS, AccountState
from tillbook.core.journal.records import ENTRIES, Entry, House
from tillbook.core.outbox.records import Message
from tillbook.creators.records import PAYOUTS, Payout
from tillbook.db.database import select_within_reach
from tillbook.db.parameters import Parameters
from tillbook.db.records import id_stem
from tillbook.db.table import Record, Table
from tillbook.engine import PAGE, Queries
from tillbook.payments.records.errands import OwnRefund, Subject
from tillbook.payments.records.payments import PAYMENTS, TOP_UPS, Payment, TopUp
from tillbook.payments.restores.queries import MAY_REFILL
from tillbook.plans.records.billing import invoice_key
from tillbook.reviews.records import REVIEWS, Review, ReviewKind, review_id


class _Mark(Struct):
    read_until: datetime


class _Creation(Struct):
    created_at: datetime


_MARKS, _CREATIONS = Table("rail_marks", _Mark, "read_until"), Table("price_books", _Creation, "created_at")
_CLAIMS = "select key, target from service_receipts where scope = '' and operation = 'payment' and key in ({})"


class PaymentQueries(Queries):
    async def top_up(self, id: str) -> TopUp:
        if top_up := await self.find_top_up(id):
            return top_up
        raise TOP_UPS.missing(id)

    async def payment(self, id: str) -> Payment:
        if payment := await self.find_payment(id):
            return payment
        raise PAYMENTS.missing(id)

    async def payout(self, id: str) -> Payout:
        return await self._one(PAYOUTS, id)

    async def payment_of_grant(self, account: str, grant: int) -> Payment:
        return (await self.payments(account, grant - 1, 1))[0]

    async def subject_of(self, errand: Message) -> Subject:
        """Return the top-up, refund or payout that an errand is about, as it is stored now."""
        about = errand.body["about"]
        if about.startswith("ref_"):
            payment = await self.payment_of_grant(errand.account, errand.body["grant"])
            return OwnRefund(payment, payment.own_refund(about))
        return await (self.top_up(about) if about.startswith("top_") else self.payout(about))

    async def find_top_up(self, id: str | None) -> TopUp | None:
        """Look for a top-up by an id that a rail gave, which may be any text."""
        return await self._find_tagged(TOP_UPS, id) if id and id.isidentifier() else None

    async def find_payment(self, id: str) -> Payment | None:
        return (await self.find_payments([id])).get(id)

    async def find_payments(self, ids: Iterable[str]) -> dict[str, Payment]:
        """Look for payments by id. On Citus, a payment's receipt names its account, and no other worker is asked."""
        wanted, found = sorted(set(ids)), []
        for start in range(0, len(wanted), PAGE):
            some = Parameters()
            places = ", ".join(map(some.place, wanted[start : start + PAGE]))
            if self._database.cluster:
                for claim in await self._database.rows(_CLAIMS.format(places), *some):
                    found += await self._select(PAYMENTS, "where id = $1 and account || '' = $2", *claim)
            else:
                found += await self._select(PAYMENTS, f"where id in ({places})", *some)
        return {payment.id: payment for payment in found}

    async def find_payout(self, id: str) -> Payout | None:
        return await self._find(PAYOUTS, "id = $1", id)

    async def find_payout_by_payable(self, payable: str) -> Payout | None:
        return await self._find(PAYOUTS, "method = 'routable' and reference = $1", payable)

    async def find_item(self, kind: ReviewKind, about: str, version: str | None = None) -> Review | None:
        """Look for a review item, whether it is open or closed."""
        return await self._find(REVIEWS, "id = $1", review_id(kind, about, version))

    async def items_about(self, account: str, subject: str) -> list[Review]:
        return await self._select(REVIEWS, "where account = $1 and coalesce(charge_id, about) = $2", account, subject)

    async def find_owner(self, payee: str | None) -> AccountState | None:
        """Look for the account that has this vendor at Routable."""
        return await self._find(ACCOUNTS, "payee = $1", payee) if payee else None

    async def top_ups(self, account: str, after: str, limit: int) -> list[TopUp]:
        return await self._owned(TOP_UPS, account, after, limit)

    async def payments(self, account: str, after: int, limit: int) -> list[Payment]:
        clause = 'where account = $1 and "grant" > $2 order by "grant" limit $3'
        return await self._select(PAYMENTS, clause, account, after, limit)

    async def adjustments(self, account: str, since: datetime) -> list[Entry]:
        """Return the entries that `adjust` has made, oldest first. The first condition selects the partial index."""
        by_hand = f"kind <> 'charge' and kind = 'adjustment' and house = '{House.ADJUSTMENTS}'"
        clause = f"where {by_hand} and account || '' = $1 and booked_at >= $2 order by sequence"
        return await self._select(ENTRIES, clause, account, since)

    async def accounts_to_refill(self, now: datetime) -> list[AccountState]:
        rest = f"and {MAY_REFILL} order by refill_due_at limit {PAGE}"
        return await select_within_reach(self._database, ACCOUNTS, "refill_due_at <= $1", now, rest=rest)

    async def has_receipt(self, scope: str, operation: str, key: str) -> bool:
        sql = "select 1 from receipts where scope = $1 and operation = $2 and key = $3"
        return bool(await self._database.rows(sql, scope, operation, key))

    async def has_plan_invoice(self, account: str, invoice: str) -> bool:
        return await self.has_receipt(*invoice_key(account, invoice))

    async def read_until(self, rail: str) -> datetime:
        """Return how far the rail's history has been read. Before the first run, that is when the ledger was made."""
        for mark in await self._select(_MARKS, "where rail = $1", rail):
            return mark.read_until
        [first_price_book] = await self._select(_CREATIONS, "order by number limit 1")
        return first_price_book.created_at

    async def mark_read(self, rail: str, until: datetime) -> None:
        upsert = "insert into rail_marks values ($1, $2) on conflict (rail) do update set read_until = $2"
        await self._database.execute(upsert, rail, until)

    async def find_account(self, is_it: Callable[[str], bool]) -> str | None:
        """Return the first account whose id passes the test. This may read every id, so use it only for rare cases."""
        sql, after = f"select id from accounts where id > $1 order by id limit {PAGE}", ""
        while ids := [str(id) for (id,) in await self._database.rows(sql, after)]:
            if found := next(filter(is_it, ids), None):
                return found
            after = ids[-1]
        return None

    async def payments_since(self, rail: str, since: datetime) -> AsyncIterator[Payment]:
        clause, after = f"where rail = $1 and (created_at, id) > ($2, $3) order by created_at, id limit {PAGE}", ""
        while page := await self._select(PAYMENTS, clause, rail, since, after):
            for payment in page:
                yield payment
            since, after = page[-1].created_at, page[-1].id

    async def top_ups_since(self, rail: str, since: datetime) -> AsyncIterator[TopUp]:
        clause, after = f"where rail = $1 and id > $2 order by id limit {PAGE}", f"top_{id_stem(since)}"
        while page := await self._select(TOP_UPS, clause, rail, after):
            for top_up in page:
                yield top_up
            after = page[-1].id

    async def _find(self, table: Table[Record], condition: str, value: str) -> Record | None:
        return next(iter(await self._select(table, f"where {condition}", value)), None)
