"""A ledger with a past: calls on many accounts, spread evenly over the last 30 days."""

import asyncio
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from benchmarks.databases import Databases, query
from benchmarks.load import fund, names
from tillbook import AsyncLedger, Usage

ACCOUNTS = names(10_000)
SPAN = timedelta(days=30)
PROVIDER = "openai"

_MODELS = [f"{PROVIDER}/{name}" for name in ("gpt-4o-mini", "gpt-4o", "gpt-4.1-mini")]
_FEATURES = ("chat", "search", "summary")
_AT_ONCE = 500


async def ledger_with_history(databases: Databases, kind: str, calls: int, accounts: Sequence[str] = ACCOUNTS) -> str:
    """Answers with its URL. The same arguments make the same calls."""
    url, chance = await databases.new(kind, []), random.Random(calls)
    now = began = datetime.now(UTC) - SPAN
    async with AsyncLedger(url, clock=lambda: now, background=False) as ledger:
        await fund(ledger, accounts)
        for done in range(0, calls, _AT_ONCE):
            now = began + SPAN * done / calls
            await asyncio.gather(*(_call(ledger, accounts, chance) for _ in range(min(_AT_ONCE, calls - done))))
    if kind == "PostgreSQL":
        await query(url, "vacuum analyze")  # As autovacuum would have in that time.
    return url


async def _call(ledger: AsyncLedger, accounts: Sequence[str], chance: random.Random) -> None:
    await ledger.record(
        chance.choice(accounts),
        model=chance.choice(_MODELS),
        usage=Usage(input_tokens=chance.randrange(100, 4000), output_tokens=chance.randrange(1, 800)),
        provider_request_id=f"chatcmpl-{chance.getrandbits(116):029x}",
        user=f"user-{chance.randrange(5)}",
        feature=chance.choice(_FEATURES),
    )
