"""Finding the calls whose owners are due earnings now that their debt is repaid."""

from tillbook.core.accounts.records import ACCOUNTS, AccountState
from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.engine import PAGE, Queries


class EarningQueries(Queries):
    async def accounts_with_repaid_charges(self, after: str) -> list[AccountState]:
        repaid = "select 1 from charges where account = accounts.id and owed_until <= accounts.repaid"
        clause = f"where id > $1 and repaid > 0 and exists ({repaid}) order by id limit {PAGE}"
        return await self._select(ACCOUNTS, clause, after)

    async def repaid_charges(self, account: AccountState) -> list[Charge]:
        """Return the calls with payees whose debt has been repaid since they were billed."""
        clause = f"where account = $1 and owed_until <= $2 order by owed_until limit {PAGE}"
        return await self._select(CHARGES, clause, account.id, account.repaid)
