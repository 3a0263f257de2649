"""Reading budgets, with their use."""

from tillbook.core.budgets.jobs import PlanBudgets
from tillbook.core.budgets.records import Budget, scopes_of
from tillbook.core.budgets.rules.matching import replaced_among
from tillbook.core.budgets.use import in_use
from tillbook.db.records import SERVICE
from tillbook.engine import TOKENS, Page, Paged, Read, Services, Spec
from tillbook.fields import Name


class GetBudget(Read[Budget], kw_only=True, tag="get_budget"):
    """Return a budget, with its use in the present window. Give the account if several have one with this id."""

    id: Name
    account: Name = ""

    spec = Spec("GET /v1/budgets/{id}", roles=TOKENS, positional=("id",))

    async def perform(self, services: Services) -> Budget:
        account = self.account or await services.queries.owner_of_budget(self.id)
        await services[PlanBudgets].catch_up(account)
        return await in_use(services, await services.queries.budget(account, self.id), None)


class ListBudgets(Paged[Page[Budget]], kw_only=True, tag="budgets"):
    """List an account's budgets or the whole service's. Give a user, key or run to see its own limits and use."""

    account: Name = SERVICE
    user: Name | None = None
    key: Name | None = None
    run: Name | None = None

    spec = Spec("GET /v1/budgets", roles=TOKENS, generates_method=False)

    async def perform(self, services: Services) -> Page[Budget]:
        await services[PlanBudgets].catch_up(self.account)
        labels = {"user": self.user, "key": self.key, "run": self.run}
        if not any(labels.values()):
            replaced = replaced_among(await services.queries.budgets_in(self.account, ""))
            budgets = await services.queries.budgets(self.account, self.cursor, self.limit + len(replaced))
            kept = [budget for budget in budgets if budget.id not in replaced][: self.limit]
            return self.page([await in_use(services, budget, None) for budget in kept])
        scopes = scopes_of(*labels.values())
        found = [
            b for scope in scopes for b in await services.queries.budgets_in(self.account, scope) if b.covers(labels)
        ]
        replaced = replaced_among(found)
        kept = sorted((budget for budget in found if budget.id not in replaced), key=lambda budget: budget.id)
        return Page([await in_use(services, budget, budget.per and labels[budget.per]) for budget in kept])
