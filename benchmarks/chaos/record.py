"""What callers were promised, and its comparison with the database."""

from collections import Counter
from typing import Any

import asyncpg

_BALANCES = "select id, balance from accounts where id = any($1)"
_CHARGES = """
    select c.request_id, c.account, c.amount, count(e.id), -sum(e.amount)::bigint
    from charges as c left join entries as e on e.account = c.account and e.charge_id = c.id
    where c.account = any($1) group by c.id, 1, 2, 3
"""


async def read(url: str, accounts: list[str], *queries: str) -> list[list[Any]]:
    """Read these accounts' rows with plain SQL, so that no fault in the ledger's own reads can hide one."""
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        async with connection.transaction(isolation="repeatable_read"):
            return [await connection.fetch(sql, accounts) for sql in queries]
    finally:
        await connection.close()


class Record:
    def __init__(self) -> None:
        self.billed: dict[str, tuple[str, int]] = {}
        """The account and amount of each call whose settle was acknowledged, in that order."""
        self.balances: Counter[str] = Counter()

    def bill(self, call: str, account: str, amount: int) -> None:
        self.billed[call] = account, amount
        self.balances[account] -= amount

    async def differences(self, url: str) -> list[str]:
        unseen, found = dict(self.billed), []
        rows, charges = await read(url, list(self.balances), _BALANCES, _CHARGES)
        for call, account, amount, entries, journalled in charges:
            if (promised := unseen.pop(call, None)) is None:
                found.append(f"call {call} is {'doubled' if call in self.billed else 'billed, and was never made'}")
            elif (account, amount) != promised or (entries, journalled) != (1, amount):
                found.append(f"call {call} was {promised}, and is {account, amount} with {entries} entries")
        found += [f"call {call} is lost" for call in unseen]
        balances = dict(map(tuple, rows))
        return found + [
            f"{account} has {balances.get(account)}, and should have {balance}"
            for account, balance in self.balances.items()
            if balances.get(account) != balance
        ]
