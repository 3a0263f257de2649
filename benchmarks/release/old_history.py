"""A ledger of 30 days that release 0.1.0 writes, with all that makes its upgrade slow. Only 0.1.0 can import this.

Every call still has its hold, a model has a budget, and a tenth of the accounts have a markup. One call in twenty is
billed by an amount, under a spelling that the upgrade replaces, and one in a thousand has a refund.
"""

import asyncio
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tillbook.store import rollup_sql  # type: ignore[import-not-found]
from tillbook.store.tables import CHARGES, ENTRIES, HOLDS  # type: ignore[import-not-found]

from benchmarks.databases import query
from benchmarks.load import MODEL, cycle_on, fund
from benchmarks.repeats import REPEATS, repeats, run_script
from tillbook import AsyncLedger, usd

_SPAN = timedelta(days=30)
_AT_ONCE = 250


async def write_history(url: str, accounts: Sequence[str], calls: int) -> None:
    booked, is_postgres = calls // REPEATS, url.startswith("postgresql:")
    now = began = datetime.now(UTC) - _SPAN
    async with AsyncLedger(url, clock=lambda: now, background=False) as ledger:
        await fund(ledger, accounts)
        await asyncio.gather(*(ledger.set_markup(account, 1000, model="openai/*") for account in accounts[::10]))
        for done in range(0, booked, _AT_ONCE):
            now = began + _SPAN * done / calls
            numbers = range(done, min(done + _AT_ONCE, booked))
            await asyncio.gather(*(_call(ledger, random.choice(accounts), number) for number in numbers))
    tables = {table.name: table.postgres.types for table in (CHARGES, ENTRIES, HOLDS)}
    mend_rollups = rollup_sql.MEND.partition("returning")[0]
    await run_script(url, [*repeats(_SPAN, tables, is_postgres=is_postgres), mend_rollups])
    if is_postgres:
        await query(url, "vacuum analyze")  # As autovacuum would have in that time.
    async with AsyncLedger(url, background=False) as ledger:
        await ledger.set_budget("model", limit=usd(1_000_000), window="month", model=MODEL)
        for account in accounts[: calls // 1000]:
            async for charge in ledger.charges(account):
                await ledger.refund(charge.id, 1, reason="slow")
                break


async def _call(ledger: AsyncLedger, account: str, number: int) -> None:
    if number % 20:
        await cycle_on(ledger, f"user-{number % 7}", ("chat", "search", "summary")[number % 3])(account)
    else:
        hold = await ledger.reserve(account, amount=500, model="GPT-4o-mini")
        await ledger.settle(hold.id, amount=400)
