"""A ledger with a past: calls on many accounts, spread evenly over the last 30 days.

The ledger books the first three days, and SQL repeats them under new ids, which is many times as fast.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from benchmarks.databases import Databases, query
from benchmarks.load import fund, names
from benchmarks.repeats import REPEATS, repeats, run_script
from tests.upkeep.sums import MEND_COSTS
from tillbook import AsyncLedger, Usage
from tillbook.core.calls.records.calls import CHARGES
from tillbook.core.calls.rollups.summing import sum_up
from tillbook.core.journal.records import ENTRIES
from tillbook.core.journal.subtotals import add_subtotals
from tillbook.db.connect import database_at

ACCOUNTS = names(10_000)
SPAN = timedelta(days=30)
PROVIDER = "openai"

_MODELS = [f"{PROVIDER}/{name}" for name in ("gpt-4o-mini", "gpt-4o", "gpt-4.1-mini")]
_FEATURES = ("chat", "search", "summary")
_AT_ONCE = 500


async def ledger_with_history(
    databases: Databases,
    kind: str,
    calls: int,
    accounts: Sequence[str] = ACCOUNTS,
    span: timedelta = SPAN,
    at_once: int = _AT_ONCE,
) -> str:
    """Answers with its URL."""
    url, chance, booked = await databases.new(kind, []), random.Random(calls), calls // REPEATS
    now = began = datetime.now(UTC) - span
    async with AsyncLedger(url, clock=lambda: now, background=False) as ledger:
        await fund(ledger, accounts)
        for done in range(0, booked, at_once):
            now = began + span * done / calls
            await asyncio.gather(*(_call(ledger, accounts, chance) for _ in range(min(at_once, booked - done))))
    await run_script(url, _repeats(span, is_postgres=kind == "PostgreSQL"))
    await summed(url)
    if kind == "PostgreSQL":
        await query(url, "vacuum analyze")  # As autovacuum would have in that time.
    return url


async def summed(url: str, zone: tzinfo = UTC) -> None:
    """Make the rollups and the subtotals, as the ledger's background work would have."""
    database = database_at(url)
    await sum_up(database, datetime.now(UTC), zone)
    await add_subtotals(database)
    await database.close()


def _repeats(span: timedelta, *, is_postgres: bool) -> Iterator[str]:
    # The ledger may have summed its own calls as it closed. All are summed afresh afterwards.
    yield from (f"delete from {table}" for table in ("rollups", "coverage", "unsummed"))
    stored = {} if is_postgres else {"charge_id": "stored_charge_id"}
    tables = {table.name: [stored.get(name, name) for name in table.postgres.types] for table in (CHARGES, ENTRIES)}
    yield from repeats(span, tables, is_postgres=is_postgres)
    yield MEND_COSTS


async def _call(ledger: AsyncLedger, accounts: Sequence[str], chance: random.Random) -> None:
    await ledger.record(
        chance.choice(accounts),
        model=chance.choice(_MODELS),
        usage=Usage(input_tokens=chance.randrange(100, 4000), output_tokens=chance.randrange(1, 800)),
        provider_request_id=f"chatcmpl-{chance.getrandbits(116):029x}",
        user=f"user-{chance.randrange(5)}",
        feature=chance.choice(_FEATURES),
    )
