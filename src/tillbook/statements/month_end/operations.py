"""Closing a period before it is reported, so that no slow commit can change it afterwards.

A batch reads the time before it commits, and may stall in between. Closing waits for each batch that holds a lock. A
batch from the cache holds none, but it then finds one of its assumptions changed, and runs again with a new time.
"""

from contextlib import suppress
from datetime import datetime, timedelta

from tillbook.db.database import Database, DatabaseFault, NoRoom
from tillbook.db.records import SERVICE
from tillbook.engine import Command, LoadedAccount, Services, Spec
from tillbook.errors import Unavailable

_CLOSES_AFTER = timedelta(minutes=1)
"""The clocks of processes differ a little, so a period stays open for this long after its end."""

# A time that is still to come was stored under a wrong clock, and so does not count.
_IS_CLOSED = "select 1 from books_closed where until >= $1 and until <= $2"


class CloseBooks(Command[None], kw_only=True, tag="close_books"):
    """Close the past for all accounts. Every batch reads `books_closed` among the facts that all accounts share."""

    account: str = SERVICE

    spec = Spec(ends_batch=True, moves_money=False)

    def apply(self, account: LoadedAccount) -> None:
        context = account.context
        context.statements.append(("delete from books_closed", ()))
        context.statements.append(("insert into books_closed values ($1)", (context.sure_until - _CLOSES_AFTER,)))


class CloseAccountsPeriod(Command[None], kw_only=True, tag="close_accounts_period"):
    """Close a period for one account. This gives the account a new version, and keeps no other account waiting."""

    until: datetime

    spec = Spec(moves_money=False)

    def apply(self, account: LoadedAccount) -> None:
        account.state.booked_at = max(account.state.booked_at or self.until, self.until)


async def close(services: Services, until: datetime, account: str | None = None) -> bool:
    """Close the time before `until` if it is over, for one account or for all. Return whether it is closed."""
    await services.clock.close_period(until)
    now = services.sure_time()
    if until > now - _CLOSES_AFTER:
        return False
    if await _is_closed(services, until, account, now):
        return True
    try:
        await services.engine.submit(CloseAccountsPeriod(account=account, until=until) if account else CloseBooks())
    except Unavailable as error:
        if isinstance(error, NoRoom | DatabaseFault) or not await _takes_writes(services.database):
            return False  # A database that takes no writes can still be reported on.
        raise
    return True


async def _is_closed(services: Services, until: datetime, account: str | None, now: datetime) -> bool:
    if account and (booked_at := (await services.queries.account(account)).booked_at) and booked_at >= until:
        return True
    return bool(await services.database.rows(_IS_CLOSED, until, now))


async def _takes_writes(database: Database) -> bool:
    with suppress(Unavailable):
        await database.check_writable()
        return True
    return False
