"""Reading what became of the credit that plans' payments bought, as rows of `rules.Change`."""

from collections.abc import Iterable
from typing import Any

from tillbook.core.journal.records import House
from tillbook.statements.rules import Change, restatements

_BOUGHT = """join grants as bought
    on bought.account = g.account and bought.number = coalesce(g.origin, g.number) and bought.paid is not null"""
"""Find the plan's grant behind `g`, which may hold credit that came back after its expiry."""
_MOVES = f"""entry_days as e join entry_moves as m on m.account = e.account and m.sequence = e.sequence
    join grants as g on g.account = m.account and g.number = m.grant_number {_BOUGHT}"""
_MONTHS = """plan_months as m join grants as bought on bought.account = m.account and bought.number = m."grant" """
_ADJUSTED = f"-m.amount from {_MOVES} where e.house = '{House.ADJUSTMENTS}'"
_PRICE = "bought.paid, bought.amount"


def _summed(*parts: str) -> str:
    return f"""with changes (day, fate, paid, granted, amount) as ({" union all ".join(parts)})
               select day, fate, paid, granted, sum(amount) from changes group by day, fate, paid, granted"""


TO_DATE = _summed(
    "select '', 'difference', 1, 1, released from payments where plan is not null",
    """select '', 'difference', 1, 1, rolled_over + clawed_back - credit from plan_months where "grant" > 0""",
    f"select '', 'unspent', {_PRICE}, g.remaining from grants as g {_BOUGHT} where g.live",
    f"select '', 'adjusted', {_PRICE}, {_ADJUSTED}",
    f"select '', 'expired', {_PRICE}, m.expired from {_MONTHS} where m.expired > 0",
    f"select '', 'waived', {_PRICE}, m.waived from {_MONTHS} where m.waived > 0",
)
"""The totals. They come from grants and months, so no call is read."""

BY_DAY = _summed(
    f"select day, 'difference', 1, 1, amount from house_entry_days where target = '{House.PLAN_DIFFERENCE}'",
    f"select day, 'difference', 1, 1, -amount from entry_days where house = '{House.PLAN_DIFFERENCE}'",
    f"select e.day, 'unspent', {_PRICE}, m.amount from {_MOVES}",
    f"select e.day, 'adjusted', {_PRICE}, {_ADJUSTED}",
    f"select e.day, 'expired', {_PRICE}, -m.amount from {_MOVES} where e.house = '{House.EXPIRED}'",
    # No entry says when credit was waived, so it takes the day on which the payment's cash last moved.
    f"""select last.day, 'waived', {_PRICE}, m.waived from {_MONTHS}
            join payments as p on p.account = m.account and p."grant" = m.payment
            join (select account, about, max(day) as day from house_entry_days
                  where source = '{House.PREPAID_PLANS}' and target <> '{House.PLAN_DIFFERENCE}'
                  group by account, about) as last on last.account = p.account and last.about = p.id
        where m.waived > 0""",
)
"""The same from the journal, for each day of UTC."""

HAS_ANY = "select 1 from plan_months limit 1"


def restated(rows: Iterable[tuple[Any, ...]]) -> dict[tuple[str, str], int]:
    return restatements(
        Change(day, fate, int(paid), int(granted), int(amount)) for day, fate, paid, granted, amount in rows
    )
