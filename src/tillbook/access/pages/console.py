"""The console's pages for an account's keys."""

from starlette.responses import Response

from tillbook.access.operations.keys import RevokeKey
from tillbook.core.accounts.pages.console import access_tab
from tillbook.core.budgets.operations.reads import ListBudgets
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.queries import ROWS

pages = Pages()


@pages.page("/accounts/{id}/access")
async def _keys_and_budgets(visit: Visit) -> Response:
    account = await visit.named_account()
    page = await visit.ledger.call(ListBudgets, account=account.id, cursor=visit.query("after") or None, limit=ROWS)
    keys = await visit.queries.latest_keys(account.id, visit.query("before"))
    names = {key.id: key.name for key in keys if key.name}
    return visit.page("account_access.html", account=account, keys=keys, key_names=names, budgets=page.data)


async def _key_form(visit: Visit) -> Form:
    about = f"It lets {(await visit.named_account()).id} call through the proxy."
    return Form(
        "New key", about, [Field("name", "Name", hint="The customer sees it.")], "Create key", access_tab(visit.id())
    )


@pages.action("/accounts/{id}/new-key", _key_form)
async def _create_key(visit: Visit) -> Response:
    return await visit.create_key(visit.id(), "The new key", access_tab(visit.id()))


async def _revoke_form(visit: Visit) -> Form:
    key = await visit.queries.key(visit.id())
    about = f"Calls with {key.name or key.id} will be refused. This cannot be undone."
    return Form("Revoke this key?", about, [], "Revoke key", access_tab(key.account))


@pages.action("/keys/{id}/revoke", _revoke_form)
async def _revoke_key(visit: Visit) -> Response:
    key = await visit.run(RevokeKey, id=visit.id())
    return go_to(link(ACCOUNTS, key.account, "access", done="saved") if key.account else ACCOUNTS)
