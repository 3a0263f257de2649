"""The portal's pages for a customer's own keys. Nothing here can loosen a limit that the operator set."""

from starlette.responses import Response

from tillbook.access.operations.keys import RevokeKey
from tillbook.access.records.keys import StoredKey
from tillbook.core.budgets.jobs import PlanBudgets
from tillbook.core.budgets.operations.reads import ListBudgets
from tillbook.core.budgets.records import CUSTOMERS_OWN
from tillbook.errors import NotFound
from tillbook.server.portal import ROOT
from tillbook.web.customer import Money, Told, customer_of
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.queries import ROWS

KEYS_PAGE = link(ROOT, "keys")

pages = Pages()


@pages.page("/keys")
async def _keys(visit: Visit) -> Response:
    customer = await customer_of(visit)
    id = customer.account.id
    keys = await visit.queries.valid_keys(id, visit.now)
    own = await visit.ledger.call(ListBudgets, account=id, cursor=CUSTOMERS_OWN, limit=ROWS)
    others = await visit.ledger.call(ListBudgets, account=id, limit=ROWS)
    budgets = [budget for budget in own.data if budget.is_customers]
    budgets += [budget for budget in others.data if not (budget.is_customers or budget.alert_only)]
    names = {
        key.id: key.name or "Unnamed" for key in await visit.queries.keys_among(id, [b.key for b in budgets if b.key])
    }
    moneys = {known.currency: Money(known.currency, known.rate) for known in await visit.queries.rates()}
    return customer.page(
        "keys.html", keys=keys, key_names=names, budgets=budgets, moneys=moneys, may_add_keys=await _may_add_keys(visit)
    )


async def _may_add_keys(visit: Visit) -> bool:
    """Return True if no limit depends on keys or labels. A new key would escape such a limit."""
    queries, account = visit.queries, visit.account
    await visit.ledger.services[PlanBudgets].catch_up(account)
    return not (await queries.has_bound_keys(account) or await queries.has_labelled_budgets(account))


async def _key_form(visit: Visit) -> Form:
    return Form("New key", "Whoever has a key can spend your credit.", [Field("name", "Name")], "Create key", KEYS_PAGE)


@pages.action("/new-key", _key_form)
async def _create_key(visit: Visit) -> Response:
    account = visit.account
    if not await _may_add_keys(visit):
        raise Told("We issue the keys of this account. Contact us for another.")
    if len(await visit.queries.valid_keys(account, visit.now)) >= ROWS:
        raise Told(f"You have {ROWS} keys. Revoke one first.")
    return await visit.create_key(account, "Your new key", KEYS_PAGE)


async def _revoke_form(visit: Visit) -> Form:
    about = f"Calls with {(await own_key(visit, visit.id())).name or 'it'} will be refused. This cannot be undone."
    return Form("Revoke this key?", about, [], "Revoke key", KEYS_PAGE)


@pages.action("/keys/{id}/revoke", _revoke_form)
async def _revoke_key(visit: Visit) -> Response:
    await visit.run(RevokeKey, account=visit.account, id=visit.id())
    return go_to(link(KEYS_PAGE, done="saved"))


async def own_key(visit: Visit, id: str) -> StoredKey:
    for key in await visit.queries.keys_among(visit.account, [id] if id.isprintable() else []):
        return key
    raise NotFound("It is another account's.")
