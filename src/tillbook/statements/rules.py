"""Counting a plan's credit at what was paid for it.

The journal books credit at face value, and puts a month's price less its credit in `plan_difference`. That account
should keep only the discount on credit that is unspent. The discount on the rest comes off the account that received
the credit, and what then remains, such as a price above the credit, is revenue.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tillbook.core.journal.records import House

Fate = Literal["difference", "unspent", "adjusted", "expired", "waived"]


class Change(NamedTuple):
    """A change on one day in the credit that has met one fate, among grants of one size and price.

    Credit is waived if it had expired when its price went back. A `difference` is a change in `plan_difference` itself.
    """

    day: str
    fate: Fate
    paid: int
    granted: int
    amount: int


def restatements(changes: Iterable[Change]) -> dict[tuple[str, str], int]:
    """Return what moves to `plan_difference`, by day and house account. Days add up exactly to the same as one sum."""
    totals: Counter[tuple[str, int, int]] = Counter()
    moved: Counter[tuple[str, str]] = Counter()
    for day, fate, paid, granted, amount in sorted(changes):
        before = totals[fate, paid, granted]
        totals[fate, paid, granted] += amount
        worth = (before + amount) * paid // granted - before * paid // granted
        part = {"difference": amount, "waived": worth}.get(fate, amount - worth)
        moved[day, House.REVENUE] -= part
        if house := _RECEIVED_BY.get(fate):
            moved[day, house] += part
    return {key: amount for key, amount in moved.items() if amount}


_RECEIVED_BY = {"adjusted": House.ADJUSTMENTS, "expired": House.EXPIRED, "waived": House.EXPIRED}
