"""Finding accounts, and looking at one."""

from starlette.responses import Response

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.budgets.operations.reads import ListBudgets
from tillbook.core.credit.operations.grants import ListGrants
from tillbook.web.kit.charts import daily_chart
from tillbook.web.kit.site import Site
from tillbook.web.kit.visit import Visit
from tillbook.web.queries import ROWS


def add_to(site: Site) -> None:
    site.page("/accounts", _list)
    site.page("/accounts/{id}", _summary)
    site.page("/accounts/{id}/entries", _entries)
    site.page("/accounts/{id}/calls", _calls)
    site.page("/accounts/{id}/access", _access)
    site.page("/accounts/{id}/payments", _payments)


async def _list(visit: Visit) -> Response:
    in_debt = visit.query("show") == "debt"
    found = await visit.queries.find_accounts(visit.query("q"), visit.query("after"), in_debt=in_debt)
    return visit.page("accounts.html", accounts=found, in_debt=in_debt)


async def _summary(visit: Visit) -> Response:
    account, queries, days = await current_account(visit.ledger.services, visit.id()), visit.queries, visit.days
    return visit.page(
        "account_summary.html",
        account=account,
        chart=daily_chart(days, await queries.spend_by("period", account.id, days[0])),
        grants=(await visit.ledger.call(ListGrants, account=account.id)).data,
        holds=await queries.open_holds(account.id, "", ROWS),
        entries=await queries.latest_entries(account.id, 0, 8),
    )


async def _entries(visit: Visit) -> Response:
    account = await current_account(visit.ledger.services, visit.id())
    entries = await visit.queries.latest_entries(account.id, visit.number("before"))
    return visit.page("account_entries.html", account=account, entries=entries)


async def _calls(visit: Visit) -> Response:
    account = await current_account(visit.ledger.services, visit.id())
    calls = await visit.queries.latest_calls(account.id, visit.query("before"))
    return visit.page("account_calls.html", account=account, calls=calls)


async def _access(visit: Visit) -> Response:
    account = await current_account(visit.ledger.services, visit.id())
    page = await visit.ledger.call(ListBudgets, account=account.id, cursor=visit.query("after") or None, limit=ROWS)
    keys = await visit.queries.latest_keys(account.id, visit.query("before"))
    names = {key.id: key.name for key in keys if key.name}
    return visit.page("account_access.html", account=account, keys=keys, key_names=names, budgets=page.data)


async def _payments(visit: Visit) -> Response:
    account, queries = await current_account(visit.ledger.services, visit.id()), visit.queries
    return visit.page(
        "account_payments.html",
        account=account,
        payments=await queries.latest_payments(account.id, visit.number("before")),
        top_ups=[top_up for top_up in await queries.latest_top_ups(account.id, 20) if not top_up.payment_id],
        earnings=await queries.earnings(account.id, visit.now),
        payouts=await queries.latest_payouts(account.id),
    )
