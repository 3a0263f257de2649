"""Reading what is stored about payments, rates and creators."""

from datetime import datetime

from tillbook.core.accounts.records import ACCOUNTS, AccountState
from tillbook.creators.records import LISTINGS, PAYOUTS, Earnings, Listing, Payout
from tillbook.db.table import sums_of_amounts
from tillbook.engine.queries import PAGE, Queries
from tillbook.errors import NotFound
from tillbook.payments.records.payments import PAYMENTS, TOP_UPS, Payment, TopUp
from tillbook.payments.restores.watch import MAY_REFILL

_EARNINGS = sums_of_amounts("matures_at <= $2", "matures_at > $2", "kind = 'payout'")


class PaymentQueries(Queries):
    async def top_up(self, id: str) -> TopUp:
        return await self._one(TOP_UPS, id)

    async def payment(self, id: str) -> Payment:
        return await self._one(PAYMENTS, id)

    async def payout(self, id: str) -> Payout:
        return await self._one(PAYOUTS, id)

    async def payout_by_payable(self, payable: str) -> Payout:
        for payout in await self._select(PAYOUTS, "where method = 'routable' and reference = $1", payable):
            return payout
        raise NotFound(f"No payout has the payable {payable!r}.")

    async def account_of_payee(self, payee: str) -> str | None:
        return next((account.id for account in await self._select(ACCOUNTS, "where payee = $1", payee)), None)

    async def payment_of_grant(self, account: str, grant: int) -> Payment:
        return (await self.payments(account, grant - 1, 1))[0]

    async def top_ups(self, account: str, after: str, limit: int) -> list[TopUp]:
        return await self._owned(TOP_UPS, account, after, limit)

    async def payments(self, account: str, after: int, limit: int) -> list[Payment]:
        clause = 'where account = $1 and "grant" > $2 order by "grant" limit $3'
        return await self._select(PAYMENTS, clause, account, after, limit)

    async def payouts(self, account: str, after: str, limit: int) -> list[Payout]:
        later = "(created_at, id) > (select created_at, id from payouts where id = $2)" if after else "id > $2"
        clause = f"where account = $1 and {later} order by created_at, id limit $3"
        return await self._select(PAYOUTS, clause, account, after, limit)

    async def listings(self, after: str, limit: int) -> list[Listing]:
        return await self._select(LISTINGS, "where id > $1 order by id limit $2", after, limit)

    async def earnings(self, owner: str, now: datetime) -> Earnings:
        sums = f"select {_EARNINGS} from accruals where owner = $1"
        [(available, maturing, payouts)] = await self._database.rows(sums, owner, now)
        return Earnings(owner, available, maturing, -payouts)

    async def accounts_to_refill(self, now: datetime) -> list[AccountState]:
        clause = f"where refill_due_at <= $1 and {MAY_REFILL} order by refill_due_at limit {PAGE}"
        return await self._select(ACCOUNTS, clause, now)
