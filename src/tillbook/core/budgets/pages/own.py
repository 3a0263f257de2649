"""The budgets that a customer sees, and the limits that they set themselves."""

from typing import Any, NamedTuple

from tillbook.access.keyring import hash_of
from tillbook.core.budgets.operations.changes import SetBudget
from tillbook.core.budgets.records import BUDGETS, CUSTOMERS_OWN, StoredBudget, quarter_of, window_of
from tillbook.core.budgets.rules.figures import terms_of
from tillbook.core.budgets.rules.matching import replaced_among
from tillbook.core.calls.sums import sum_calls
from tillbook.errors import InvalidRequest
from tillbook.money.currencies import USD
from tillbook.web.customer import Customer
from tillbook.web.kit import Field, Visit
from tillbook.web.kit.formats import local
from tillbook.web.kit.forms import WINDOWS

_WINDOWS = WINDOWS | {"lifetime": "In all"}
_IS_OWN = f"substr(id, 1, {len(CUSTOMERS_OWN)}) = '{CUSTOMERS_OWN}'"
_PLACE = f"(case when {_IS_OWN} then '0' else '1' end || series)"


def place_of(budget: StoredBudget) -> str:
    """Return a budget's place in the list, the customer's own first. It is not the id, which is the operator's."""
    return f"{int(not budget.is_customers)}{budget.series}"


async def shown_budgets(visit: Visit, after: str | None, limit: int) -> list[StoredBudget]:
    replaced = replaced_among(await visit.queries.budgets_in(visit.account, ""))
    clause = f"""where account = $1 and draft is null and ({_IS_OWN} or not alert_only) and {_PLACE} > $2
        and (key is null or key not in (select id from keys where account = $1 and revoked_at is not null))
        order by {_PLACE} limit $3"""
    found = await visit.ledger.database.select(BUDGETS, clause, visit.account, after or "", limit + len(replaced))
    return [budget for budget in found if budget.id not in replaced][:limit]


async def own_budgets(visit: Visit, key: str | None) -> list[StoredBudget]:
    """Return the customer's own budgets on one key or, without one, on all calls."""
    found = await visit.queries.budgets_in(visit.account, f"key:{key}" if key else "")
    return sorted((budget for budget in found if budget.is_customers and not budget.draft), key=place_of)


def limit_fields(customer: Customer, budget: StoredBudget | None, *, is_optional: bool = False) -> list[Field]:
    zone = budget.timezone if budget else customer.visit.zone.key
    hint, window = f"Days, weeks and months are those of {zone}.", budget.window if budget else ""
    return [
        Field("limit", f"Limit in {customer.money.name}", "money", "", _typed(customer, budget), is_optional),
        Field("window", "Period", "choice", hint, window, choices=_WINDOWS),
    ]


def _typed(customer: Customer, budget: StoredBudget | None) -> str:
    if budget and budget.currency == customer.money.currency:
        return customer.money.typed_minor_units(budget.local_limit or 0)
    return customer.money.typed(budget.limit) if budget else ""


class Limit(NamedTuple):
    """A limit as it was typed, and the budget that it changes, if any."""

    customer: Customer
    before: StoredBudget | None
    terms: dict[str, Any]
    amount: int

    @classmethod
    def read(cls, customer: Customer, before: StoredBudget | None) -> "Limit":
        money, form = customer.money, customer.visit.form
        if form.get("window") not in _WINDOWS:
            raise InvalidRequest("Choose a period.", field="window")
        terms = terms_of(before) if before else {"timezone": customer.visit.zone.key}
        terms["window"], typed = form["window"], form.get("limit", "")
        if before and typed == _typed(customer, before):  # Reading it again would round it.
            return cls(customer, before, terms | ({"limit": None} if before.currency else {}), before.limit)
        terms |= {"limit": (amount := money.read(typed)), "local_limit": None, "currency": None}
        if money.for_paying.currency != USD:  # Dollars and credits have no rate that moves.
            terms |= {"limit": None, "local_limit": money.read_minor_units(typed), "currency": money.currency}
        return cls(customer, before, terms, amount)

    def __str__(self) -> str:
        terms = self.terms
        limit = (
            local(terms["local_limit"], terms["currency"]) if terms["currency"] else self.customer.money(self.amount)
        )
        return f"{limit} {_WINDOWS[terms['window']].lower()}"

    async def confirm(self, key: str | None, calls: str) -> None:
        """Ask first, and say whether the limit is used up already."""
        visit, terms = self.customer.visit, self.terms
        since = window_of(terms["window"], terms["timezone"], quarter_of(visit.now))[0]
        [row] = await sum_calls(visit.ledger.database, only={"account": visit.account, "key": key}, since=since)
        used = row.amount + row.byok_cost
        about = f"{calls} will be refused once they have used {self}."
        if is_used_up := used >= self.amount:
            about = f"{calls} will be refused at once, because they have used up {self} already."
        if self.before:
            about += f" This replaces the limit of {_typed(self.customer, self.before)} {self.customer.money.name}."
        facts = [("Used so far", self.customer.money(used))]
        visit.confirm("Set this limit?", about, "Set limit", facts, binding=str(is_used_up), is_risky=is_used_up)

    async def save(self, key: str | None) -> None:
        """Set the budget. A new one's id comes from its form, so it replaces no other and is made only once."""
        visit = self.customer.visit
        id = CUSTOMERS_OWN + hash_of(f"{visit.account} {visit.form.get('key')}")[:24]
        await visit.run(SetBudget, **{"id": id} | self.terms | {"account": visit.account, "key": key})
