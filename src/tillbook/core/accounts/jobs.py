"""Expire holds and grants, and renew allowances, on accounts that no command has touched since."""

import asyncio
from datetime import datetime

from tillbook.engine.commands import CatchUp
from tillbook.engine.queries import Queries
from tillbook.engine.queue import Engine


async def catch_up_accounts(engine: Engine, queries: Queries, now: datetime) -> bool:
    """Whether any was due. One that is locked is left for next time, and one that fails raises only at the end."""
    failures: list[BaseException] = []
    done: set[str] = set()
    while due := [account.id for account in await queries.due_accounts(now) if account.id not in done]:
        answers = [engine.submit(CatchUp(account=account, skip_locked=True)) for account in due]
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        failures += [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        done.update(due)
    if failures:
        raise failures[0]
    return bool(done)
