"""Income and the trial balance, from the journals' totals at the two ends of a period."""

from collections import Counter
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from tillbook.core.journal.records import House
from tillbook.db.database import Database
from tillbook.engine import Services
from tillbook.statements.month_end import running_totals
from tillbook.statements.month_end.records import Income, RailCash, TrialBalance
from tillbook.statements.month_end.totals import CREATORS, DEBT, GIVERS, SHARES, UNSPENT, Totals


class Period(NamedTuple):
    timezone: str
    since: datetime
    until: datetime


class Books:
    """A period of the books or, without one, all time."""

    def __init__(self, period: Period | None, reading: running_totals.Reading, *, is_closed: bool) -> None:
        self._period, self._is_closed = period, is_closed
        start = reading.at(period.since) if period else Totals()
        end = reading.at(period.until if period else None)
        self._opening, self._closing = start.restated(), end.plus(reading.drift).restated()
        self._change = end.restated().plus(self._opening, -1)
        self._moved, self._given = self._change.of("account"), self._change.of("promotional")
        at_face = end.plus(start, -1).of("account")

        self._billed = at_face[House.REVENUE] + at_face[House.BILLED_VARIANCE] + at_face[House.LOSSES]
        self._plan_difference = self._moved[House.REVENUE] - at_face[House.REVENUE]
        self.promotional_credit_used = sum(self._given[house] for house in GIVERS) - self._given[UNSPENT]
        self.revenue = self._billed - self.promotional_credit_used + self._plan_difference
        self.provider_cost = -self._moved[House.PROVIDER_COST] - self._moved[House.VARIANCE]
        self.margin = self.revenue - self.provider_cost + self._moved[SHARES] + self._moved[House.WRITE_OFFS]

    def income(self) -> Income:
        assert self._period
        change, moved, closing = self._change, self._moved, self._closing.of("account")
        received, refunded, paid_out = change.of("received"), change.of("refunded"), change.of("paid_out")
        providers = change.of("cost")
        providers.update(change.of("variance"))
        # Release 0.1.0 gave paid credit back as promotional if it had expired. That is the paid part of `promotions`.
        expired = self._paid_part(House.EXPIRED) + self._paid_part(House.PROMOTIONS)
        adjustments = self._paid_part(House.ADJUSTMENTS)
        movements = {
            "cash_in": received.total(),
            "refunds": -refunded.total(),
            "fees": -moved[House.FEES],
            "tax": -moved[House.TAX],
            "prepaid_plans": -moved[House.PREPAID_PLANS],
            "earnings": change.of("earned").total(),
            "opening_balances": -self._paid_part(House.OPENING),
            "revenue": -self.revenue,
            "expired_credit": -expired,
            "adjustments": -adjustments,
            "write_offs": -moved[House.WRITE_OFFS],
            "debt": self._opening.of("account")[DEBT] - closing[DEBT],
        }
        opening, unspent = _paid_credit(self._opening), _paid_credit(self._closing)
        return Income(
            **self._period._asdict(),
            is_closed=self._is_closed,
            rails={
                n: RailCash(received[n], refunded[n], paid_out[n]) for n in sorted({*received, *refunded, *paid_out})
            },
            cash_in=received.total(),
            refunds=refunded.total(),
            fees=moved[House.FEES],
            tax=moved[House.TAX],
            billed=self._billed,
            promotional_credit_used=self.promotional_credit_used,
            plan_difference=self._plan_difference,
            revenue=self.revenue,
            providers=_listed(providers),
            provider_cost=self.provider_cost,
            variance=-moved[House.VARIANCE],
            creators_shares=-moved[SHARES],
            write_offs=-moved[House.WRITE_OFFS],
            margin=self.margin,
            expired_credit=expired,
            adjustments=adjustments,
            net_income=self.margin + expired + moved[House.FEES] + adjustments,
            expired_promotional_credit=-self._given[House.EXPIRED],
            absorbed=-moved[House.LOSSES],
            opening_unspent_paid_credit=opening,
            movements=movements,
            unspent_paid_credit=unspent,
            difference=unspent - opening - sum(movements.values()),
            unspent_promotional_credit=self._closing.of("promotional")[UNSPENT],
            debt=-closing[DEBT],
            prepaid_plans=closing[House.PREPAID_PLANS],
            owed_to_creators=closing[CREATORS],
        )

    def trial_balance(self) -> TrialBalance:
        moved, closing = self._moved, self._closing.of("account")
        return TrialBalance(
            **self._period._asdict() if self._period else {},
            opening=_listed(self._opening.of("account")),
            movements=_listed(moved),
            accounts=_listed(closing),
            revenue=moved[House.REVENUE] + moved[House.BILLED_VARIANCE],
            provider_cost=self.provider_cost,
            margin=self.margin + self.promotional_credit_used,
            promotional_credit_used=self.promotional_credit_used,
            unspent_credit=closing[UNSPENT],
            expired_credit=moved[House.EXPIRED],
            debt=-closing[DEBT],
            owed_to_creators=closing[CREATORS],
            prepaid_plans=closing[House.PREPAID_PLANS],
            tax=moved[House.TAX],
        )

    def _paid_part(self, house: str) -> int:
        """Return a house account's movement without the promotional credit that it gave or took."""
        return self._moved[house] + self._given[house]


async def books(
    database: Database, period: Period | None, now: datetime, *, is_checked: bool = True, is_closed: bool = False
) -> Books:
    """Read the books. If they are checked, closing credit and debt come from the grants and accounts themselves."""
    times = (period.since, period.until) if period else ()
    reading = await running_totals.read(database, times, now=now, with_drift=is_checked)
    return Books(period, reading, is_closed=is_closed)


async def earned_since(services: Services, day: date) -> Books:
    """Read the revenue, provider cost and margin from the start of a day until now."""
    zone = await services.zone.read()
    days = day, services.now().astimezone(zone).date() + timedelta(days=1)
    period = Period(zone.key, *(datetime.combine(each, time(), zone) for each in days))
    return await books(services.database, period, services.sure_time(), is_checked=False)


def _paid_credit(totals: Totals) -> int:
    accounts = totals.of("account")
    return accounts[UNSPENT] - totals.of("promotional")[UNSPENT] + accounts[House.PLAN_DIFFERENCE]


def _listed(amounts: Counter[str]) -> dict[str, int]:
    return {name: amount for name, amount in sorted(amounts.items()) if amount}
