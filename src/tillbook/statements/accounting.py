"""Statements and the trial balance: the journal, added up on one snapshot."""

from collections import Counter
from datetime import datetime

from msgspec import Struct

from tillbook.core.journal.records import House
from tillbook.db.database import Database
from tillbook.statements.plan_credit import TO_DATE, restated

CREATORS, SHARES, PROVIDER_COST = "creators", "creators_share", "provider_cost"
"""The house's accounts, apart from those of `House` and each rail's cash."""
PLAN_CREDIT = "plan credit at what was paid"
"""What a transfer is about if it restates a day's plan credit."""
UNSPENT, DEBT = "unspent", "debt"
"""The two accounts that sum up all customers."""

_MOVES = """
    select case when m.booked_at < $1 then 'opening' when m.kind = 'charge' then 'used'
            when m.kind = 'expiry' then 'expired' when m.kind <> 'grant' then 'corrections'
            when made.kind = 'purchased' then 'bought' else 'granted' end,
        coalesce(g.kind, 'debt'), sum(m.amount)
    from entry_moves as m
        left join grants as g on g.account = m.account and g.number = m.grant_number
        left join grants as made on m.kind = 'grant' and made.account = m.account and made.number = m.sequence
    where m.booked_at < $2 {} group by 1, 2
"""
_PAID_BY_US = "from rollups where account = '' and grain = 'month' and not byok"
_BALANCES = f"""
    select name, sum(amount) from (
        select house as name, -sum(amount) as amount from entries group by house
        union all select source, -sum(amount) from house_entries group by source
        union all select target, sum(amount) from house_entries group by target
        union all select case when house = 'revenue' then '{SHARES}' else house end, -sum(amount)
            from accruals group by 1
        union all select '{CREATORS}', sum(amount) from accruals
        union all select '{UNSPENT}', sum(remaining) from grants where live
        union all select '{DEBT}', -sum(debt + recovery_debt) from accounts
        union all select '{PROVIDER_COST}', -sum(cost) {_PAID_BY_US}
        union all select '{House.PROVIDERS}', sum(cost) {_PAID_BY_US}
    ) as parts group by name order by name
"""


class Credit(Struct, frozen=True):
    """An amount of credit, split by kind. A positive figure is in the customer's favour."""

    purchased: int
    promotional: int
    debt: int
    total: int


class Statement(Struct, frozen=True, kw_only=True):
    """The lines from `opening` to `corrections` add up to `closing`. Entries count when they were booked."""

    account: str | None
    timezone: str
    since: datetime
    until: datetime
    opening: Credit
    bought: Credit
    granted: Credit
    used: Credit
    expired: Credit
    corrections: Credit
    """Refunds, adjustments and clawbacks."""
    closing: Credit

    def lines(self) -> dict[str, Credit]:
        return {name: getattr(self, name) for name in _LINES}


_LINES = Statement.__struct_fields__[4:]


class TrialBalance(Struct, frozen=True, kw_only=True):
    accounts: dict[str, int]
    """Credits are positive and debits negative, so they add up to zero."""
    revenue: int
    """What was billed. Here and in `expired_credit`, a plan's credit counts at what was paid for it."""
    provider_cost: int
    """The cost of calls, including the variance that reconciliation found."""
    margin: int
    """Revenue less provider cost, creators' shares and what the house absorbed or wrote off."""
    unspent_credit: int
    expired_credit: int
    debt: int
    owed_to_creators: int
    prepaid_plans: int
    """What was paid for months of plans that have not begun."""
    tax: int
    """The tax that was collected, less what went back with refunds."""


async def statement(
    database: Database, account: str | None, timezone: str, since: datetime, until: datetime
) -> Statement:
    sql = _MOVES.format("and m.account = $3" if account else "")
    [rows] = await database.snapshot([sql], since, until, *filter(None, [account]))
    lines: dict[str, Counter[str]] = {name: Counter() for name in _LINES}
    for kind, part, amount in rows:
        for line in (kind, "closing"):
            lines[line][part] += int(amount)
    credit = {name: Credit(p["purchased"], p["promotional"], p["debt"], p.total()) for name, p in lines.items()}
    return Statement(account=account, timezone=timezone, since=since, until=until, **credit)


async def trial_balance(database: Database) -> TrialBalance:
    rows, plan_credit = await database.snapshot([_BALANCES, TO_DATE])
    accounts = Counter({name: int(amount) for name, amount in rows if amount})
    for (_, house), amount in restated(plan_credit).items():
        accounts[house] -= amount
        accounts[House.PLAN_DIFFERENCE] += amount
    cost = -accounts[PROVIDER_COST] - accounts[House.VARIANCE]
    revenue = accounts[House.REVENUE] + accounts[House.BILLED_VARIANCE]
    return TrialBalance(
        accounts={name: amount for name, amount in sorted(accounts.items()) if amount},
        revenue=revenue,
        provider_cost=cost,
        margin=revenue - cost + accounts[SHARES] + accounts[House.LOSSES] + accounts[House.WRITE_OFFS],
        unspent_credit=accounts[UNSPENT],
        expired_credit=accounts[House.EXPIRED],
        debt=-accounts[DEBT],
        owed_to_creators=accounts[CREATORS],
        prepaid_plans=accounts[House.PREPAID_PLANS],
        tax=accounts[House.TAX],
    )
