"""The portal's forms for a customer's own budgets. Nothing here can loosen a limit that the operator set."""

from starlette.responses import Response

from tillbook.access.keyring import hash_of
from tillbook.access.pages.portal import KEYS_PAGE, own_key
from tillbook.core.budgets.operations.changes import DeleteBudget, SetBudget
from tillbook.core.budgets.records import CUSTOMERS_OWN
from tillbook.errors import NotFound
from tillbook.money.currencies import USD
from tillbook.web.customer import Told, customer_of
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.forms import WINDOWS

pages = Pages()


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
    return Form("New budget", "Calls are refused once it is used up.", fields, "Set budget", KEYS_PAGE)


@pages.action("/new-budget", _budget_form)
async def _set_budget(visit: Visit) -> Response:
    """Set a customer's budget. The id is derived from what it counts, so it can replace only the customer's own."""
    customer, window = await customer_of(visit), visit.form.get("window")
    if window not in WINDOWS:
        raise Told("Choose a window.")
    key = (await own_key(visit, visit.form["key_id"])).id if visit.form.get("key_id") else None
    id = CUSTOMERS_OWN + hash_of(f"{customer.account.id}\n{window}\n{key}")[:24]
    money, typed = customer.money, visit.form.get("limit", "")
    limit: dict[str, object] = {"limit": money.read(typed)}
    if money.for_paying.currency != USD:  # Dollars and credits have no rate that moves.
        limit = {"local_limit": money.read_minor_units(typed), "currency": money.currency}
    await visit.run(SetBudget, id=id, account=customer.account.id, **limit, window=window, key=key)
    return go_to(link(KEYS_PAGE, done="saved"))


@pages.action("/budgets/{id}/delete")
async def _delete_budget(visit: Visit) -> Response:
    if not visit.id().startswith(CUSTOMERS_OWN):
        raise NotFound("It is the operator's.")
    await visit.run(DeleteBudget, account=visit.account, id=visit.id())
    return go_to(link(KEYS_PAGE, done="saved"))
