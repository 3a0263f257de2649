"""Debt that the house gives up.

A write-off repays debt as a grant does, so a call remembers that it was written off. That grant never keeps any credit:
what comes back to it, as when such a call is refunded, lowers the write-off (`grants.reissue_expired`).
"""

from msgspec.structs import replace

from tillbook.core.credit.records import Grant
from tillbook.core.credit.rules import debt, recovery
from tillbook.core.journal.records import Entry
from tillbook.engine.loaded import LoadedAccount


def write_off(account: LoadedAccount, amount: int, **details: str | None) -> Entry:
    state = account.state
    grant = account.put(Grant(account=account.id, number=state.sequence + 1, kind="write_off", amount=amount))
    if state.recovery_debt:
        amount -= recovery.repay(account, grant.number, amount)
    if amount:
        debt.repay(account, grant.number, amount)
    return debt.post_write_off(account, **details)


def reinstate(account: LoadedAccount, write_off: int, amount: int, **details: str | None) -> None:
    """Make written-off debt owed again, so that a late payment clears it and buys no credit."""
    state = account.state
    assert state.invoicing
    if amount := min(amount, state.written_off):
        stretch = replace(debt.borrow(account, amount), grant=write_off)
        state.invoicing = replace(state.invoicing, reinstated=(*state.invoicing.reinstated, stretch))
        debt.post_write_off(account, **details)
