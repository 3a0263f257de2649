"""A customer's own keys and budgets. Nothing here can loosen a limit that the operator set."""

from starlette.responses import Response

from tillbook.access.keyring import hash_of
from tillbook.access.operations.keys import RevokeKey
from tillbook.access.records.keys import StoredKey
from tillbook.core.budgets.operations.changes import DeleteBudget, SetBudget
from tillbook.core.budgets.operations.reads import ListBudgets
from tillbook.core.budgets.records import CUSTOMERS_OWN
from tillbook.errors import NotFound
from tillbook.money.currencies import USD
from tillbook.server.portal import ROOT
from tillbook.web.customer import Money, Told, customer_of
from tillbook.web.kit.formats import link
from tillbook.web.kit.forms import WINDOWS, Field, Form
from tillbook.web.kit.rendering import go_to
from tillbook.web.kit.site import Site
from tillbook.web.kit.visit import Visit
from tillbook.web.queries import ROWS

_KEYS = link(ROOT, "keys")


def add_to(site: Site) -> None:
    site.page("/keys", _keys)
    site.action("/new-key", _create_key, _key_form)
    site.action("/keys/{id}/revoke", _revoke_key, _revoke_form)
    site.action("/new-budget", _set_budget, _budget_form)
    site.action("/budgets/{id}/delete", _delete_budget)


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
    """A new key is bound to nothing, and its holder chooses the labels of its calls."""
    queries, account = visit.queries, visit.account
    return not (await queries.has_bound_keys(account) or await queries.has_labelled_budgets(account))


async def _key_form(visit: Visit) -> Form:
    return Form("New key", "Whoever has a key can spend your credit.", [Field("name", "Name")], "Create key", _KEYS)


async def _create_key(visit: Visit) -> Response:
    account = visit.account
    if not await _may_add_keys(visit):
        raise Told("We issue the keys of this account. Contact us for another.")
    if len(await visit.queries.valid_keys(account, visit.now)) >= ROWS:
        raise Told(f"You have {ROWS} keys. Revoke one first.")
    secret, text = await visit.create_key(account), "Copy it now. It is not stored, and cannot be shown later."
    return visit.page("message.html", title="Your new key", text=text, secret=secret, onward=("Done", _KEYS))


async def _revoke_form(visit: Visit) -> Form:
    about = f"Calls with {(await _own_key(visit, visit.id())).name or 'it'} will be refused. This cannot be undone."
    return Form("Revoke this key?", about, [], "Revoke key", _KEYS)


async def _revoke_key(visit: Visit) -> Response:
    await visit.run(RevokeKey, account=visit.account, id=visit.id())
    return go_to(link(_KEYS, done="saved"))


async def _budget_form(visit: Visit) -> Form:
    customer = await customer_of(visit)
    keys = {
        key.id: f"The key {key.name or key.id}"
        for key in await visit.queries.valid_keys(customer.account.id, visit.now)
    }
    fields = [
        Field("limit", f"Limit in {customer.money.name}", "money"),
        Field("window", "Window", "choice", "Days, weeks and months are those of UTC.", choices=WINDOWS),
        Field("key_id", "Applies to", "choice", choices={"": "All calls", **keys}),
    ]
    return Form("New budget", "Calls are refused once it is used up.", fields, "Set budget", _KEYS)


async def _set_budget(visit: Visit) -> Response:
    """Its id follows from what it counts, so it can replace only the customer's own."""
    customer, window = await customer_of(visit), visit.form.get("window")
    if window not in WINDOWS:
        raise Told("Choose a window.")
    key = (await _own_key(visit, visit.form["key_id"])).id if visit.form.get("key_id") else None
    id = CUSTOMERS_OWN + hash_of(f"{customer.account.id}\n{window}\n{key}")[:24]
    money, typed = customer.money, visit.form.get("limit", "")
    limit: dict[str, object] = {"limit": money.read(typed)}
    if money.for_paying.currency != USD:  # Dollars and credits have no rate that moves.
        limit = {"local_limit": money.read_minor_units(typed), "currency": money.currency}
    await visit.run(SetBudget, id=id, account=customer.account.id, **limit, window=window, key=key)
    return go_to(link(_KEYS, done="saved"))


async def _delete_budget(visit: Visit) -> Response:
    if not visit.id().startswith(CUSTOMERS_OWN):
        raise NotFound("It is the operator's.")
    await visit.run(DeleteBudget, account=visit.account, id=visit.id())
    return go_to(link(_KEYS, done="saved"))


async def _own_key(visit: Visit, id: str) -> StoredKey:
    for key in await visit.queries.keys_among(visit.account, [id] if id.isprintable() else []):
        return key
    raise NotFound("It is another account's.")
