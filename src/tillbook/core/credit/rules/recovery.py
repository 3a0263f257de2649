"""Recovery debt: the part of a clawback that found no purchased credit to take. Each source keeps its own part."""

from msgspec.structs import replace

from tillbook.core.credit.records import RECOVERY, Draw
from tillbook.core.credit.rules.sources import Source, owing_sources
from tillbook.core.earnings.rules.earnings import charge_back
from tillbook.core.journal.rules import move
from tillbook.engine.loaded import LoadedAccount


def owe(account: LoadedAccount, source: Source, amount: int) -> Source:
    if amount:
        account.state.recovery_debt += amount
        move(account, RECOVERY, -amount)
    assert source.owed + amount >= 0
    return account.put(replace(source, owed=source.owed + amount))


def taking(source: Source, grant: int, amount: int) -> Source:
    """Return the source with this much more of its clawback paid by a grant."""
    taken = {draw.grant: draw.amount for draw in source.taken}
    taken[grant] = taken.get(grant, 0) + amount
    return replace(source, taken=tuple(Draw(number, part) for number, part in taken.items() if part))


def repay(account: LoadedAccount, grant: int, amount: int) -> int:
    """Repay recovery debt from a purchased grant, oldest source first, and return how much of the amount that took."""
    left = amount
    for source in owing_sources(account):
        if part := min(left, source.owed):
            charge_back(account, owe(account, taking(source, grant, part), -part))
            left -= part
    assert not (left and account.state.recovery_debt)
    return amount - left
