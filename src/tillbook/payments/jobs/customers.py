"""An account's one customer at a rail, which its subscription, its invoices and its saved card share."""

from functools import partial

from tillbook.payments.jobs.service import PaymentService

_ROW = "account = $1 and rail = $2 and mode = $3"


class Customers(PaymentService):
    """Test mode and live mode each have their own customers."""

    def share_with_rails(self) -> None:
        for name, rail in self._rails.incoming.items():
            rail.customer_of = partial(self.of, name)

    async def find(self, rail: str, account: str) -> str | None:
        rows = await self._database.rows(f"select id from customers where {_ROW}", *self._key(rail, account))
        return rows[0][0] if rows else None

    async def of(self, rail: str, account: str) -> str:
        """Return the customer's id, once the rail has that customer with the account's name and email."""
        state, known = await self._queries.account(account), await self.find(rail, account)
        id = await self._rails.named(rail).customer_for(state, known or (state.card and state.card.customer) or None)
        if known and known != id:
            replacing = f"update customers set id = $4 where {_ROW} and id = $5"
            await self._database.execute(replacing, *self._key(rail, account), id, known)
        return await self.remember(rail, account, id)

    async def remember(self, rail: str, account: str, id: str) -> str:
        """Store a customer unless the account has one, and return the one that it has."""
        adding = "insert into customers (account, rail, mode, id) values ($1, $2, $3, $4) on conflict do nothing"
        await self._database.execute(adding, *self._key(rail, account), id)
        return await self.find(rail, account) or id

    def _key(self, rail: str, account: str) -> tuple[str, str, str]:
        return account, rail, "live" if self._rails.named(rail).is_live else "test"
