"""The portal's first page, which shows what a customer has and what they have used."""

import math
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from starlette.responses import Response

from tillbook.core.credit.operations.grants import ListGrants
from tillbook.core.credit.records import Grant
from tillbook.invoices.jobs.issuer import Issuer
from tillbook.invoices.records import Invoice
from tillbook.plans.pages.standing import standing_of
from tillbook.web.customer import customer_of
from tillbook.web.kit import Pages, Visit
from tillbook.web.kit.charts import daily_chart
from tillbook.web.queries import Spend

_DAY = timedelta(days=1)
_PACE_OF = 14 * _DAY

pages = Pages()


@pages.page("")
async def _overview(visit: Visit) -> Response:
    unpaid = await _open_invoices(visit)
    customer, queries, days = await customer_of(visit), visit.queries, visit.days
    account, available = customer.account, customer.account.available
    grants = (await visit.ledger.call(ListGrants, account=account.id)).data
    recent = await queries.spend_by("period", account.id, (visit.now - _PACE_OF).date())
    by_day, by_model, by_key = [
        await queries.spend_by(label, account.id, days[0]) for label in ("period", "model", "key_id")
    ]
    names = {
        key.id: key.name or "Unnamed key" for key in await queries.keys_among(account.id, [row.name for row in by_key])
    }
    return customer.page(
        "usage.html",
        chart=daily_chart(days, by_day, with_cost=False, rate=customer.money.rate),
        models=[(row.name or "Other", row) for row in by_model],
        keys=[(names.get(row.name, "Without a key"), row) for row in by_key],
        expiring=sorted(
            (grant for grant in grants if grant.expires_at), key=lambda grant: grant.expires_at or visit.now
        ),
        days_left=None if available is None else days_left(grants, available + account.leased, recent, visit.now),
        plan=await standing_of(visit, account.id),
        can_top_up=bool(visit.ledger.rails.incoming),
        unpaid=unpaid,
        not_invoiced=max(0, -account.balance - sum(invoice.due for invoice in unpaid)),
    )


async def _open_invoices(visit: Visit) -> list[Invoice]:
    if "invoices" not in visit.sections:
        return []
    issuer = visit.ledger.services[Issuer]
    await issuer.catch_up(visit.account)
    return [invoice for invoice in await issuer.queries.of_account(visit.account) if invoice.is_open]


def days_left(grants: Sequence[Grant], available: int, recent: Sequence[Spend], now: datetime) -> int | None:
    """Estimate how many days the credit lasts at the recent pace.

    Credit that expires before its turn is not counted.
    """
    if not (spent := sum(spend.amount for spend in recent)):
        return None
    first = datetime.combine(date.fromisoformat(recent[0].name), datetime.min.time(), now.tzinfo)
    pace, days = spent / max(1, (now - first) / _DAY), 0.0
    for grant in grants:
        lasts = grant.remaining / pace
        days = min(days + lasts, max(days, (grant.expires_at - now) / _DAY)) if grant.expires_at else days + lasts
    beyond_grants = available - sum(grant.remaining for grant in grants)
    return max(0, math.floor(days + beyond_grants / pace))
