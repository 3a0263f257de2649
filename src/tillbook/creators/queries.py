"""Reading listings, earnings and payouts."""

from datetime import datetime

from tillbook.creators.records import LISTINGS, PAYOUTS, Earnings, Listing, Payout
from tillbook.db.table import sums_of_amounts
from tillbook.engine import Queries

_EARNINGS = sums_of_amounts("matures_at <= $2", "matures_at > $2", "kind = 'payout'")


class CreatorQueries(Queries):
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
